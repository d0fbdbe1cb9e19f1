//! The CustomResourceDefinition of `Mapping`.

use serde_json::{Value, json};

use super::{MAX_ADDRESSES, MAX_LISTENERS, MAX_PORTS};
use crate::kind::Kind;
use crate::publication;
use crate::schema::{self, checked_text, count, flag, object, port};
use crate::status::Overview;

pub fn definition() -> Value {
    schema::definition::<Overview>(
        Kind::Mapping,
        "Publishes a Service on external addresses and ports.",
        spec(),
        &[
            ("Address", "string", ".status.summary.addresses"),
            ("Ports", "string", ".status.summary.ports"),
            ("Service", "string", ".spec.serviceName"),
            ("Backends", "integer", ".status.summary.backends"),
            ("Sources", "string", ".status.summary.sources"),
        ],
    )
}

pub(super) fn spec() -> Value {
    let timeouts = json!({
        "tcp": timeout("For TCP connections. The default is 2h4m."),
        "udp": timeout("For UDP flows. The default is 5m, and 10s on port 53."),
    });
    let limits = json!({
        "maxFlows": count("The most flows that are open at once.", 1),
        "newFlowsPerSecond": count("The most new flows a second.", 1),
        "newFlowsPerSecondPerSource": count("The most new flows a second from one client.", 1),
    });
    let fields = json!({
        "addresses": {
            "description": "External IPv4 and IPv6 addresses. A NAT node serves those that are on \
                its interfaces.",
            "type": "array",
            "maxItems": MAX_ADDRESSES,
            "x-kubernetes-validations": [{
                "rule": "size(self) > 0",
                "message": "is empty; list at least one address of a NAT node",
            }],
            "items": schema::address("An IP address."),
        },
        "allowedSources": publication::sources_schema(),
        "ipPolicies": publication::policies_schema(),
        "mode": schema::word(
            "Always service, which is the default.",
            "['', 'service']",
            "is not a mode; write service, or leave the field out",
        ),
        "serviceName": checked_text(
            "The Service, in the Mapping's namespace, whose endpoints get the traffic.",
            "self.trim().matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')",
            "is not the name of a Service; give only the name, in lower case",
        ),
        "ports": ports(),
        "preserveClientIP": flag(
            "Pods see the client's address, so their replies must route back through the NAT \
                node. The default is the agent's --preserve-client-ip.",
        ),
        "egress": flag(
            "What the pods start through the NAT node leaves from the Mapping's address. The \
                default is the agent's --egress.",
        ),
        "timeouts": object("How long an established flow may be idle.", &[], timeouts),
        "limits": object("Each holds on one node, for all ports together.", &[], limits),
    });
    let required = ["addresses", "ports", "serviceName"];
    let mut spec = object("What to publish, where, and for whom.", &required, fields);
    spec["x-kubernetes-validations"] = json!([{
        "rule": format!("size(self.addresses) * size(self.ports) <= {MAX_LISTENERS}"),
        "message": format!("addresses times ports is more than {MAX_LISTENERS}; split the Mapping"),
    }]);
    spec
}

fn ports() -> Value {
    let fields = json!({
        "port": port(
            "The port that clients connect to. Without it, one is allocated from the address's \
                AddressPool.",
        ),
        "endPort": port(
            "The last port of a range. Later ports keep their offset from the first one's target.",
        ),
        "servicePort": port("A port of the Service, not its targetPort. The default is port."),
        "protocol": schema::protocol(),
    });
    let mut item = object("One external port, or a range.", &[], fields);
    item["x-kubernetes-validations"] = json!([
        {
            "rule": "has(self.port) || has(self.servicePort)",
            "message": "has no port; give port, or only servicePort to have one allocated",
        },
        {
            "rule": "!has(self.endPort) || (has(self.port) && self.endPort >= self.port)",
            "message": "endPort needs a port that is not above it; give the range's first port",
        },
    ]);
    json!({
        "description": "The ports to publish on every address.",
        "type": "array",
        "maxItems": MAX_PORTS,
        "x-kubernetes-list-type": "atomic",
        "x-kubernetes-validations": [{
            "rule": "size(self) > 0",
            "message": "is empty; list at least one port",
        }],
        "items": item,
    })
}

fn timeout(description: &str) -> Value {
    checked_text(
        description,
        "self.matches('^([0-9]{1,6}([.][0-9]+)?(h|m|s|ms))+$') \
            && duration(self) >= duration('1s') && duration(self) <= duration('720h')",
        "is not a duration from 1s to 720h; write one like 30s, 5m or 2h4m",
    )
}
