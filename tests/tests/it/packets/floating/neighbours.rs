//! ARP and neighbour discovery, on real links.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use smartnat_common::floating::Floating;
use smartnat_tests::{Addresses, Ip, Lab, Mac, Netns, Tap, V4, eventually, eventually_eq};

use super::{LONG, Node, OWNER, STANDBY, link_bits};

const BROADCAST: Mac = [0xff; 6];
const RIVAL: Mac = [2, 0, 0, 0, 0, 0x66];
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
const REQUEST: u8 = 1;
const REPLY: u8 = 2;
const SILENCE: [Vec<u8>; 0] = [];

pub fn only_the_owner_answers(node: &mut Node, family: Addresses) {
    let (lab, public) = (&node.rig.lab, family.public);
    let link = Link::new(&lab.client, &lab.node, Lab::OUTSIDE, V4.node);
    let inside = Link::new(&lab.pods[0], &lab.node, Lab::INSIDE[0], V4.gateways[0]);
    let (own, asker) = (link.node, link.tap.own());
    let unspecified = match public {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let to_all = question(asker, family.router, public, None);
    let to_node = question(asker, family.router, public, Some(own));
    let probe = question(asker, unspecified, public, None);

    // The host would answer for all of them, if it saw the questions.
    let proxy = |value| {
        lab.node.sysctl("net.ipv4.conf.ext0.proxy_arp_pvlan", value);
        lab.node.sysctl("net.ipv6.conf.ext0.proxy_ndp", value);
    };
    proxy("1");
    lab.node.sysctl("net.ipv4.neigh.ext0.proxy_delay", "0");
    lab.node.sysctl("net.ipv6.neigh.ext0.proxy_delay", "0");
    lab.node
        .ip(&format!("neighbour add proxy {public} dev ext0"));
    node.set_public(family, Floating::ON_LINK);
    assert_eq!(link.ask(&to_all, public).len(), 1, "the host's answer");
    node.set_public(family, OWNER);
    for (frame, from) in [
        (&to_all, family.router),
        (&to_node, family.router),
        (&probe, unspecified),
    ] {
        assert_eq!(link.ask(frame, public), [answer(own, public, asker, from)]);
    }
    for flags in [STANDBY, OWNER & !Floating::ON_LINK] {
        node.set_public(family, flags);
        for frame in [&to_all, &to_node, &probe] {
            assert_eq!(link.ask(frame, public), SILENCE, "with the flags {flags}");
        }
    }
    proxy("0");

    node.set_public(family, OWNER);
    let mut tagged = to_all.clone();
    tagged.splice(12..12, [0x81, 0, 0xa0, 0]);
    let expected = answer(own, public, asker, family.router);
    assert_eq!(link.ask(&tagged, public), [expected]);
    tagged[15] = 7;
    let mut ignored = vec![tagged, question(own, unspecified, public, None)];
    ignored.extend(
        (15..to_all.len())
            .step_by(5)
            .map(|it| to_all[..it].to_vec()),
    );
    // For ARP, the protocol and the operation. For IPv6, the hop limit and the checksum.
    for at in if public.is_ipv4() { [17, 20] } else { [21, 56] } {
        let mut damaged = to_all.clone();
        damaged[at] ^= 1;
        ignored.push(damaged);
    }
    for frame in ignored {
        assert_eq!(link.ask(&frame, public), SILENCE, "{frame:02x?}");
    }
    let elsewhere = question(inside.tap.own(), family.pods[0], public, None);
    assert_eq!(inside.ask(&elsewhere, public), SILENCE);
}

pub fn a_rival_is_noted_and_wins_without_an_agent(node: &mut Node, family: Addresses) {
    let (lab, public) = (&node.rig.lab, family.public);
    let link = Link::new(&lab.client, &lab.node, Lab::OUTSIDE, V4.node);
    let inside = Link::new(&lab.pods[0], &lab.node, Lab::INSIDE[0], V4.gateways[0]);
    for (by, mac, agent, expected) in [
        (&link, link.node, 0, (None, OWNER)),
        (&inside, RIVAL, 0, (None, OWNER)),
        (&link, RIVAL, LONG, (Some(RIVAL), OWNER)),
        (&link, RIVAL, 0, (Some(RIVAL), STANDBY)),
    ] {
        node.set_public(family, OWNER);
        node.set_deadlines(agent, 0);
        assert_eq!(by.ask(&claim(mac, public), public), SILENCE);
        let entry = node.maps.get(public).unwrap().unwrap();
        assert_eq!((rival_of(&entry), entry.flags), expected);
    }

    // The host's own neighbour entry follows the claim.
    let entry = format!("{public} dev {}", Lab::OUTSIDE);
    (lab.node).ip(&format!(
        "neighbour replace {entry} lladdr 02:00:00:00:00:01 nud stale"
    ));
    link.ask(&claim(RIVAL, public), public);
    let shown = lab.node.ip(&format!("neighbour show {entry}"));
    assert!(shown.contains("02:00:00:00:00:66"), "{shown}");
}

pub fn a_linux_neighbour_is_probed_and_told(node: &mut Node, family: Addresses) {
    let (lab, public) = (&node.rig.lab, family.public);
    let link = Link::new(&lab.client, &lab.node, Lab::OUTSIDE, V4.node);
    let ifindex = lab.node.ifindex(Lab::OUTSIDE);
    let address = format!("{public}/{} dev eth0", link_bits(family));
    node.set_public(family, Floating::ON_LINK);
    // It stays tentative, and a probe that looked like a duplicate's would make it fail.
    if public.is_ipv6() {
        lab.client.sysctl("net.ipv6.conf.eth0.accept_dad", "1");
        lab.client
            .sysctl("net.ipv6.conf.eth0.dad_transmits", "1000");
        lab.client.run(&format!("ip address add {address}"));
    }
    node.maps.probe(public, ifindex).unwrap();
    assert_eq!(link.heard_so_far(public).len(), 1);
    assert_eq!(rival_of(&node.maps.get(public).unwrap().unwrap()), None);
    if public.is_ipv6() {
        let shown = lab.client.ip("address show tentative");
        assert!(
            shown.contains("tentative") && !shown.contains("dadfailed"),
            "{shown}"
        );
        lab.client.ip(&format!("address del {address}"));
    }

    lab.client.add_address(Lab::PEER, public, link_bits(family));
    eventually_eq("the rival", Some(link.tap.own()), || {
        node.maps.probe(public, ifindex).unwrap();
        rival_of(&node.maps.get(public).unwrap().unwrap())
    });
    lab.client.ip(&format!("address del {address}"));

    let entry = format!("{public} dev eth0");
    (lab.client).ip(&format!(
        "neighbour replace {entry} lladdr 02:00:00:00:00:66 nud reachable"
    ));
    link.heard_so_far(public);
    node.maps.announce(public, ifindex).unwrap();
    assert_eq!(link.heard_so_far(public), [claim(link.node, public)]);
    let shown = lab.client.ip(&format!("neighbour show {entry}"));
    let own = link.node.map(|byte| format!("{byte:02x}")).join(":");
    assert!(shown.contains(&own), "{shown}");
    assert!(node.maps.announce(public, 9999).is_err());
}

/// The far end of one of the node's links.
struct Link {
    tap: Tap,
    node: Mac,
    /// An address that the node's own kernel answers for.
    held: IpAddr,
}

impl Link {
    fn new(far: &Netns, node: &Netns, device: &str, held: IpAddr) -> Self {
        Self {
            tap: Tap::listening(far, Lab::PEER),
            node: node.mac(device),
            held,
        }
    }

    fn ask(&self, frame: &[u8], about: IpAddr) -> Vec<Vec<u8>> {
        self.tap.send_frame(frame);
        self.heard_so_far(about)
    }

    /// The frames that name this address, up to the answer to a question that is sent now.
    fn heard_so_far(&self, about: IpAddr) -> Vec<Vec<u8>> {
        let (asker, nobody) = (self.tap.own(), Ipv4Addr::UNSPECIFIED.into());
        (self.tap).send_frame(&question(asker, nobody, self.held, None));
        let last = answer(self.node, self.held, asker, nobody);
        let mut heard = Vec::new();
        eventually("the kernel answers", || {
            heard.extend(self.tap.received_within(Duration::ZERO));
            heard.contains(&last).then_some(()).ok_or(heard.len())
        });
        let address = octets(about);
        heard.retain(|frame| frame.windows(address.len()).any(|it| it == address));
        heard
    }
}

fn rival_of(entry: &Floating) -> Option<Mac> {
    (entry.has_rival == 1).then_some(entry.rival)
}

/// To the whole link, or `to` one MAC.
fn question(mac: Mac, from: IpAddr, target: IpAddr, to: Option<Mac>) -> Vec<u8> {
    let IpAddr::V6(v6) = target else {
        return arp(
            to.unwrap_or(BROADCAST),
            REQUEST,
            (mac, from),
            ([0; 6], target),
        );
    };
    let group = Ipv6Addr::from_bits(0xff02 << 112 | 0x1_ff00_0000 | v6.to_bits() & 0xff_ffff);
    let (destination, to) = to.map_or((group, multicast(group)), |to| (v6, to));
    let mut body = octets(target);
    if !from.is_unspecified() {
        body.extend([&[1, 1][..], &mac].concat());
    }
    Ip::icmp(from, destination.into(), 255, [135, 0], 0, &body).frame(to, mac)
}

fn answer(mac: Mac, target: IpAddr, asker: Mac, from: IpAddr) -> Vec<u8> {
    match target {
        IpAddr::V4(_) => arp(asker, REPLY, (mac, target), (asker, from)),
        IpAddr::V6(_) if from.is_unspecified() => claim(mac, target),
        IpAddr::V6(_) => advertisement(mac, target, from, 0x6000_0000).frame(asker, mac),
    }
}

fn claim(mac: Mac, address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(_) => arp(BROADCAST, REQUEST, (mac, address), ([0; 6], address)),
        IpAddr::V6(_) => advertisement(mac, address, ALL_NODES.into(), 0x2000_0000)
            .frame(multicast(ALL_NODES), mac),
    }
}

fn advertisement(mac: Mac, target: IpAddr, to: IpAddr, flags: u32) -> Ip {
    let body = [&octets(target)[..], &[2, 1], &mac].concat();
    Ip::icmp(target, to, 255, [136, 0], flags, &body)
}

fn arp(to: Mac, operation: u8, sender: (Mac, IpAddr), target: (Mac, IpAddr)) -> Vec<u8> {
    let mut frame = [&to[..], &sender.0, &[8, 6, 0, 1, 8, 0, 6, 4, 0, operation]].concat();
    for (mac, address) in [sender, target] {
        frame.extend(mac);
        frame.extend(octets(address));
    }
    frame
}

fn multicast(group: Ipv6Addr) -> Mac {
    let [.., a, b, c, d] = group.octets();
    [0x33, 0x33, a, b, c, d]
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}
