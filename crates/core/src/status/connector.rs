//! The status of a connector's objects, from its own edge and from the gateway's answers.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use smartnat_api::Details;
use smartnat_api::ingress::Address;
use smartnat_api::kind::{Id, Kind};
use smartnat_api::meta::Key;
use smartnat_api::object::{Object, Spec};
use smartnat_api::status::{Counters, GrantedPort, NodeStatus, Reason};
use smartnat_api::tunnel;

use super::describe::OwnEntry;
use super::details::list_briefly;
use super::edge::reason_of;
use crate::compile::{Outcome, object_ref};
use crate::index::Index;
use crate::plan::Protocol;
use crate::tunnel::{Answer, Claim, KeyRef, LinkState, Refusal, Wish, Wishes, udp_alias};

const ELSEWHERE: &str = "its address is on a node of the gateway that the key does not name; make a \
                         key with a --url for each node";

/// One wish of an object. The answer is `None` while it is awaited.
struct Standing<'a> {
    key: &'a str,
    wish: &'a Wish,
    link: Option<&'a LinkState>,
    answer: Option<&'a Answer>,
}

impl Index {
    pub fn is_connector(&self) -> bool {
        self.snapshot.settings.is_connector
    }

    /// `None` until the gateway has said which pools there are, since hosts cannot be named before.
    pub fn wishes(&self) -> Option<&BTreeMap<KeyRef, Arc<Wishes>>> {
        let is_welcome = self.links.get(&None).is_some_and(|it| it.offers.is_some());
        (is_welcome && self.has_compiled() && !self.is_stale())
            .then_some(&self.compiled.requests.wishes)
    }

    pub fn set_link(&mut self, key: KeyRef, state: Option<Arc<LinkState>>) {
        if let Some(state) = state.as_ref().filter(|_| key.is_none()) {
            let offers = state.offers.iter().flat_map(|it| it.iter());
            let offers =
                offers.map(|it| (Kind::AddressPool.id(Key::new("", &it.pool)), it.clone()));
            let ports =
                (state.memories.iter()).filter_map(|(key, it)| Some((key.clone(), it.port?)));
            let (offers, ports) = (Vec::from_iter(offers), HashMap::from_iter(ports));
            let snapshot = &mut self.snapshot;
            self.is_stale |= (&snapshot.offers, &snapshot.granted_ports) != (&offers, &ports);
            (snapshot.offers, snapshot.granted_ports) = (offers, ports);
        }
        match state {
            Some(state) => self.links.insert(key, state),
            None => self.links.remove(&key),
        };
        self.touch_all();
    }

    /// Call after each compilation, so that no edit takes an alias or a UDP port from its holder.
    pub(crate) fn keep_aliases(&mut self) {
        let objects = &self.snapshot.objects;
        let mut holders = std::mem::take(&mut self.snapshot.aliases);
        holders.retain(|_, id| objects.get(id).is_some_and(|it| it.spec.is_err()));
        for id in self.compiled.requests.of_object.keys() {
            holders.extend(self.standings(id).filter_map(|it| match &it.wish.claim {
                Claim::Alias { alias, .. } if id.kind == Kind::TcpEndpoint => {
                    Some((alias.clone(), id.clone()))
                }
                Claim::UdpPort(port) => Some((udp_alias(*port), id.clone())),
                _ => None,
            }));
        }
        self.snapshot.aliases = holders;
    }

    /// What this replica says about the object. `None` while that is still open.
    pub fn connector_verdict(&self, id: &Id) -> Option<(Reason, String)> {
        let outcome = self.outcomes().get(id)?;
        let problem = outcome
            .problem
            .as_ref()
            .map(|it| (it.reason, it.message.clone()));
        let own_link = self.links.get(&None);
        match &problem {
            Some((Reason::Invalid, _)) => return problem,
            _ if own_link.is_none_or(|it| it.offers.is_none()) => {
                return own_link?.failure.as_ref().map(verdict_of);
            }
            _ => {}
        }
        let mut is_pending = outcome.is_waiting;
        for standing in self.standings(id) {
            match standing.judge(id.kind.forwards()) {
                Some(Err(verdict)) => return Some(verdict),
                known => is_pending |= known.is_none(),
            }
        }
        if problem.is_some() || is_pending {
            return problem;
        }
        let hosts = outcome.hosting().map_or(&[][..], |it| &it.hosts);
        if !id.kind.forwards() {
            let port = self.standings(id).find_map(|it| it.answer?.port);
            let held = port
                .map(|it| format!("tcp://{it}"))
                .or(hosts.first().map(ToString::to_string));
            return Some((Reason::Reserved, format!("holds {}", held?)));
        }
        let (edge, wanted) = (self.edge.state.as_ref()?, &self.compiled.plan.edge);
        let mut services = outcome.hosting().into_iter().flat_map(|it| &it.services);
        if hosts
            .iter()
            .any(|it| edge.table.hosts.get(it) != wanted.hosts.get(it))
            || services.any(|it| {
                edge.table.endpoints.get(&it.endpoints) != wanted.endpoints.get(&it.endpoints)
            })
        {
            return None;
        }
        Some(match edge.faults.get(&object_ref(id)) {
            Some(fault) => (reason_of(&fault.reason), fault.message.clone()),
            None => {
                let trouble = hosts
                    .iter()
                    .find_map(|it| edge.hosts.get(it)?.acme.as_ref());
                (Reason::Programmed, trouble.cloned().unwrap_or_default())
            }
        })
    }

    /// Why the gateway sends no client for the object, or without one, why the connector has no session.
    pub fn gateway_refusal(&self, id: Option<&Id>) -> Option<(Reason, String)> {
        match id {
            Some(id) => self.standings(id).find_map(|it| it.judge(true)?.err()),
            None => self.links.get(&None)?.failure.as_ref().map(verdict_of),
        }
    }

    /// Whether the source lists that the gateway has for the object admit the client.
    pub fn gateway_admits(&self, id: &Id, client: IpAddr) -> bool {
        let mut served = self.standings(id).filter_map(|it| it.wish.serve.as_ref());
        served.any(|it| it.sources.admits(client))
    }

    /// The key of the host that this port of the gateway leads to.
    pub fn host_of_port(&self, protocol: Protocol, port: SocketAddr) -> Option<Arc<str>> {
        let mut answers = self.links.values().flat_map(|it| &it.answers);
        let found = answers.find(|(_, (wish, answer))| {
            (wish.claim.protocol(), answer.port) == (Some(protocol), Some(port))
        });
        found.map(|it| it.0.clone())
    }

    pub(super) fn connector_entry(&self, id: &Id, object: &Object) -> OwnEntry {
        if !id.kind.forwards() || !id.kind.is_for_connector() {
            return OwnEntry::NotServed;
        }
        let Some((reason, message)) = self.connector_verdict(id) else {
            return OwnEntry::Pending;
        };
        let counters = self.edge.counters.get(&object_ref(id)).cloned();
        OwnEntry::Current(Box::new(NodeStatus {
            name: self.node_name.clone(),
            observed_generation: object.generation,
            reason: reason.to_string(),
            message,
            counters: (&counters.unwrap_or_default()).into(),
            ..NodeStatus::default()
        }))
    }

    /// An object is ready while any replica serves it.
    pub(super) fn connector_readiness(
        &self,
        id: &Id,
        object: &Object,
        entries: &[NodeStatus],
    ) -> Option<(String, String)> {
        let current = entries
            .iter()
            .filter(|it| it.observed_generation == object.generation);
        let Some(serving) = current.clone().find(|it| Reason::is_ready(&it.reason)) else {
            return (self.connector_verdict(id))
                .map(|(reason, message)| (reason.to_string(), message));
        };
        let names = Vec::from_iter(
            current
                .filter(|it| Reason::is_ready(&it.reason))
                .map(|it| &it.name),
        );
        let mut message = format!(
            "served through the gateway by {}",
            list_briefly(names.iter(), 4)
        );
        if !serving.message.is_empty() {
            message += &format!("; certificate: {}", serving.message);
        }
        Some((Reason::Programmed.to_string(), message))
    }

    pub(super) fn is_tunnelled(&self, id: &Id) -> bool {
        self.standings(id).any(|it| it.judge(true) == Some(Ok(())))
    }

    /// Every replica hears the same counts, so they go into the sum alone.
    pub(super) fn add_gateway_drops(&self, id: &Id, counters: &mut Counters) {
        let drops = self
            .standings(id)
            .filter_map(|it| it.link?.drops.get(it.key));
        for (reason, count) in drops.flatten() {
            let sum = counters
                .dropped
                .entry(format!("{reason}AtGateway"))
                .or_default();
            *sum = sum.saturating_add(*count).min(u64::MAX >> 1);
        }
    }

    /// While the gateway says nothing, what the status had stays in it.
    pub(super) fn complete_from_gateway(
        &self,
        id: &Id,
        (object, outcome): (&Object, &Outcome),
        details: &mut Details,
    ) {
        let answer = self.standings(id).find_map(|it| it.answer);
        let is_known = answer.is_some()
            || outcome
                .problem
                .as_ref()
                .is_some_and(|it| it.reason != Reason::Invalid);
        let remembered = self
            .standings(id)
            .find_map(|it| it.link?.ports.get(it.key).copied());
        let recorded = object.recorded.first().filter(|_| !is_known);
        let port = answer
            .and_then(|it| it.port)
            .or(remembered.filter(|_| !is_known))
            .or(recorded.map(|it| SocketAddr::new(it.address, it.port)));
        let is_adopted = answer.map_or(object.has_adopted, |it| it.is_adopted);
        match (details, &object.spec) {
            (Details::Tunnel(details), Ok(Spec::Tunnel(tunnel::Spec::Port(spec)))) => {
                let port = port.map(|it| {
                    GrantedPort::new(it.ip(), spec.protocol, it.port(), spec.service_port)
                });
                details.summary.backends = outcome.hosting().map_or(0, |it| it.pods);
                if let Some(port) = port {
                    details.url = port.listener().to_string();
                    details.summary.addresses = port.address.to_string();
                    details.summary.ports = format!("{}/{}", port.port, port.protocol);
                }
                details.ports = Vec::from_iter(port);
            }
            (Details::Tunnel(details), Err(_)) => details.ports.clone_from(&object.recorded),
            // A name that the gateway has refused may be someone else's.
            (Details::Tunnel(details), _) if answer.is_some_and(|it| it.served_as.is_none()) => {
                details.url.clear()
            }
            (Details::TcpEndpoint(details), _) => {
                (details.host, details.port) = port.map(|it| (it.ip(), it.port())).unzip();
                details.adopted = is_adopted;
            }
            (Details::Domain(details), _) => details.adopted |= is_adopted,
            (Details::Ingress(details), _) if self.snapshot.offers.is_empty() => {
                let addresses = object.edge_record.iter().flat_map(|it| &it.addresses);
                details.load_balancer.ingress =
                    addresses.map(|it| Address { ip: Some(*it) }).collect();
            }
            _ => {}
        }
    }

    fn standings(&self, id: &Id) -> impl Iterator<Item = Standing<'_>> + use<'_> {
        let requests = &self.compiled.requests;
        (requests.of_object.get(id).into_iter().flatten()).filter_map(|(key_ref, key)| {
            let wish = requests.wishes.get(key_ref)?.items.get(key)?;
            let link = self.links.get(key_ref).map(|it| &**it);
            let answer = link
                .and_then(|it| it.answers.get(key))
                .filter(|it| it.0 == *wish);
            Some(Standing {
                key,
                wish,
                link,
                answer: answer.map(|it| &it.1),
            })
        })
    }
}

impl Standing<'_> {
    /// For an object that `serves`, or else for one that only holds.
    fn judge(&self, serves: bool) -> Option<Result<(), (Reason, String)>> {
        if let Some(failure) = &self.link?.failure {
            return Some(Err(verdict_of(failure)));
        }
        let answer = self.answer?;
        Some(match &answer.refusal {
            _ if if serves {
                answer.served_as.is_some()
            } else {
                answer.is_held
            } =>
            {
                Ok(())
            }
            Some(refusal) => {
                let subject = match &self.wish.claim {
                    Claim::Host(name) => name,
                    _ => "its port",
                };
                let (reason, message) = verdict_of(refusal);
                Err((reason, format!("the gateway refuses {subject}: {message}")))
            }
            None => Err((Reason::AddressNotOnAnyNode, ELSEWHERE.into())),
        })
    }
}

fn verdict_of(refusal: &Refusal) -> (Reason, String) {
    (reason_of(&refusal.reason), refusal.message.clone())
}
