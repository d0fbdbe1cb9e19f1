//! The fast path: whole, plain TCP and UDP packets on Ethernet.
//!
//! Whatever it cannot finish goes on to TC unchanged. TC decides again and finds the same flow.

use aya_ebpf::bindings::xdp_action::{XDP_DROP, XDP_PASS, XDP_TX};
use smartnat_common::address::{Address, Ip4, Ip6};
use smartnat_common::node::Device;
use smartnat_common::scratch::Packet;
use smartnat_common::{TCP, UDP, checksum};

use crate::flows::{self, established, unmapped};
use crate::header::{self, DONT_FRAGMENT, ETHER_IPV4, ETHER_IPV6, ETHER_TYPE_AT, ETHERNET_LEN};
use crate::kernel::frame::Frame;
use crate::kernel::wire::Wire;
use crate::kernel::{helpers, maps};
use crate::verdict::{self, Verdict};
use crate::{packet, parse, return_path, route, trace};

#[inline(always)]
pub fn run(frame: &Frame) -> u32 {
    let action = match frame.half(ETHER_TYPE_AT) {
        Some(ETHER_IPV4) => forward::<Ip4>(frame),
        Some(ETHER_IPV6) => forward::<Ip6>(frame),
        _ => None,
    };
    action.unwrap_or(XDP_PASS)
}

#[inline(always)]
fn forward<A: Address>(frame: &Frame) -> Option<u32> {
    let header = header::ip_len::<A>();
    let ip = parse::ip::<A>(frame, ETHERNET_LEN)?;
    let plain = ip.header == header && ip.fragment & !DONT_FRAGMENT == 0;
    let sound = ip.is_intact() && ip.length + ETHERNET_LEN <= frame.len();
    if !(plain && sound && matches!(ip.next, TCP | UDP) && ip.ttl > 1) {
        return None;
    }
    let packet = maps::packet::<A>()?;
    let settings = maps::settings()?;
    ip.record(packet);
    let room = ip.length.checked_sub(header)?;
    parse::transport(frame, packet, ETHERNET_LEN + header, room, true)?;
    packet::begin(packet, settings, frame.ifindex(), frame.words(0)?);

    let mut verdict = established::follow(packet, settings);
    if verdict != Verdict::FORWARD {
        // A frame for another MAC may be for a macvlan device, or for nobody. TC can tell.
        if !route::is_addressed_to(packet.ingress, packet.macs) {
            return None;
        }
        verdict = flows::decide(packet, verdict);
        trace::decided(frame.capture(), packet);
        if verdict == Verdict::FORWARD && packet.needs_route {
            verdict = route::resolve(frame.context(), packet, true);
        }
        if verdict == Verdict::PASS && !return_path::has_tunnel_port(packet) {
            verdict = unmapped::judge(packet);
        }
        if verdict.is_drop() && !verdict.is_reject() {
            verdict::count_drop(frame.capture(), packet, verdict);
            return Some(XDP_DROP);
        }
        if verdict != Verdict::FORWARD || packet.via_kernel {
            return None;
        }
    }

    let device = maps::device(packet.hop.device)?;
    if device.flags & Device::XDP == 0 || packet.length > packet.mtu.into() {
        return None;
    }
    rewrite(frame, packet, device)?;
    verdict::count_forward(packet, packet.length, true);
    if device.ifindex == packet.ingress {
        return Some(XDP_TX);
    }
    Some(helpers::redirect(device.ifindex) as u32)
}

/// Writes the last field first, so that a failed bounds check leaves the packet unchanged.
#[inline(always)]
fn rewrite<A: Address>(frame: &Frame, packet: &Packet<A>, device: &Device) -> Option<()> {
    let (from, to) = (&packet.tuple, &packet.to);
    let transport = ETHERNET_LEN + header::ip_len::<A>();
    let addresses = checksum::change(from.address_sum(), to.address_sum());
    let all = addresses + checksum::change(from.wire_ports().into(), to.wire_ports().into());
    if packet.protocol == TCP {
        frame.update_half(transport + header::checksum_at(TCP), |sum| {
            checksum::update(sum, all)
        })?;
    } else {
        let at = transport + header::checksum_at(UDP);
        frame.update_half(at, |sum| checksum::update_udp(sum, all))?;
    }
    frame.store(transport, [to.wire_ports()])?;

    let at = ETHERNET_LEN + header::addresses_at::<A>();
    let ttl_at = ETHERNET_LEN + header::ttl_word_at::<A>();
    let [hops] = frame.words(ttl_at)?;
    if A::V6 {
        frame.store(
            at + size_of::<A>() as u32,
            core::array::from_fn::<_, 4, _>(|i| to.dst.word(i)),
        )?;
        frame.store(at, core::array::from_fn::<_, 4, _>(|i| to.src.word(i)))?;
        frame.store(ttl_at, [parse::decrement_hop_limit(hops)])?;
    } else {
        let hops = parse::decrement_ttl(hops, addresses);
        frame.store(ttl_at, [hops, to.src.word(0), to.dst.word(0)])?;
    }
    frame.store(0, parse::macs(packet.hop.mac, device.mac))
}
