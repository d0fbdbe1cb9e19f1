//! Forwards fragments one by one, without reassembly.
//!
//! Only the first fragment has ports. Its verdict is kept for the rest of its datagram. Fragments
//! that overtake it are held, and arrive again once it has come.

use core::time::Duration;

use smartnat_common::address::Address;
use smartnat_common::clock;
use smartnat_common::counters::Reason;
use smartnat_common::fragment::{Datagram, DatagramKey};
use smartnat_common::node::Settings;

use super::DISCARD;
use super::workspace::MAX_PACKET;
use crate::flows::policy;
use crate::kernel::function::separate;
use crate::kernel::maps;
use crate::packet::Packet;
use crate::verdict::Verdict;

/// How long a datagram's fragments may lie apart.
const PATIENCE: u32 = clock::ticks(Duration::from_secs(5));
/// Enough for the largest datagram over a 576-byte link.
const MAX_EARLY: u32 = 128;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct EarlyKey {
    datagram: DatagramKey,
    /// A fragment is held only for the interface that it came in on.
    ingress: u32,
    index: u32,
}

#[repr(C)]
pub struct Early {
    expires: u32,
    length: u32,
    /// From the IP header on.
    pub packet: [u32; MAX_PACKET / 4],
}

separate! {
    /// `AGAIN` if the fragment has ports now, and can be judged like any packet.
    [sn_frag_identify4, sn_frag_identify6]
    pub fn identify<A>([skb], packet: &mut Packet<A>) -> Verdict {
        if maps::holder(&packet.tuple.dst).is_none() && !policy::uses(Settings::TRANSIT) {
            return Verdict::PASS;
        }
        if packet.layout.fragment_offset == 0 {
            return Verdict::AGAIN;
        }
        packet.related = true;
        let mut verdict = recall(packet);
        if verdict == Verdict::UNKNOWN {
            hold(skb, packet);
            // The first may have come on another CPU meanwhile.
            verdict = recall(packet);
        }
        match verdict {
            Verdict::FORWARD => Verdict::AGAIN,
            // The host gets it too: it may be the host's, and without its first it is nothing.
            Verdict::UNKNOWN => Verdict::PASS,
            _ => verdict,
        }
    }
}

separate! {
    [sn_frag_finish4, sn_frag_finish6]
    pub fn finish<A>([skb], packet: &mut Packet<A>, verdict: u32) -> u32 {
        if packet.layout.fragment_offset == 0 {
            let id = record(packet, verdict);
            if Verdict::from(verdict) == Verdict::FORWARD && release(skb, packet) != 0 {
                return DISCARD;
            }
            packet.layout.fragment_id = id;
        }
        super::finish(skb, packet, verdict)
    }
}

#[inline(always)]
fn key<A: Address>(packet: &Packet<A>) -> DatagramKey {
    DatagramKey {
        src: packet.tuple.src.widen(),
        dst: packet.tuple.dst.widen(),
        id: packet.layout.fragment_id,
        protocol: if A::V6 { 0 } else { packet.protocol.into() },
    }
}

#[inline(always)]
fn early_key<A: Address>(packet: &Packet<A>, index: u32) -> EarlyKey {
    EarlyKey {
        datagram: key(packet),
        ingress: packet.ingress,
        index,
    }
}

separate! {
    /// Keeps the verdict on a first fragment, and returns its datagram's new identification.
    [sn_record4, sn_record6]
    fn record<A>(packet: &mut Packet<A>, verdict: u32) -> u32 {
        let key = key(packet);
        // A first fragment can arrive twice, and must not part from the others.
        let known = maps::datagram(&key).filter(|old| clock::remaining(old.expires, packet.now) >= 0);
        let id = match known {
            Some(old) if old.verdict == verdict => old.id,
            _ if Verdict::from(verdict) != Verdict::FORWARD => 0,
            _ => maps::fragment_id().map_or(0, |last| last.add(1)),
        };
        let datagram = Datagram {
            verdict: Verdict::from(verdict).silent().into(),
            expires: packet.now.wrapping_add(PATIENCE),
            id,
            src_port: packet.tuple.src_port,
            dst_port: packet.tuple.dst_port,
            object: packet.object,
            protocol: packet.protocol.into(),
        };
        maps::set_datagram(&key, &datagram);
        id
    }
}

separate! {
    /// The verdict on this fragment's first, or `UNKNOWN`. It gives `packet` that one's ports.
    [sn_recall4, sn_recall6]
    fn recall<A>(packet: &mut Packet<A>) -> Verdict {
        let datagram = match maps::datagram(&key(packet)) {
            Some(datagram) if clock::remaining(datagram.expires, packet.now) >= 0 => datagram,
            _ => return Verdict::UNKNOWN,
        };
        packet.object = datagram.object;
        packet.tuple.src_port = datagram.src_port;
        packet.tuple.dst_port = datagram.dst_port;
        packet.protocol = datagram.protocol as u8;
        // It could overwrite the header that was judged (RFC 1858).
        let header = if datagram.protocol == smartnat_common::TCP.into() { 20 } else { 8 };
        if Verdict::from(datagram.verdict) == Verdict::FORWARD && packet.layout.fragment_offset < header {
            return Verdict::drop(Reason::Fragment);
        }
        packet.segment.flags = 0;
        packet.layout.fragment_id = datagram.id;
        datagram.verdict.into()
    }
}

separate! {
    /// Keeps a copy of a fragment that came before its first. The oldest copies make room.
    [sn_hold4, sn_hold6]
    fn hold<A>([skb], packet: &mut Packet<A>) -> u32 {
        let Some(early) = maps::workspace().map(|workspace| &mut workspace.held) else { return 0 };
        let bytes = bytemuck::cast_slice_mut(&mut early.packet);
        if packet.malformed || skb.load_into(packet.layout.network, bytes, packet.length).is_none() {
            return 0;
        }
        early.length = packet.length;
        early.expires = packet.now.wrapping_add(PATIENCE);
        let mut key = early_key(packet, 0);
        for index in 0..MAX_EARLY {
            key.index = index;
            if maps::early(&key).is_none() && maps::add_early(&key, early) {
                return 1;
            }
        }
        0
    }
}

separate! {
    /// If fragments wait for this first one, makes it and them arrive again, at the skb's cost.
    [sn_release4, sn_release6]
    fn release<A>([skb], packet: &mut Packet<A>) -> u32 {
        let waiting = maps::early(&early_key(packet, 0)).is_some();
        if !waiting || skb.arrive_again().is_none() {
            return 0;
        }
        for index in 0..MAX_EARLY {
            if replay(skb, packet, index) == 0 {
                break;
            }
        }
        1
    }
}

separate! {
    /// Returns zero after the last.
    [sn_replay4, sn_replay6]
    fn replay<A>([skb], packet: &mut Packet<A>, index: u32) -> u32 {
        let key = early_key(packet, index);
        let Some(early) = maps::early(&key) else { return 0 };
        let (network, length) = (packet.layout.network, early.length);
        let copied = clock::remaining(early.expires, packet.now) >= 0
            && skb.resize(network + length).is_some()
            && skb.store_from(network, bytemuck::cast_slice(&early.packet), length).is_some();
        // If it is still there, no flood has reused it under the copy.
        if maps::remove_early(&key) && copied {
            skb.arrive_again();
        }
        1
    }
}
