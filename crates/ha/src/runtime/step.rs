//! One step of the election, and all that follows from its outcome.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::FutureExt;
use jiff::Timestamp;
use smartnat_common::floating::{Failover, Floating as Entry};
use smartnat_core::floating::{Floating, Method};
use smartnat_core::ownership::{Address, Drain, Ownership};
use tokio::time::timeout;

use super::Runtime;
use crate::describe;
use crate::election::Input;
use crate::election::targets::Target;
use crate::hook::Call;
use crate::peers::Peers;
use crate::report::Report;

/// A drain goes ahead after this, although a peer has not confirmed that it has all flows.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

type Addresses = BTreeMap<IpAddr, Address>;

impl Runtime {
    pub(super) fn step(&mut self) -> Result<()> {
        let (now, plan) = (Instant::now(), self.progress.plan.clone());
        let floating = plan.as_ref().map(|it| &*it.floating);
        self.follow_drain(floating);
        if self.peers.is_some() && !self.progress.knows_peers {
            self.election.unsettle(now);
        }
        self.announcer.read_rivals(&mut self.election, false, now)?;

        let liveness = self.peers.as_ref().map(Peers::liveness).unwrap_or_default();
        let hooks = self.inputs.hooks.borrow_and_update().clone();
        let input = Input {
            now,
            wall: Timestamp::from_second(Timestamp::now().as_second())?,
            targets: &self.targets,
            peers: &liveness,
            drain: self.progress.drain,
            is_flushed: self.progress.flush.is_none(),
            hooks: &hooks,
            missing_pods: self.progress.missing_pods.as_ref(),
        };
        let frames = self.election.step(&input);
        let report = self.election.report(&input);
        let entries = self.election.entries(&self.targets);
        let addresses = describe::addresses(&self.election, &input, &report);

        let export = match (liveness.is_empty(), input.drain) {
            (true, _) => Failover::EXPORT_NONE,
            (false, Some(_)) if report.announces_anything() => Failover::EXPORT_ANSWERED,
            (false, _) => Failover::EXPORT_CONFIRMED,
        };
        let is_moving = !report.member.synced
            || !owners(&self.outputs.ownership.borrow().addresses).eq(owners(&addresses));
        // Without a floating source no replica is on its way, and a client is better told at once.
        let keeps_flows = entries.values().any(|it| it.has(Entry::SOURCE));
        self.announcer.renew(export, is_moving && keeps_flows)?;
        let announced = self.announcer.announced();
        let written = self.announcer.write(&entries, &frames);
        if !matches!(written, Ok(false)) {
            self.dataplane.floating_changed();
            self.replication.policy_changed(plan.as_deref());
        } else if announced != self.announcer.announced() {
            // The route of an address with a port of the edge follows its owner.
            self.dataplane.floating_changed();
        }
        if let Some(floating) = floating {
            self.routers
                .publish(floating, &self.targets, &self.election);
        }
        let calls = self.calls(now);
        if calls != *self.outputs.calls.borrow() {
            self.outputs.calls.send_replace(calls);
        }
        self.publish(report, addresses, now)?;
        self.peers.iter().for_each(Peers::allow_imports);
        written.map(drop)
    }

    fn follow_drain(&mut self, floating: Option<&Floating>) {
        let drain = match *self.inputs.is_drained.borrow_and_update() {
            true => Some(Drain::Command),
            false => floating
                .is_some_and(|it| it.is_cordoned)
                .then_some(Drain::Cordon),
        };
        if std::mem::replace(&mut self.progress.drain, drain).is_some() != drain.is_some() {
            let replication = self.replication.clone();
            let flush = async move { drop(timeout(FLUSH_TIMEOUT, replication.flush()).await) };
            self.progress.flush = drain.map(|_| flush.boxed_local());
        }
    }

    /// The hook is not called for an address that a peer has taken, or may have taken unheard.
    fn calls(&self, now: Instant) -> BTreeMap<IpAddr, Call> {
        let hooked = self
            .targets
            .iter()
            .filter(|(_, it)| it.method == Method::Hook);
        let call = |(address, target): (&IpAddr, &Target)| {
            let candidacy = self.election.candidacies().get(address)?;
            let call = Call {
                node: self.name.clone(),
                interface: candidacy.placement.as_ref()?.interface.clone(),
                term: candidacy.taken_in,
                is_source: target.is_source,
            };
            (self.election.is_undisputed(*address, now)).then_some((*address, call))
        };
        hooked.filter_map(call).collect()
    }

    /// Tells the peers and the rest of the agent what has changed.
    fn publish(&mut self, report: Report, addresses: Addresses, now: Instant) -> Result<()> {
        let peers = self.peers.as_ref();
        let ownership = Ownership {
            listen: peers
                .is_some_and(|it| it.is_listening)
                .then_some(self.listen),
            error: peers
                .and_then(Peers::error)
                .or(self.progress.failure.clone()),
            local: report.member.clone(),
            peers: peers.map(|it| it.describe(now)).unwrap_or_default(),
            addresses,
            bgp: self.routers.sessions.borrow().clone(),
        };
        if report != self.progress.report {
            self.outputs
                .report
                .send_replace(serde_json::to_vec(&report)?.into());
            self.progress.report = report;
        }
        if ownership != **self.outputs.ownership.borrow() {
            self.journal.record(&ownership);
            self.outputs.ownership.send_replace(Arc::new(ownership));
        }
        Ok(())
    }
}

fn owners(addresses: &Addresses) -> impl Iterator<Item = (&str, Timestamp)> {
    let owners = addresses.values().flat_map(|it| &it.owners);
    owners.map(|it| (&*it.node, it.since))
}
