//! What ARP and neighbour discovery share: who is answered, and what a rival's claim does.

use bytemuck::cast;
use smartnat_common::address::Address;
use smartnat_common::clock;
use smartnat_common::floating::Floating;

use crate::kernel::skb::Skb;
use crate::kernel::{helpers, maps};

/// In halves, which is how a MAC is aligned in a frame.
pub type Mac = [u16; 3];

pub enum Answer {
    /// The address is not smartnat's on this link.
    LeaveToHost,
    /// Another node answers. With proxy ARP or NDP turned on, the host would too.
    KeepSilent,
    Give(Mac),
}

/// What to tell a neighbour that asks for this address.
#[inline(always)]
pub fn answer<A: Address>(skb: Skb, address: &A, asker: Mac) -> Answer {
    let Some(entry) = entry(skb, address).filter(|entry| entry.has(Floating::SERVED)) else {
        return Answer::LeaveToHost;
    };
    let answers = entry.is_announced() && entry.has(Floating::ON_LINK);
    match own_mac(skb) {
        Some(own) if answers && is_other_host(asker, own) => Answer::Give(own),
        _ => Answer::KeepSilent,
    }
}

/// Records that the host with this MAC claims the address. Without an agent to judge that, this
/// node gives way: its peers have then taken the address over.
#[inline(always)]
pub fn note_claim<A: Address>(skb: Skb, address: &A, mac: Mac) -> Option<()> {
    entry(skb, address)?;
    if !is_other_host(mac, own_mac(skb)?) {
        return None;
    }
    let has_agent = maps::failover()?.has_agent(clock::from_nanos(helpers::nanos()));
    let (flags, rival) = maps::floating_words(address)?;
    rival.set(cast([1, mac[0], mac[1], mac[2]]));
    let old = flags.get();
    if !has_agent && old & Floating::ON_LINK != 0 {
        flags.compare_exchange(old, old & !Floating::ANNOUNCED);
    }
    Some(())
}

/// Returns the action that sends the frame out of the interface that it came in on.
#[inline(always)]
pub fn send(skb: Skb, from: Mac, to: Mac) -> Option<u32> {
    if skb.vlan_present() != 0 {
        skb.pop_vlan()?;
    }
    skb.store(0, &[to, from])?;
    Some(helpers::redirect(skb.ifindex()).cast_unsigned())
}

/// Only the address's own interface counts. So a frame that passes a bridge's port and then the
/// bridge is answered once, and no pod can claim an address from its veth.
#[inline(always)]
pub fn entry<A: Address>(skb: Skb, address: &A) -> Option<&'static Floating> {
    maps::floating(address).filter(|entry| entry.ifindex == skb.ifindex() && address.is_unicast())
}

#[inline(always)]
fn own_mac(skb: Skb) -> Option<Mac> {
    Some(cast(maps::device_of(skb.ifindex())?.mac))
}

/// A bond or a bridge in hairpin mode hands this node its own frames.
#[inline(always)]
fn is_other_host(mac: Mac, own: Mac) -> bool {
    let is_group = mac[0].to_ne_bytes()[0] & 1 != 0;
    !is_group && (mac[0] ^ own[0]) | (mac[1] ^ own[1]) | (mac[2] ^ own[2]) != 0
}
