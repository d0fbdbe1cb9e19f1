//! The demo's three namespaces. They have no name and no route out.

use std::fs::{self, File};
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::thread;

use anyhow::{Context, Result};
use nix::net::if_::if_nametoindex;
use nix::sched::{CloneFlags, setns, unshare};
use rtnetlink::{Handle, LinkUnspec, LinkVeth, RouteMessageBuilder};
use smartnat_dataplane::Mode;

use super::sys;

pub const ALLOWED: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 7);
pub const DENIED: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 66);
pub const PUBLIC: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 10);
pub const POD: Ipv4Addr = Ipv4Addr::new(10, 244, 1, 5);
const ROUTER: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 254);
const POD_GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 244, 1, 1);

const PEER: &str = "peer";
const PREFIX: u8 = 24;

pub struct Namespace(File);

/// The node's namespace is that of the thread that builds this.
pub struct Network {
    pub client: Namespace,
    pub pod: Namespace,
}

impl Namespace {
    fn new() -> Result<Self> {
        on_a_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)?;
            File::open("/proc/thread-self/ns/net").map(Self)
        })
        .context("cannot make a network namespace; the demo needs the capability SYS_ADMIN")
    }

    /// Sockets that `work` opens stay in the namespace.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        on_a_thread(|| {
            setns(&self.0, CloneFlags::CLONE_NEWNET)?;
            work()
        })
    }
}

impl Network {
    pub fn build(mode: Mode) -> Result<Self> {
        let (client, pod) = (Namespace::new()?, Namespace::new()?);
        unshare(CloneFlags::CLONE_NEWNET)?;
        fs::write("/proc/sys/net/ipv4/ip_forward", "1")
            .context("cannot turn forwarding on in the node's namespace")?;
        with_netlink(async |netlink| {
            configure(netlink, "lo", &[]).await?;
            for (name, far, address) in [("public", &client, PUBLIC), ("pods", &pod, POD_GATEWAY)] {
                netlink
                    .link()
                    .add(LinkVeth::new(name, PEER).build())
                    .execute()
                    .await?;
                let away = LinkUnspec::new_with_name(PEER).setns_by_fd(far.0.as_raw_fd());
                netlink.link().set(away.build()).execute().await?;
                configure(netlink, name, &[address]).await?;
            }
            let default = RouteMessageBuilder::<Ipv4Addr>::new().gateway(ROUTER);
            Ok(netlink.route().add(default.build()).execute().await?)
        })
        .context("cannot set up the node's links")?;

        for (far, addresses) in [(&client, &[ROUTER, ALLOWED, DENIED][..]), (&pod, &[POD])] {
            far.enter(|| {
                if mode == Mode::Xdp {
                    // A veth accepts XDP redirects only with GRO on. And XDP cannot complete a
                    // checksum that the sender has offloaded.
                    sys::set_offload(PEER, sys::SET_GRO, true)?;
                    sys::set_offload(PEER, sys::SET_TX_CHECKSUM, false)?;
                }
                with_netlink(async |netlink| configure(netlink, PEER, addresses).await)
                    .map_err(io::Error::other)
            })
            .context("cannot set up the client and the pod")?;
        }
        Ok(Self { client, pod })
    }
}

async fn configure(netlink: &Handle, device: &str, addresses: &[Ipv4Addr]) -> Result<()> {
    let index = if_nametoindex(device)?;
    for &address in addresses {
        netlink
            .address()
            .add(index, address.into(), PREFIX)
            .execute()
            .await?;
    }
    Ok(netlink
        .link()
        .set(LinkUnspec::new_with_index(index).up().build())
        .execute()
        .await?)
}

fn with_netlink(work: impl AsyncFnOnce(&Handle) -> Result<()>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    runtime.block_on(async {
        let (connection, netlink, _) = rtnetlink::new_connection()?;
        tokio::spawn(connection);
        work(&netlink).await
    })
}

fn on_a_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
