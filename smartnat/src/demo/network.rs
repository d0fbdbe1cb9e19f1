//! The demos' namespaces. They have no name and no route out.

use std::fs::{self, File};
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::thread;

use anyhow::{Context, Result};
use nix::net::if_::if_nametoindex;
use nix::sched::{CloneFlags, setns, unshare};
use rtnetlink::packet_route::IpProtocol;
use rtnetlink::packet_route::rule::{RuleAction, RuleAttribute, RulePortRange};
use rtnetlink::{Handle, LinkBridge, LinkUnspec, LinkVeth, RouteMessageBuilder};
use smartnat_dataplane::Mode;

use super::sys;

pub const ALLOWED: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 7);
pub const DENIED: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 66);
pub const PUBLIC: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 10);
pub const POD: Ipv4Addr = Ipv4Addr::new(10, 244, 1, 5);
const ROUTER: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 254);
const POD_GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 244, 1, 1);

/// The failover demo's nodes. Each has the same last byte in the client's subnet and in the pod's.
pub const NODES: [(&str, u8); 2] = [("nat-1", 1), ("nat-2", 2)];

pub const HTTPS_PORT: u16 = 443;

const SWITCH: &str = "switch";
const PEER: &str = "peer";
const PREFIX: u8 = 24;

pub struct Namespace(File);

/// The node's namespace is that of the thread that builds this.
pub struct Network {
    pub client: Namespace,
    pub pod: Namespace,
}

/// Two nodes, each with a port on the client's switch and on the pod's.
pub struct Pair {
    pub client: Namespace,
    pub pod: Namespace,
    pub nodes: [Namespace; 2],
}

/// A gateway and a private network, with the client's namespace as the router between them.
pub struct Outbound {
    pub client: Namespace,
    pub gateway: Namespace,
    pub home: Namespace,
}

impl Namespace {
    fn new() -> Result<Self> {
        on_a_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)?;
            File::open("/proc/thread-self/ns/net").map(Self)
        })
        .context("cannot make a network namespace; the demo needs the capability SYS_ADMIN")
    }

    /// Moves this thread into it.
    pub fn join(&self) -> io::Result<()> {
        Ok(setns(&self.0, CloneFlags::CLONE_NEWNET)?)
    }

    fn netlink(&self, work: impl AsyncFnOnce(&Handle) -> Result<()> + Send) -> io::Result<()> {
        self.enter(|| with_netlink(work).map_err(io::Error::other))
    }

    /// Sockets that `work` opens stay in the namespace.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        on_a_thread(|| {
            self.join()?;
            work()
        })
    }
}

impl Network {
    pub fn build(mode: Mode) -> Result<Self> {
        let (client, pod) = (Namespace::new()?, Namespace::new()?);
        unshare(CloneFlags::CLONE_NEWNET)?;
        forward()?;
        with_netlink(async |netlink| {
            configure(netlink, "lo", &[]).await?;
            for (name, far, address) in [("public", &client, PUBLIC), ("pods", &pod, POD_GATEWAY)] {
                plug(netlink, name, address, (far, PEER)).await?;
            }
            add_default_route(netlink, ROUTER).await
        })
        .context("cannot set up the node's links")?;

        for (far, addresses) in [(&client, &[ROUTER, ALLOWED, DENIED][..]), (&pod, &[POD])] {
            far.netlink(async |netlink| {
                face(mode, PEER)?;
                configure(netlink, PEER, addresses).await
            })
            .context("cannot set up the client and the pod")?;
        }
        Ok(Self { client, pod })
    }
}

impl Pair {
    pub fn build(mode: Mode) -> Result<Self> {
        let (client, pod) = (Namespace::new()?, Namespace::new()?);
        let nodes = [Namespace::new()?, Namespace::new()?];
        for (node, (port, host)) in nodes.iter().zip(NODES) {
            node.netlink(async |netlink| {
                forward()?;
                configure(netlink, "lo", &[]).await?;
                for (name, far, subnet) in [("public", &client, PUBLIC), ("pods", &pod, POD)] {
                    plug(netlink, name, beside(subnet, host), (far, port)).await?;
                }
                add_default_route(netlink, ROUTER).await
            })
            .context("cannot set up the nodes' links")?;
        }
        for (far, addresses) in [(&client, &[ROUTER, ALLOWED][..]), (&pod, &[POD])] {
            far.netlink(async |netlink| {
                let links = || netlink.link();
                links()
                    .add(LinkBridge::new(SWITCH).build())
                    .execute()
                    .await?;
                for (port, _) in NODES {
                    face(mode, port)?;
                    let port = LinkUnspec::new_with_name(port).controller(if_nametoindex(SWITCH)?);
                    links().set(port.up().build()).execute().await?;
                }
                configure(netlink, SWITCH, addresses).await
            })
            .context("cannot set up the switches; the kernel needs the module `bridge`")?;
        }
        Ok(Self { client, pod, nodes })
    }

    /// Pulls both cables of the node of this name.
    pub fn cut(&self, node: &str) -> io::Result<()> {
        [&self.client, &self.pod].into_iter().try_for_each(|far| {
            far.netlink(async |netlink| {
                let port = LinkUnspec::new_with_name(node).down().build();
                Ok(netlink.link().set(port).execute().await?)
            })
        })
    }
}

impl Outbound {
    pub fn build(mode: Mode) -> Result<Self> {
        let (client, gateway, home) = (Namespace::new()?, Namespace::new()?, Namespace::new()?);
        gateway
            .netlink(async |netlink| {
                forward()?;
                configure(netlink, "lo", &[]).await?;
                plug(netlink, "public", PUBLIC, (&client, PEER)).await?;
                add_default_route(netlink, ROUTER).await
            })
            .context("cannot set up the gateway's link")?;
        home.netlink(async |netlink| {
            configure(netlink, "lo", &[]).await?;
            plug(netlink, "uplink", POD, (&client, "home")).await?;
            add_default_route(netlink, POD_GATEWAY).await
        })
        .context("cannot set up the private network")?;
        client
            .netlink(async |netlink| {
                forward()?;
                face(mode, PEER)?;
                configure(netlink, PEER, &[ROUTER, ALLOWED, DENIED]).await?;
                configure(netlink, "home", &[POD_GATEWAY]).await?;
                shield("home", netlink).await
            })
            .context("cannot set up the router; the kernel needs policy routing")?;
        Ok(Self {
            client,
            gateway,
            home,
        })
    }
}

/// The address with this last byte in the subnet of another.
pub fn beside(other: Ipv4Addr, host: u8) -> Ipv4Addr {
    let [a, b, c, _] = other.octets();
    Ipv4Addr::new(a, b, c, host)
}

fn forward() -> Result<()> {
    fs::write("/proc/sys/net/ipv4/ip_forward", "1")
        .context("cannot turn forwarding on in the node's namespace")
}

/// Lets nothing reach the private network but what the gateway's HTTPS port answers.
async fn shield(device: &str, netlink: &Handle) -> Result<()> {
    // The reverse-path check would meet the rules too, and drop what the network sends.
    for name in ["all", device] {
        fs::write(format!("/proc/sys/net/ipv4/conf/{name}/rp_filter"), "0")?;
    }
    let inbound = |priority, action| {
        let rule = netlink.rule().add().v4().destination_prefix(POD, 32);
        rule.priority(priority).action(action)
    };
    let mut answers = inbound(1, RuleAction::ToTable)
        .source_prefix(PUBLIC, 32)
        .table_id(libc::RT_TABLE_MAIN.into());
    answers.message_mut().attributes.extend([
        RuleAttribute::IpProtocol(IpProtocol::Tcp),
        RuleAttribute::SourcePortRange(RulePortRange {
            start: HTTPS_PORT,
            end: HTTPS_PORT,
        }),
    ]);
    answers.execute().await?;
    Ok(inbound(2, RuleAction::Prohibit).execute().await?)
}

/// Prepares the far end of a node's link.
fn face(mode: Mode, device: &str) -> io::Result<()> {
    if mode == Mode::Xdp {
        // A veth accepts XDP redirects only with GRO on. And XDP cannot complete a checksum that
        // the sender has offloaded.
        sys::set_offload(device, sys::SET_GRO, true)?;
        sys::set_offload(device, sys::SET_TX_CHECKSUM, false)?;
    }
    Ok(())
}

async fn plug(
    netlink: &Handle,
    device: &str,
    address: Ipv4Addr,
    (far, far_end): (&Namespace, &str),
) -> Result<()> {
    let pair = LinkVeth::new(device, far_end).build();
    netlink.link().add(pair).execute().await?;
    let away = LinkUnspec::new_with_name(far_end).setns_by_fd(far.0.as_raw_fd());
    netlink.link().set(away.build()).execute().await?;
    configure(netlink, device, &[address]).await
}

async fn add_default_route(netlink: &Handle, router: Ipv4Addr) -> Result<()> {
    let default = RouteMessageBuilder::<Ipv4Addr>::new().gateway(router);
    Ok(netlink.route().add(default.build()).execute().await?)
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
