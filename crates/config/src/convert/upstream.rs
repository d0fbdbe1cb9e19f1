//! The Service that a tunnel leads to.

use std::net::IpAddr;

use super::document::SourceField;
use smartnat_api::values;

pub struct Upstream {
    service: String,
    port: u16,
    /// Whether the source named the namespace.
    pub is_qualified: bool,
}

impl Upstream {
    /// Reads `[tcp://]service[.namespace[.svc[.cluster.local]]]:port`.
    pub fn read(field: SourceField, namespace: &str) -> Option<Self> {
        let field = field.required("give a Service and its port, like tcp://postgres:5432");
        field.parse(|text| Self::parse(&text.to_ascii_lowercase(), namespace))
    }

    pub fn url(&self) -> String {
        format!("tcp://{}:{}", self.service, self.port)
    }

    fn parse(text: &str, namespace: &str) -> Result<Self, String> {
        let malformed = || "is not a Service and a port; write it like tcp://postgres:5432";
        let address = match text.split_once("://") {
            None => text,
            Some(("tcp", address)) => address.trim_end_matches('/'),
            Some(_) => {
                return Err("is not plain TCP, and smartnat adds no TLS or HTTP; \
                            write tcp:// if clients can speak to the Service directly"
                    .into());
            }
        };
        let (host, port) = address.rsplit_once(':').ok_or_else(malformed)?;
        let port = values::port(port).map_err(|_| malformed())?;
        let not_a_service = "is not a Service; put a Service in front of that host and name it";
        if host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() {
            return Err(not_a_service.into());
        }
        let host = values::name(host.strip_suffix('.').unwrap_or(host)).map_err(|_| malformed())?;
        let (service, named) = match *host.split('.').collect::<Vec<_>>() {
            [service] => (service, None),
            [service, named] | [service, named, "svc"] => (service, Some(named)),
            [service, named, "svc", "cluster", "local"] => (service, Some(named)),
            _ => return Err(not_a_service.into()),
        };
        if named.is_some_and(|named| named != namespace) {
            return Err(format!(
                "is not a Service of namespace {namespace}, and a Tunnel reaches no other; \
                 set metadata.namespace to the Service's"
            ));
        }
        Ok(Self {
            service: service.to_owned(),
            port,
            is_qualified: named.is_some(),
        })
    }
}
