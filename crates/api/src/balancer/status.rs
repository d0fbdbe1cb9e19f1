//! A Service's `status.loadBalancer`, as smartnat or another load balancer wrote it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Family;
use crate::status::{GrantedPort, Summary};
use crate::values;

/// The type of the condition that records which address of a pool a Service has, while
/// `status.loadBalancer` shows a public one in its place. The pool's map may change at any time.
pub const TRANSLATED: &str = "smartnat.aureacentral.com/Translated";
const TRANSLATED_TO: &str = " is translated to ";
/// With `VIP`, the default, kube-proxy would take the address's traffic on every node.
const IP_MODE: &str = "Proxy";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BalancerDetails {
    pub load_balancer: LoadBalancer,
    /// For `smartnat status`. A Service's own status has no such field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<Summary>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadBalancer {
    pub ingress: Vec<Ingress>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ingress {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip: Option<IpAddr>,
    /// Only other load balancers write one.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub hostname: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub ip_mode: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<IngressPort>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct IngressPort {
    pub port: u16,
    pub protocol: String,
}

impl LoadBalancer {
    pub fn new(ports: &[GrantedPort]) -> Self {
        let by_address = ports.chunk_by(|a, b| a.address == b.address);
        let ingress = by_address.map(|ports| Ingress {
            ip: Some(ports[0].address),
            hostname: String::new(),
            ip_mode: IP_MODE.into(),
            ports: (ports.iter())
                .map(|it| IngressPort {
                    port: it.port,
                    protocol: it.protocol.to_string().to_uppercase(),
                })
                .collect(),
        });
        Self {
            ingress: ingress.collect(),
        }
    }

    /// The entries that another load balancer wrote, without those of a family that the Service
    /// no longer has.
    pub fn foreign(service: &Value) -> Self {
        let families = service["spec"]["ipFamilies"].as_array();
        let is_current = |address| {
            families.is_none_or(|all| all.iter().any(|it| it == Family::of(address).name()))
        };
        let mut shown = Self::of(service);
        (shown.ingress).retain(|it| !it.is_ours() && it.ip.is_none_or(is_current));
        shown
    }

    /// The Service's entries, with smartnat's reduced to the pool's addresses. The next load
    /// balancer can adopt those, and so can a new install. The mode stays, or kube-proxy would serve
    /// clients that smartnat kept out.
    pub fn released(service: &Value) -> Self {
        let (mut shown, own) = (Self::of(service), own_addresses(&service["status"]));
        for entry in shown.ingress.iter_mut().filter(|it| it.is_ours()) {
            entry.ip = entry.ip.map(|it| *own.get(&it).unwrap_or(&it));
            entry.ports.clear();
        }
        shown
    }

    /// Adds the `foreign` entries that no address of smartnat's replaces yet.
    pub fn keep(&mut self, foreign: &Self) {
        let own = Vec::from_iter(self.addresses().map(Family::of));
        let kept = foreign.ingress.iter().filter(|it| match it.ip {
            Some(address) => !own.contains(&Family::of(address)),
            None => own.is_empty(),
        });
        self.ingress.extend(kept.cloned());
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.ingress.iter().filter_map(|it| it.ip)
    }

    pub(super) fn granted(&self) -> impl Iterator<Item = GrantedPort> {
        let own = self.ingress.iter().filter(|it| it.is_ours());
        own.flat_map(|ingress| {
            ingress.ports.iter().filter_map(|it| {
                let protocol = values::protocol(&it.protocol).ok()?;
                Some(GrantedPort::new(ingress.ip?, protocol, it.port, it.port))
            })
        })
    }

    fn of(service: &Value) -> Self {
        let entries = service["status"]["loadBalancer"]["ingress"].as_array();
        let read = |entry: &Value| {
            // A file's numbers are read as text, so its ports do not decode.
            let bare = || Ingress {
                ip: entry["ip"].as_str().and_then(|it| it.trim().parse().ok()),
                ..Ingress::default()
            };
            Ingress::deserialize(entry).unwrap_or_else(|_| bare())
        };
        Self {
            ingress: entries.into_iter().flatten().map(read).collect(),
        }
    }
}

impl Ingress {
    /// MetalLB and Cilium list no ports, and kube-vip leaves the mode at `VIP`.
    fn is_ours(&self) -> bool {
        self.ip_mode == IP_MODE && !self.ports.is_empty()
    }
}

/// The message of [`TRANSLATED`], from pairs of a pool's address and the public one.
pub fn translation(pairs: impl IntoIterator<Item = (IpAddr, IpAddr)>) -> String {
    let texts = (pairs.into_iter()).map(|(own, public)| format!("{public}{TRANSLATED_TO}{own}"));
    texts.collect::<Vec<_>>().join("; ")
}

/// Replaces the public addresses of the `ports` that `status` lists with the pool's own.
pub(crate) fn undo_translation(status: &Value, ports: &mut [GrantedPort]) {
    let own = own_addresses(status);
    for port in &mut *ports {
        port.address = *own.get(&port.address).unwrap_or(&port.address);
    }
    ports.sort_unstable();
}

/// From each public address in [`TRANSLATED`] to the pool's own.
fn own_addresses(status: &Value) -> BTreeMap<IpAddr, IpAddr> {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let found = conditions.find(|it| it["type"] == TRANSLATED);
    let message = found.and_then(|it| it["message"].as_str());
    let pairs = message.unwrap_or_default().split("; ").filter_map(|pair| {
        let (public, own) = pair.split_once(TRANSLATED_TO)?;
        Some((public.parse().ok()?, own.parse().ok()?))
    });
    pairs.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_others_wrote_is_kept_until_it_is_replaced_and_ours_is_released_untranslated() {
        let ports = json!([{"port": 80, "protocol": "TCP"}]);
        let others = json!([
            {"ip": "2001:db8::1", "ipMode": "VIP", "ports": ports},
            {"hostname": "lb.example.com"},
        ]);
        let own = json!({"ip": "198.51.100.1", "ipMode": "Proxy", "ports": ports});
        let message = "198.51.100.1 is translated to 10.0.0.1";
        let service = json!({"status": {
            "loadBalancer": {"ingress": [own, others[0], others[1]]},
            "conditions": [{"type": TRANSLATED, "message": message}],
        }});
        let keeping = |ingress: Value| {
            let mut desired = LoadBalancer::deserialize(json!({"ingress": ingress})).unwrap();
            desired.keep(&LoadBalancer::foreign(&service));
            json!(desired.ingress)
        };
        assert_eq!(keeping(json!([])), others);
        assert_eq!(keeping(json!([own])), json!([own, others[0]]));
        assert_eq!(LoadBalancer::of(&service).granted().count(), 1);
        let released = json!([{"ip": "10.0.0.1", "ipMode": "Proxy"}, others[0], others[1]]);
        assert_eq!(json!(LoadBalancer::released(&service).ingress), released);
        let service = json!({"status": {"loadBalancer": {"ingress": released}}});
        assert_eq!(json!(LoadBalancer::foreign(&service).ingress), released);
    }
}
