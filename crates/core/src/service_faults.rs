//! The LoadBalancer Services and the Ingresses that a node cannot serve.
//!
//! Their status has no field for the nodes' reports, so each node puts them in its Lease.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use smartnat_api::meta::Key;
use smartnat_api::status::Reason;

use crate::compile::differing;
use crate::plan::ObjectRef;

// These keep the report well within the 256 KiB that an object's annotations may have.
const MAX_SERVICES: usize = 1000;
const MAX_CAUSES: usize = 32;
const MAX_CERTIFICATES_OF_NAMESPACE: usize = 8;
const MAX_MESSAGE_BYTES: usize = 512;

/// Also the format in which a node's Lease carries this.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceFaults {
    causes: Vec<Cause>,
    /// From `namespace/name` to a position in `causes`.
    services: BTreeMap<String, usize>,
    /// Stands for every Service that is not listed, when there are too many or none is known yet.
    rest: Option<Cause>,
    /// The same for the Services that are served, and have a pod that cannot see its clients.
    #[serde(skip_serializing_if = "Option::is_none")]
    hidden_clients: Option<Box<Self>>,
    /// The same for Ingresses. It is absent unless the node serves ports of an edge.
    #[serde(skip_serializing_if = "Option::is_none")]
    ingresses: Option<Box<Self>>,
    /// By `namespace/name`, for the first few Ingresses: why a host lacks its certificate by ACME.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    certificates: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cause {
    pub reason: String,
    pub message: String,
}

impl ServiceFaults {
    /// The report of a node whose agent has not tried a plan yet.
    pub fn nothing_programmed() -> Self {
        let rest = Some(Cause {
            reason: Reason::NotProgrammed.to_string(),
            message: "its agent has programmed nothing since it started; see its log".into(),
        });
        Self {
            rest,
            ..Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.services.is_empty()
            && self.rest.is_none()
            && self.hidden_clients.is_none()
            && self.ingresses.is_none()
    }

    pub(crate) fn of(&self, service: &Key) -> Option<&Cause> {
        let listed = self.services.get(&service.to_string());
        (listed.and_then(|&position| self.causes.get(position))).or(self.rest.as_ref())
    }

    /// `None` if the node says nothing about Ingresses.
    pub(crate) fn ingresses(&self) -> Option<&Self> {
        self.ingresses.as_deref()
    }

    /// `common` stands for every Ingress. Call it after all else is added.
    pub(crate) fn set_ingresses<'a>(
        &mut self,
        common: Option<(Reason, &str)>,
        faults: impl Iterator<Item = (Key, Reason, &'a str)>,
    ) {
        let mut report = Self {
            rest: common.map(|(reason, message)| Cause {
                reason: reason.to_string(),
                message: message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].into(),
            }),
            ..Self::default()
        };
        let hidden = self
            .hidden_clients
            .as_ref()
            .map_or(0, |it| it.services.len());
        let mut room = (MAX_SERVICES - self.services.len()).saturating_sub(hidden);
        for (key, reason, message) in faults {
            // The name of an Ingress may be four times as long as that of a Service.
            room = room.saturating_sub(key.name.len() / 64);
            report.list(&key, &reason.to_string(), message, room);
        }
        self.ingresses = Some(Box::new(report));
    }

    pub(crate) fn certificate_of(&self, ingress: &Key) -> Option<&str> {
        Some(self.certificates.get(&ingress.to_string())?)
    }

    pub(crate) fn differing_certificates<'a>(
        &'a self,
        other: &'a Self,
    ) -> impl Iterator<Item = Key> {
        let names = differing(&self.certificates, &other.certificates);
        (names.filter_map(|it| it.split_once('/')))
            .map(|(namespace, name)| Key::new(namespace, name))
    }

    /// Whether the two differ in nothing but certificates.
    pub(crate) fn has_same_faults(&self, other: &Self) -> bool {
        fn faults(it: &ServiceFaults) -> impl PartialEq {
            let own = (&it.causes, &it.services, &it.rest);
            (own, &it.hidden_clients, &it.ingresses)
        }
        faults(self) == faults(other)
    }

    /// Each is an Ingress, one of its hosts, and what that waits for.
    pub(crate) fn set_certificates<'a>(
        &mut self,
        all: impl Iterator<Item = (&'a ObjectRef, &'a str, &'a str)>,
    ) {
        let mut counts = BTreeMap::<&str, usize>::new();
        for (ingress, host, why) in all {
            let count = counts.entry(&ingress.namespace).or_default();
            if self.certificates.len() == MAX_CAUSES {
                break;
            } else if *count < MAX_CERTIFICATES_OF_NAMESPACE {
                let key = format!("{}/{}", ingress.namespace, ingress.name);
                self.certificates.entry(key).or_insert_with(|| {
                    *count += 1;
                    certificate_message(host, why)
                });
            }
        }
    }

    pub(crate) fn hidden_clients_of(&self, service: &Key) -> Option<&Cause> {
        self.hidden_clients.as_ref()?.of(service)
    }

    pub(crate) fn add(&mut self, service: &Key, reason: Reason, message: &str) {
        self.list(service, &reason.to_string(), message, MAX_SERVICES);
    }

    /// Call it after all faults are added. These get the room that the faults leave.
    pub(crate) fn add_hidden_clients(&mut self, service: &Key, reason: &str, message: &str) {
        let room = MAX_SERVICES - self.services.len();
        (self.hidden_clients.get_or_insert_default()).list(service, reason, message, room);
    }

    fn list(&mut self, service: &Key, reason: &str, message: &str, room: usize) {
        let cause = |message: &str| Cause {
            reason: reason.to_string(),
            message: message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].into(),
        };
        if self.services.len() >= room {
            let message = format!(
                "it has trouble with over {MAX_SERVICES} objects, which may include this one; run \
                 `smartnat status` there"
            );
            self.rest.get_or_insert_with(|| cause(&message));
            return;
        }
        let mut new = cause(message);
        if self.causes.len() >= MAX_CAUSES && !self.causes.contains(&new) {
            new = cause("run `smartnat status` there for the cause");
        }
        let known = self.causes.iter().position(|it| *it == new);
        let position = known.unwrap_or_else(|| {
            self.causes.push(new);
            self.causes.len() - 1
        });
        self.services.insert(service.to_string(), position);
    }
}

pub(crate) fn certificate_message(host: &str, why: &str) -> String {
    let mut message = format!("{host}: {why}");
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    message
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_of_any_size_fits_a_lease_and_clears_no_faulty_service() {
        let key = |n: usize| Key::new(&"n".repeat(63), &format!("{n:063}"));
        let mut report = ServiceFaults::default();
        for n in 0..2 * MAX_SERVICES {
            assert_eq!(report.of(&key(n)).is_some(), n > MAX_SERVICES);
            let message = format!("{n} {}", "é".repeat(MAX_MESSAGE_BYTES));
            report.add(&key(n), Reason::Unservable, &message);
        }
        let text = serde_json::to_string(&report).unwrap();
        assert!(text.len() < 200 * 1024, "{}", text.len());
        let read: ServiceFaults = serde_json::from_str(&text).unwrap();
        assert!((0..2 * MAX_SERVICES).all(|n| read.of(&key(n)).unwrap().reason == "Unservable"));
        assert!(read.of(&key(7)).unwrap().message.starts_with("7 é"));
    }
}
