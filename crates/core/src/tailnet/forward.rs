//! A port that leads to one host, as an egress's target and a gateway's forward do.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use crate::plan::{Backends, Frontend, Listener, ObjectPlan, Protocol, Sources};

/// Each of `addresses` gets a frontend, whose backend is the first of `host` in the same family.
pub fn to_host<'a>(
    addresses: impl IntoIterator<Item = &'a IpAddr>,
    (protocol, port): (Protocol, u16),
    sources: &Sources,
    host: &[SocketAddr],
) -> Arc<ObjectPlan> {
    let frontends = addresses.into_iter().map(|&address| {
        let listener = Listener {
            address,
            protocol,
            port,
            last_port: port,
        };
        let backend = host.iter().find(|it| it.is_ipv4() == address.is_ipv4());
        let active = backend.into_iter().copied().collect();
        let frontend = Frontend::Serve {
            sources: sources.clone(),
            backends: Arc::new(Backends::new(active, BTreeSet::new())),
            affinity: false,
            preserve_client_ip: false,
        };
        (listener, frontend)
    });
    Arc::new(ObjectPlan {
        frontends: frontends.collect(),
        ..ObjectPlan::default()
    })
}
