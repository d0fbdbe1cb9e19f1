//! A sender that is not allowed in, and the counter in a pod that would show it if it got there.

use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, SocketAddr};

use socket2::{Domain, Socket, Type};

use super::{Shared, Traffic};
use crate::{FAMILIES, Lab, Netns, Protocol, eventually_eq};

/// Source NAT hides the sender from a pod, so its packets start with a TTL that no other packet has.
const MARK: u32 = 200;

/// Counts the marked packets that arrive in a pod.
pub struct Tripwire(Netns);

impl Tripwire {
    pub fn set(pod: &Netns) -> Self {
        let marked = format!("{}-{MARK}", MARK - 9);
        pod.nft(&format!(
            "table inet tripwire {{
                chain arrivals {{
                    type filter hook prerouting priority -500
                    ip ttl {marked} counter
                    ip6 hoplimit {marked} counter
                }}
            }}"
        ));
        Self(pod.clone())
    }

    pub fn count(&self) -> u64 {
        let rules = self.0.run("nft list table inet tripwire");
        let counts = rules.split("counter packets ").skip(1);
        counts
            .map(|rest| rest.split(' ').next().unwrap().parse::<u64>().unwrap())
            .sum()
    }
}

/// Shows that the tripwires count marked packets, from a source that is allowed, and resets them.
pub fn positive_control(lab: &Lab, tripwires: &[Tripwire]) {
    let _sockets = FAMILIES.map(|family| {
        let server = (family.public, Traffic::SHORT_PORT).into();
        lab.client
            .enter(|| probe(Protocol::Udp, family.allowed, server))
            .unwrap()
    });
    eventually_eq("the count of marked packets", 2, || {
        tripwires.iter().map(Tripwire::count).sum::<u64>()
    });
    for Tripwire(pod) in tripwires {
        pod.run("nft delete table inet tripwire");
        Tripwire::set(pod);
    }
}

/// Runs on a thread in the client's namespace.
pub fn run(shared: &Shared) {
    let mut probes: Vec<Socket> = Vec::new();
    for port in [Traffic::STREAM_PORT, Traffic::SHORT_PORT]
        .into_iter()
        .cycle()
    {
        if !shared.pace(5) {
            return;
        }
        for mut socket in probes.drain(..) {
            let answer = socket.read(&mut [0; 16]);
            let is_silence = match answer.as_ref().map_err(io::Error::kind) {
                Err(ErrorKind::WouldBlock) => true,
                // The router says so while no node has the address.
                Err(ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable) => {
                    shared.expects_failover
                }
                _ => false,
            };
            if !is_silence {
                return shared.fault(format!("a denied source got an answer: {answer:?}"));
            }
        }
        for family in FAMILIES {
            for protocol in Protocol::ALL {
                let socket = probe(protocol, family.denied, (family.public, port).into());
                probes.push(socket.expect("send from the denied address"));
            }
        }
        shared.tally().denied_packets += probes.len() as u64;
    }
}

/// Sends one marked SYN or datagram, and does not wait.
fn probe(protocol: Protocol, source: IpAddr, server: SocketAddr) -> io::Result<Socket> {
    let kind = match protocol {
        Protocol::Tcp => Type::STREAM,
        Protocol::Udp => Type::DGRAM,
    };
    let socket = Socket::new(Domain::for_address(server), kind, None)?;
    socket.set_nonblocking(true)?;
    match source {
        IpAddr::V4(_) => socket.set_ttl_v4(MARK)?,
        IpAddr::V6(_) => socket.set_unicast_hops_v6(MARK)?,
    }
    socket.bind(&SocketAddr::new(source, 0).into())?;
    match socket.connect(&server.into()) {
        Err(error) if error.raw_os_error() == Some(nix::libc::EINPROGRESS) => {}
        connected => drop(connected.and_then(|()| socket.send(b"let me in"))?),
    }
    Ok(socket)
}
