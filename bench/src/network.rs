//! Real hosts on both sides of the node.
//!
//! ```text
//! client ── node ── pods
//! ```
//!
//! One namespace holds every pod's address, so a server there sees which backend was chosen.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::socket::{setsockopt, sockopt};
use nix::sys::time::{TimeVal, TimeValLike};
use smartnat_tests::Netns;

use crate::site::{BACKEND_PORT, Site};

pub const INSIDE: &str = "inside";
const TIMEOUT: Duration = Duration::from_secs(10);
const PROBE_TIMEOUT: Duration = Duration::from_millis(2);

pub struct Network {
    pub client: Netns,
    pub node: Netns,
    pub pods: Netns,
    /// The source address that the pods must see.
    pub source: IpAddr,
    server: TcpListener,
}

impl Network {
    pub fn new() -> Result<Self> {
        let site = Site::TCP;
        let [client, node, pods] = [(); 3].map(|()| Netns::new());
        node.forward();
        let length = site.link_prefix_length();
        for (device, near, host, far) in [
            (
                "outside",
                site.node_outside(),
                &client,
                site.router_outside(),
            ),
            (INSIDE, site.node_inside(), &pods, site.router_inside()),
        ] {
            node.veth(device, host, "eth0");
            node.add_address(device, near, length);
            host.add_address("eth0", far, length);
        }
        node.add_address("outside", site.public(), length);
        node.ip(&format!("route add default via {}", site.router_outside()));
        let network = site.pod_network();
        node.ip(&format!("route add {network} via {}", site.router_inside()));
        pods.ip(&format!("route add local {network} dev lo"));
        let source = site.client(0).ip();
        client.add_address("eth0", source, 32);
        client.ip(&format!(
            "route add {} dev eth0 src {source}",
            site.public()
        ));
        let server = pods.enter(|| TcpListener::bind((Ipv4Addr::UNSPECIFIED, BACKEND_PORT)))?;
        // This bounds `accept`, and the sockets that it returns inherit it.
        let patience = TimeVal::seconds(TIMEOUT.as_secs().cast_signed());
        setsockopt(&server, sockopt::ReceiveTimeout, &patience)?;
        Ok(Self {
            client,
            node,
            pods,
            source: site.node_inside(),
            server,
        })
    }

    /// Both ends of a new connection. The caller is in the client's namespace.
    pub fn connect(&self, frontend: SocketAddr) -> Result<[TcpStream; 2]> {
        let near = TcpStream::connect_timeout(&frontend, TIMEOUT);
        let near = near.with_context(|| format!("cannot connect to {frontend}"))?;
        let (far, source) = self.server.accept()?;
        ensure!(
            source.ip() == self.source,
            "a connection came from {source}, and not from {}",
            self.source
        );
        Ok([near, far])
    }

    /// Tries to connect, and returns the backends that have accepted since the last try. It waits for
    /// nothing, since a change of backends may cut a connection at any step.
    pub fn probe(&self, frontend: SocketAddr) -> Result<Vec<IpAddr>> {
        let _near = TcpStream::connect_timeout(&frontend, PROBE_TIMEOUT);
        self.server.set_nonblocking(true)?;
        let accepted = self.server.incoming().map_while(Result::ok);
        let backends = accepted.map(|far| Ok(far.local_addr()?.ip())).collect();
        self.server.set_nonblocking(false)?;
        backends
    }

    /// Connects, sends a byte each way and closes. Returns the backend that answered.
    pub fn ask(&self, frontend: SocketAddr) -> Result<IpAddr> {
        let [mut near, mut far] = self.connect(frontend)?;
        let mut byte = [0];
        near.write_all(&byte)?;
        far.read_exact(&mut byte)?;
        far.write_all(&byte)?;
        near.read_exact(&mut byte)?;
        drop(near);
        ensure!(
            far.read(&mut byte)? == 0,
            "the client's close did not arrive"
        );
        Ok(far.local_addr()?.ip())
    }
}
