//! A device on the tailnet of the Headscale double.

use std::net::{IpAddr, SocketAddr};
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::headscale::{Headscale, Owner, State};
use crate::tailscale::{Device, Host, Hostinfo};
use crate::{Client, Cluster, Netns, WireGuard, outside};

const PAUSE: Duration = Duration::from_millis(100);

/// It accepts routes, and follows the policy and the other nodes by itself. Dropping it ends its
/// tunnel, and leaves its node on the server.
pub struct Peer {
    pub netns: Netns,
    /// Its IPv4 and IPv6 address on the tailnet.
    pub addresses: [IpAddr; 2],
    /// Its node's.
    pub id: u64,
    follower: Arc<Follower>,
    running: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

struct Follower {
    server: Arc<Mutex<State>>,
    hostinfo: Hostinfo,
    device: Mutex<Device<WireGuard>>,
}

impl Peer {
    /// In a namespace of its own, which reaches the pods and the other peers.
    pub fn join(cluster: &Cluster, headscale: &Headscale, name: &str, owner: Owner) -> Self {
        let (netns, address) = outside(cluster);
        Self::join_from(&netns, address, headscale, name, owner)
    }

    /// In `netns`, where other nodes reach it at `address`. It needs no route to the server.
    pub fn join_from(
        netns: &Netns,
        address: IpAddr,
        headscale: &Headscale,
        name: &str,
        owner: Owner,
    ) -> Self {
        let tunnel = WireGuard::start(netns, &[]);
        let node = headscale.state().log_in(name, owner, &tunnel.public_key);
        let follower = Arc::new(Follower {
            server: headscale.shared_state(),
            hostinfo: Hostinfo {
                id: node.id,
                endpoint: Some(SocketAddr::new(address, WireGuard::PORT)),
                ..Hostinfo::default()
            },
            device: Mutex::new(Device::new(tunnel, WireGuard::DEVICE, true)),
        });
        follower.sync();
        let (keeper, dropped) = mpsc::channel();
        let following = follower.clone();
        let thread = thread::spawn(move || {
            while dropped.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                following.sync();
            }
        });
        Self {
            netns: netns.clone(),
            addresses: [0, 1].map(|i| node.addresses[i]),
            id: node.id,
            follower,
            running: Some((keeper, thread)),
        }
    }

    /// Returns once it follows what the server has now, so the very next packet that it sends is
    /// judged by the current policy. It does nothing while the server is down.
    pub fn sync(&self) {
        self.follower.sync();
    }

    /// A client at its address of the same family as `server`.
    pub fn toward(&self, server: impl Into<SocketAddr>) -> Client {
        let family = usize::from(server.into().is_ipv6());
        Client::new(&self.netns, self.addresses[family])
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        if let Some((keeper, thread)) = self.running.take() {
            drop(keeper);
            // A test that holds the server's state would keep the thread from ending.
            if self.follower.server.try_lock().is_ok() {
                let _ = thread.join();
            }
        }
    }
}

impl Follower {
    fn sync(&self) {
        let mut device = self.device.lock().expect("the last change succeeded");
        let mut server = self.server.lock().unwrap_or_else(PoisonError::into_inner);
        let netmap = (!server.is_down).then(|| server.poll(&self.hostinfo));
        drop(server);
        if let Some(Ok(netmap)) = netmap {
            device.apply(&netmap);
        }
    }
}

impl Host for WireGuard {
    fn command(&self, program: &str) -> Command {
        self.command_beside(program)
    }
}
