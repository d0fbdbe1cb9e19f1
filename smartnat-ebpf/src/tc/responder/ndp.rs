//! Neighbour solicitations and advertisements (RFC 4861).

use bytemuck::cast;
use smartnat_common::address::{Address, Ip6};
use smartnat_common::checksum;
use smartnat_common::scratch::Packet;

use super::link::{self, Answer, Mac};
use crate::header::{ETHERNET_LEN, ICMP_LEN, IPV6_LEN, icmp_protocol};
use crate::kernel::function::global_fn;
use crate::kernel::maps;
use crate::kernel::skb::Skb;
use crate::parse::{self, joined};
use crate::tc::action::{DISCARD, NEXT};

// A type with code zero.
const SOLICITATION: u16 = u16::from_ne_bytes([135, 0]);
const ADVERTISEMENT: u16 = u16::from_ne_bytes([136, 0]);
const SOLICITED: u16 = 0x4000;
const OVERRIDE: u16 = 0x2000;
const TARGET_MAC_OPTION: u16 = u16::from_ne_bytes([2, 1]);
/// It proves that no router has forwarded the message.
const HOP_LIMIT: u8 = 255;
/// Without options, and with the one of our advertisements.
const SHORTEST: u32 = 24;
const OURS: u16 = 32;
const WORDS: usize = (IPV6_LEN as usize + OURS as usize) / 4;

const ALL_NODES: [u32; 4] = [joined(0xff02, 0), 0, 0, joined(0, 1)];
const ALL_NODES_MAC: Mac = [0x3333, 0, 1_u16.to_be()];

global_fn!(
    #[symbols(sn_ndp4, sn_ndp6)]
    pub fn ndp<A: Address>(skb: Skb, packet: &mut Packet<A>) -> u32 {
        handle(skb, packet).unwrap_or(NEXT)
    }
);

#[inline(always)]
fn handle<A: Address>(skb: Skb, packet: &Packet<A>) -> Option<u32> {
    let at = packet.layout.transport;
    let kind: u16 = skb.load(at)?;
    if !matches!(kind, SOLICITATION | ADVERTISEMENT) || packet.ttl != HOP_LIMIT {
        return None;
    }
    let target: Ip6 = skb.load(at + ICMP_LEN)?;
    link::entry(skb, &target)?;
    check(skb, packet)?;
    let sender = cast(packet.last_hop().mac);
    if kind == ADVERTISEMENT {
        link::note_claim(skb, &target, sender);
        return None;
    }
    match link::answer(skb, &target, sender) {
        Answer::LeaveToHost => None,
        Answer::KeepSilent => Some(DISCARD),
        Answer::Give(own) => Some(advertise(skb, packet, &target, own, sender).unwrap_or(DISCARD)),
    }
}

/// `None` if the message is cut short or damaged.
#[inline(always)]
fn check<A: Address>(skb: Skb, packet: &Packet<A>) -> Option<()> {
    let at = packet.layout.transport;
    let length = (ETHERNET_LEN + packet.length).checked_sub(at)?;
    if packet.malformed || length < SHORTEST || !length.is_multiple_of(8) {
        return None;
    }
    let buffer = maps::workspace()?.words().first_chunk_mut()?;
    let sum = u64::from(skb.sum(at, buffer, length)?)
        + packet.tuple.address_sum()
        + u64::from(joined(icmp_protocol::<A>().into(), length as u16));
    (checksum::finish(sum) == 0).then_some(())
}

/// A host that is checking the address for duplicates has no source yet, and hears all-nodes.
#[inline(always)]
fn advertise<A: Address>(
    skb: Skb,
    packet: &Packet<A>,
    target: &Ip6,
    own: Mac,
    asker: Mac,
) -> Option<u32> {
    let words: &mut [u32; WORDS] = maps::workspace()?.words().first_chunk_mut()?;
    let protocol = icmp_protocol::<A>();
    words[0] = joined(0x6000, 0);
    words[1] = joined(OURS, u16::from_be_bytes([protocol, HOP_LIMIT]));
    for word in 0..Ip6::WORDS {
        words[2 + word] = target.word(word);
        words[6 + word] = packet.tuple.src.word(word);
        words[12 + word] = target.word(word);
    }
    words[10] = cast([ADVERTISEMENT, 0]);
    words[11] = joined(SOLICITED | OVERRIDE, 0);
    words[16] = cast([TARGET_MAC_OPTION, own[0]]);
    words[17] = cast([own[1], own[2]]);
    let mut to = asker;
    if !packet.tuple.src.is_unicast() {
        words[6..10].copy_from_slice(&ALL_NODES);
        words[11] = joined(OVERRIDE, 0);
        to = ALL_NODES_MAC;
    }
    let sum = parse::sum(&words[2..]) + u64::from(joined(protocol.into(), OURS));
    words[10] = cast([ADVERTISEMENT, checksum::finish(sum)]);
    skb.resize(ETHERNET_LEN + 4 * WORDS as u32)?;
    skb.store_summed(ETHERNET_LEN, words)?;
    link::send(skb, own, to)
}
