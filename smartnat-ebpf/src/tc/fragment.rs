//! Forwards fragments one by one, without reassembly.
//!
//! Only the first fragment has ports. Its verdict is kept for the rest of its datagram. Fragments
//! that arrive before it are buffered, and reinjected once it has come.

use core::time::Duration;

use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::decision::lookup::Lookup;
use smartnat_common::fragment::{Datagram, DatagramKey, EarlyKey};
use smartnat_common::node::Settings;
use smartnat_common::scratch::Packet;
use smartnat_common::{TCP, clock};

use super::action::DISCARD;
use super::finish;
use crate::header::{TCP_LEN, UDP_LEN};
use crate::kernel::function::{Scalar, global_fn};
use crate::kernel::maps::{self, Maps};
use crate::kernel::skb::Skb;
use crate::verdict::Verdict;

/// How long a datagram's fragments may arrive apart.
const TIMEOUT: u32 = clock::ticks(Duration::from_secs(5));
/// Enough for the largest datagram over a 576-byte link.
const MAX_EARLY: u32 = 128;

global_fn!(
    /// `AGAIN` if the fragment has ports now, and can be classified like any packet.
    #[symbols(sn_frag_identify4, sn_frag_identify6)]
    pub fn identify<A: Address>(skb: Skb, packet: &mut Packet<A>) -> Verdict {
        if maps::local_ifindex(&packet.tuple.dst).is_none() && !Maps.uses(Settings::TRANSIT) {
            return Verdict::PASS;
        }
        if packet.layout.fragment_offset == 0 {
            return Verdict::AGAIN;
        }
        packet.related = true;
        let mut verdict = lookup_datagram(packet);
        if verdict == Verdict::MISS {
            buffer(skb, packet);
            // The first may have come on another CPU meanwhile.
            verdict = lookup_datagram(packet);
        }
        match verdict {
            Verdict::FORWARD => Verdict::AGAIN,
            // Pass it too, since it may be the host's. Without its first fragment it is harmless.
            Verdict::MISS => Verdict::PASS,
            _ => verdict,
        }
    }
);

global_fn!(
    #[symbols(sn_frag_finish4, sn_frag_finish6)]
    pub fn finish<A: Address>(skb: Skb, packet: &mut Packet<A>, verdict: Verdict) -> u32 {
        if packet.layout.fragment_offset == 0 {
            let id = record(packet, verdict);
            // Fragments that came early have reached the host, unless their address is floating.
            let awaits = verdict == Verdict::EDGE && packet.is_floating;
            if (verdict == Verdict::FORWARD || awaits) && flush(skb, packet) {
                return DISCARD;
            }
            packet.layout.fragment_id = id;
        }
        finish::finish(skb, packet, verdict)
    }
);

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

global_fn!(
    /// Keeps the verdict on a first fragment, and returns its datagram's new identification.
    #[symbols(sn_record4, sn_record6)]
    fn record<A: Address>(packet: &mut Packet<A>, verdict: Verdict) -> u32 {
        let key = key(packet);
        // A first fragment can arrive twice, and must get the same identification both times.
        let known =
            maps::datagram(&key).filter(|old| clock::remaining(old.expires, packet.now) >= 0);
        let id = match known {
            Some(old) if old.verdict == verdict.into_u32() => old.id,
            _ if verdict != Verdict::FORWARD => 0,
            _ => maps::fragment_id().map_or(0, |last| last.add(1)),
        };
        let datagram = Datagram {
            verdict: verdict.silent().into_u32(),
            expires: packet.now.wrapping_add(TIMEOUT),
            id,
            src_port: packet.tuple.src_port,
            dst_port: packet.tuple.dst_port,
            object: packet.object,
            protocol: packet.protocol.into(),
        };
        maps::set_datagram(&key, &datagram);
        id
    }
);

global_fn!(
    /// The verdict on the datagram's first fragment, or `MISS`. It copies the ports to `packet`.
    #[symbols(sn_datagram4, sn_datagram6)]
    fn lookup_datagram<A: Address>(packet: &mut Packet<A>) -> Verdict {
        let datagram = match maps::datagram(&key(packet)) {
            Some(datagram) if clock::remaining(datagram.expires, packet.now) >= 0 => datagram,
            _ => return Verdict::MISS,
        };
        packet.object = datagram.object;
        packet.tuple.src_port = datagram.src_port;
        packet.tuple.dst_port = datagram.dst_port;
        packet.protocol = datagram.protocol as u8;
        // An overlapping fragment could overwrite the header that was checked (RFC 1858).
        let header = if datagram.protocol == TCP.into() {
            TCP_LEN
        } else {
            UDP_LEN
        } as u16;
        let verdict = Verdict::from_u32(datagram.verdict);
        let is_admitted = matches!(verdict, Verdict::FORWARD | Verdict::EDGE);
        if is_admitted && packet.layout.fragment_offset < header {
            return Verdict::drop(Reason::Fragment);
        }
        packet.segment.flags = 0;
        packet.layout.fragment_id = datagram.id;
        verdict
    }
);

global_fn!(
    /// Keeps a copy of a fragment that came before its first. The LRU map evicts the oldest.
    /// Returns whether it did. Without a result, LLVM lays out its loop in a way that Linux 6.1
    /// refuses as a "back-edge".
    #[symbols(sn_frag_buffer4, sn_frag_buffer6)]
    fn buffer<A: Address>(skb: Skb, packet: &mut Packet<A>) -> bool {
        let Some(early) = maps::workspace().map(|workspace| &mut workspace.early) else {
            return false;
        };
        let bytes = bytemuck::cast_slice_mut(&mut early.packet);
        if packet.malformed
            || skb
                .load_into(packet.layout.network, bytes, packet.length)
                .is_none()
        {
            return false;
        }
        early.length = packet.length;
        early.expires = packet.now.wrapping_add(TIMEOUT);
        let mut key = early_key(packet, 0);
        for index in 0..MAX_EARLY {
            key.index = index;
            if maps::early(&key).is_none() && maps::add_early(&key, early) {
                return true;
            }
        }
        false
    }
);

global_fn!(
    /// If fragments are buffered for this first one, reinjects it and then them, and returns true.
    /// That overwrites the skb.
    #[symbols(sn_frag_flush4, sn_frag_flush6)]
    fn flush<A: Address>(skb: Skb, packet: &mut Packet<A>) -> bool {
        let waiting = maps::early(&early_key(packet, 0)).is_some();
        if !waiting || skb.reinject().is_none() {
            return false;
        }
        for index in 0..MAX_EARLY {
            if !replay(skb, packet, index) {
                break;
            }
        }
        true
    }
);

global_fn!(
    /// Reinjects one buffered fragment. Returns false after the last.
    #[symbols(sn_replay4, sn_replay6)]
    fn replay<A: Address>(skb: Skb, packet: &mut Packet<A>, index: u32) -> bool {
        let key = early_key(packet, index);
        let Some(early) = maps::early(&key) else {
            return false;
        };
        let (network, length) = (packet.layout.network, early.length);
        let copied = clock::remaining(early.expires, packet.now) >= 0
            && skb.resize(network + length).is_some()
            && skb
                .store_from(network, bytemuck::cast_slice(&early.packet), length)
                .is_some();
        // If the key is still there, the LRU map has not reused the entry during the copy.
        if maps::remove_early(&key) && copied {
            skb.reinject();
        }
        true
    }
);
