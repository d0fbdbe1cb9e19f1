//! Serves a client that a gateway has sent to this connector.

use std::net::SocketAddr;
use std::sync::Arc;

use smartnat_core::edge::{Mode, Port};
use smartnat_policy::Tls;

use crate::proxy::{Client, Outcome};
use crate::reason::Reason;
use crate::remote::{Arrival, Security};
use crate::shared::Shared;
use crate::wait::Signal;
use crate::wire::socket::Socket;

/// The gateway is believed about the client's address, and about nothing that would skip a guard.
pub async fn serve(shared: &Shared, socket: Socket, arrival: Arrival, draining: Arc<Signal>) {
    let Arrival { host: key, origin } = arrival;
    let routing = shared.routing.load_full();
    let Some(host) = routing.hosts.get(&key) else {
        return (shared.stats.unrouted).add_refusal(Reason::NoHost.name());
    };
    let plain = |it: SocketAddr| SocketAddr::new(it.ip().to_canonical(), it.port());
    let port = match host.spec.pools.first() {
        None => Port::relayed(plain(origin.local), key.clone()),
        Some(pool) => Port {
            is_tls: origin.security != Security::None,
            pool: pool.clone(),
            https_port: (routing.ports.values().find(|it| it.pool == *pool))
                .map_or(443, |it| it.https_port),
            relay: None,
            ..Port::relayed(plain(origin.local), key.clone())
        },
    };
    let mut client = Client::new(plain(origin.client), Arc::new(port));
    client.draining = Some(draining);
    client.is_udp = host.is_udp();
    let mut relayed = client.port.relay.is_some().then(|| host.clone());
    if let (Security::Ended { name, is_tls12 }, None) = (origin.security, &relayed) {
        let plain_settings = routing.default_tls.0.id;
        client.settings = Some(plain_settings);
        client.connection.tls = Some(Tls {
            server_name: name,
            version: if is_tls12 { "TLSv1.2" } else { "TLSv1.3" },
            ..Tls::default()
        });
        if host.spec.mode == Mode::Passthrough || host.settings.id != plain_settings {
            let refusal = Reason::Misdirected
                .because("the gateway has ended TLS, which this host does itself");
            return Outcome::record_unrouted(shared, &client, refusal, false);
        }
        relayed = (!host.is_http()).then(|| host.clone());
    }
    client.only_host = Some(key);
    drop(routing);
    super::serve_client(shared, socket, client, relayed).await;
}
