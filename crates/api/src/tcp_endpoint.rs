//! `TCPEndpoint`: reserves a TCP port under an alias.

use serde::Serialize;
use serde_json::{Value, json};

use super::details::EndpointDetails;
use super::field::Field;
use super::kind::Kind;
use super::reservation::Reclaim;
use super::{schema, values};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    pub alias: String,
    pub reclaim_policy: Reclaim,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
}

impl Spec {
    pub fn read(root: &Field) -> Option<Self> {
        let spec = root.get("spec").required("give an alias");
        (spec.closed(&["alias", "pool", "port", "reclaimPolicy"])).then_some(())?;
        let alias = spec.get("alias");
        let alias = alias.required("give the name by which Tunnels find the port");
        let reclaim_policy = spec.get("reclaimPolicy").parse(Reclaim::parse);
        Some(Self {
            reclaim_policy: reclaim_policy.unwrap_or(Reclaim::Delete),
            pool: spec.get("pool").parse(values::name),
            port: spec.get("port").parse(values::port),
            alias: alias.parse(values::alias)?,
        })
    }
}

pub fn definition() -> Value {
    let spec = json!({
        "alias": schema::alias("The name by which a Tunnel of this namespace finds the port."),
        "reclaimPolicy": Reclaim::schema(
            "Delete, the default, frees the port when this object is deleted. Retain keeps it for \
                the next TCPEndpoint of this namespace with the same alias.",
        ),
        "pool": schema::name(
            "The AddressPool to allocate from. The default is any that is granted to the \
                namespace.",
        ),
        "port": schema::port("The port to reserve. The default is a free one of the pool's range."),
    });
    schema::definition::<EndpointDetails>(
        Kind::TcpEndpoint,
        "Reserves a TCP port on a shared address, for a Tunnel to publish a Service on.",
        schema::object("What to reserve.", &["alias"], spec),
        &[
            ("Alias", "string", ".spec.alias"),
            ("Host", "string", ".status.host"),
            ("Port", "integer", ".status.port"),
        ],
    )
}
