//! The routing rules of an egress's or an ingress's pod, which keep the tailnet and the cluster apart.
//!
//! tailscaled's own rule sends everything to its table first, and on to the main table when that
//! has no route. Alone, it would let a wide subnet route swallow the cluster's addresses, and send
//! a target's packets to the cluster whenever the tunnel is down. These rules all precede it.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::rule::{RuleAction, RuleAttribute, RuleFlags, RuleMessage};
use rtnetlink::{Handle, IpVersion};
use tracing::warn;

use crate::supervisor::Supervisor;

/// How often deleted rules are looked for. Without them, traffic could leave outside the tailnet.
pub const RECHECK: Duration = Duration::from_secs(5);

/// These three are constants of tailscaled. The mark is on its own, encrypted packets.
const TAILNET_TABLE: u8 = 52;
const MARK: u32 = 0x8_0000;
const MARK_MASK: u32 = 0xff_0000;
const MAIN_TABLE: u8 = 254;

/// Each number is a priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    /// The kernel forwards nothing; only the eBPF programs do.
    NoForwarding = 10,
    Marked = 20,
    FromPod = 21,
    ToTarget = 30,
    FromIdentity = 31,
    ToTargetOrNowhere = 40,
    FromIdentityOrNowhere = 41,
    Rest = 50,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rule {
    priority: u32,
    is_ipv4: bool,
    address: Option<IpAddr>,
}

pub struct Rules {
    netlink: Handle,
    pod: Vec<IpAddr>,
    desired: BTreeSet<(Rule, Step)>,
    is_pruned: bool,
    /// When the kernel's rules are next compared with `desired`, even if that has not changed.
    next_check: Instant,
}

impl Rules {
    /// Adds the rules that need no address but the pod's.
    pub async fn open(supervisor: &Supervisor, pod: &[IpAddr]) -> Result<Self> {
        let (connection, netlink, _) = rtnetlink::new_connection()?;
        supervisor.spawn("netlink", connection);
        let mut rules = Self {
            netlink,
            pod: pod.to_vec(),
            desired: BTreeSet::new(),
            is_pruned: false,
            next_check: Instant::now(),
        };
        rules.add_missing(&[], &[]).await?;
        Ok(rules)
    }

    /// Removes no rule, since the maps may still hold earlier targets.
    pub async fn add_missing(&mut self, targets: &[IpAddr], identity: &[IpAddr]) -> Result<()> {
        let mut desired = BTreeSet::new();
        for &own in &self.pod {
            let mut add = |step: Step, address: Option<IpAddr>| {
                let (priority, is_ipv4) = (step as u32, own.is_ipv4());
                if address.is_none_or(|it| it.is_ipv4() == is_ipv4) {
                    desired.insert((
                        Rule {
                            priority,
                            is_ipv4,
                            address,
                        },
                        step,
                    ));
                }
            };
            for step in [Step::NoForwarding, Step::Marked, Step::Rest] {
                add(step, None);
            }
            add(Step::FromPod, Some(own));
            for &target in targets {
                add(Step::ToTarget, Some(target));
                add(Step::ToTargetOrNowhere, Some(target));
            }
            for &address in identity {
                add(Step::FromIdentity, Some(address));
                add(Step::FromIdentityOrNowhere, Some(address));
            }
        }
        if desired == self.desired && Instant::now() < self.next_check {
            return Ok(());
        }
        let present = self.list().await?;
        for &(rule, step) in &desired {
            if !present.iter().any(|(it, _)| *it == rule) {
                if self.desired.contains(&(rule, step)) {
                    warn!(
                        rule.priority,
                        "a routing rule was missing; find what removes it"
                    );
                }
                let mut request = self.netlink.rule().add();
                *request.message_mut() = message(rule, step);
                (request.execute().await)
                    .context("cannot add a routing rule; it takes NET_ADMIN")?;
            }
        }
        (self.desired, self.is_pruned) = (desired, false);
        self.next_check = Instant::now() + RECHECK;
        Ok(())
    }

    /// Removes what the last [`Self::add_missing`] did not ask for.
    pub async fn prune(&mut self) -> Result<()> {
        if self.is_pruned {
            return Ok(());
        }
        for (rule, message) in self.list().await? {
            if !self.desired.iter().any(|(it, _)| *it == rule) {
                let request = self.netlink.rule().del(message).execute();
                request.await.context("cannot remove a routing rule")?;
            }
        }
        self.is_pruned = true;
        Ok(())
    }

    async fn list(&self) -> Result<Vec<(Rule, RuleMessage)>> {
        let mut rules = Vec::new();
        for is_ipv4 in self.pod.iter().map(IpAddr::is_ipv4) {
            let family = if is_ipv4 {
                IpVersion::V4
            } else {
                IpVersion::V6
            };
            let listed = self.netlink.rule().get(family).execute();
            let listed: Vec<_> = (listed.try_collect().await).context("cannot list the rules")?;
            for message in listed {
                let mut rule = Rule {
                    priority: 0,
                    is_ipv4,
                    address: None,
                };
                for attribute in &message.attributes {
                    match *attribute {
                        RuleAttribute::Priority(priority) => rule.priority = priority,
                        RuleAttribute::Source(it) | RuleAttribute::Destination(it) => {
                            rule.address = Some(it);
                        }
                        _ => {}
                    }
                }
                if (Step::NoForwarding as u32..=Step::Rest as u32).contains(&rule.priority) {
                    rules.push((rule, message));
                }
            }
        }
        Ok(rules)
    }
}

fn message(rule: Rule, step: Step) -> RuleMessage {
    let mut message = RuleMessage::default();
    let (header, attributes) = (&mut message.header, &mut message.attributes);
    header.family = if rule.is_ipv4 {
        AddressFamily::Inet
    } else {
        AddressFamily::Inet6
    };
    (header.action, header.table) = match step {
        Step::NoForwarding => (RuleAction::Blackhole, 0),
        Step::Marked | Step::FromPod | Step::Rest => (RuleAction::ToTable, MAIN_TABLE),
        Step::ToTarget | Step::FromIdentity => (RuleAction::ToTable, TAILNET_TABLE),
        Step::ToTargetOrNowhere | Step::FromIdentityOrNowhere => (RuleAction::Unreachable, 0),
    };
    attributes.push(RuleAttribute::Priority(rule.priority));
    match (step, rule.address) {
        (Step::NoForwarding, _) => {
            header.flags = RuleFlags::Invert;
            attributes.push(RuleAttribute::Iifname("lo".into()));
        }
        (Step::Marked, _) => {
            attributes.extend([
                RuleAttribute::FwMark(MARK),
                RuleAttribute::FwMask(MARK_MASK),
            ]);
        }
        (Step::ToTarget | Step::ToTargetOrNowhere, Some(address)) => {
            header.dst_len = IpNet::from(address).prefix_len();
            attributes.push(RuleAttribute::Destination(address));
        }
        (_, Some(address)) => {
            header.src_len = IpNet::from(address).prefix_len();
            attributes.push(RuleAttribute::Source(address));
        }
        (_, None) => {}
    }
    message
}
