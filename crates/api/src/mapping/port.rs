//! One entry of a Mapping's `ports`.

use std::fmt;

use super::ServicePort;
use crate::field::{Field, peek};
use crate::format::{Format, declare};
use crate::forwarding::Protocol;
use crate::values;

pub const MAX_PORTS: usize = 1024;

declare! {
    /// One external port, or a range.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Port {
        /// The port that clients connect to. Without it, one is allocated from the address's
        /// AddressPool.
        pub port: Option<u16> = values::port_format().inspect(require_port).optional(),
        /// The last port of a range. Later ports keep their offset from the first one's target.
        pub end_port: Option<u16> = values::port_format().and_then(above_port).optional(),
        /// tcp or udp, in any letter case. The default is tcp.
        pub protocol: Protocol = Protocol::format(),
        /// A port of the Service, by number or by name, and not its targetPort. The default is
        /// port, which 0 also means.
        pub service_port: ServicePort = ServicePort::format()
            .and_then(|port, _| (port != ServicePort::UNSET).then_some(port))
            .or_else(|field| sibling_port(field).map(ServicePort::Number)),
    }
}

impl Port {
    pub(super) fn list_format() -> Format<Vec<Self>> {
        Self::format()
            .rule(
                "has(self.port) || has(self.servicePort)",
                "has no port; give port, or only servicePort to have one allocated",
            )
            .rule(
                "!has(self.endPort) || (has(self.port) && self.endPort >= self.port)",
                "endPort needs a port that is not above it; give the range's first port",
            )
            .filtered_list(MAX_PORTS, "write it like {port: 8080}", Self::may_follow)
            .non_empty("list at least one port")
            .with("x-kubernetes-list-type", "atomic")
    }

    /// An exact repeat is dropped, and any other overlap is an error.
    fn may_follow(&self, earlier: &[Self], item: &Field) -> bool {
        if earlier.contains(self) {
            return false;
        }
        let Some(old) = earlier.iter().find(|old| old.overlaps(self)) else {
            return true;
        };
        item.reject(format!(
            "{old} already leads to servicePort {}; remove one entry or change its port",
            old.service_port
        ));
        false
    }

    fn overlaps(&self, other: &Self) -> bool {
        let shares_a_port = self.port.zip(other.port).is_some_and(|(own, others)| {
            own <= other.end_port.unwrap_or(others) && others <= self.end_port.unwrap_or(own)
        });
        self.protocol == other.protocol && shares_a_port
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.port, self.end_port) {
            (Some(first), Some(last)) => write!(f, "{first}-{last}/{}", self.protocol),
            (Some(port), None) => write!(f, "{port}/{}", self.protocol),
            (None, _) => write!(f, "?/{}", self.protocol),
        }
    }
}

fn require_port(port: &Field) {
    let service_port = port.sibling("servicePort");
    if !port.sibling("endPort").is_null() {
        port.require("give the first port of the range");
    } else if service_port.is_null()
        || peek(service_port, ServicePort::parse) == Some(ServicePort::UNSET)
    {
        port.require("give the external port, or servicePort to have one allocated");
    }
}

/// Checks `endPort`. One that equals `port` is dropped, since that is a single port.
fn above_port(last: u16, field: &Field) -> Option<u16> {
    match sibling_port(field) {
        Some(first) if last < first => {
            field.reject_value(&format!("is below port {first}; swap them"));
            None
        }
        first => (first != Some(last)).then_some(last),
    }
}

fn sibling_port(field: &Field) -> Option<u16> {
    peek(field.sibling("port"), values::port)
}
