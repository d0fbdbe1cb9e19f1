//! The matches of iptables that `iptables-nft` leaves as they are. Each has a C struct as its data.

use smartnat_common::lifecycle::SYN;
use smartnat_core::plan::Protocol;

use super::syn::Syn;

/// The bit of the conntrack state "new", in iptables and in nftables.
pub const CT_NEW: u16 = 1 << 3;
const LOCAL_ADDRESS: u16 = 1 << libc::RTN_LOCAL;
const MAX_PORTS: usize = 15;

/// Whether the packet matches. `None` if that cannot be told.
pub fn matches(name: &str, revision: u32, info: &[u8], syn: &Syn) -> Option<bool> {
    let (port, is_udp) = (syn.destination.port(), syn.protocol == Protocol::Udp);
    let byte = |at: usize| info.get(at).copied();
    let half = |at: usize| Some(u16::from_ne_bytes([byte(at)?, byte(at + 1)?]));
    match (name, revision) {
        ("comment" | "limit", _) => Some(true),
        ("udp", 0) if is_udp => {
            let (sources, ports) = (half(0)?..=half(2)?, half(4)?..=half(6)?);
            let holds = ports.contains(&port) != (byte(8)? & 2 != 0);
            (!holds || sources == (0..=u16::MAX)).then_some(holds)
        }
        ("tcp", _) if is_udp => Some(false),
        ("udp" | "icmp" | "icmp6", _) => Some(false),
        ("tcp", 0) => {
            let (sources, ports) = (half(0)?..=half(2)?, half(4)?..=half(6)?);
            let (option, mask, flags, inverted) = (byte(8)?, byte(9)?, byte(10)?, byte(11)?);
            let holds = ports.contains(&port) != (inverted & 2 != 0)
                && (SYN & mask == flags) != (inverted & 4 != 0);
            (!holds || sources == (0..=u16::MAX) && option == 0).then_some(holds)
        }
        // Only a list of destination ports. A flag after the list marks the start of a range.
        ("multiport", 1) if byte(0)? == 1 => {
            let (flags_at, mut holds) = (2 + 2 * MAX_PORTS, false);
            for index in 0..MAX_PORTS.min(byte(1)?.into()) {
                let last = index + usize::from(byte(flags_at + index)? != 0);
                holds |= (half(2 + 2 * index)?..=half(2 + 2 * last)?).contains(&port);
            }
            Some(holds != (byte(flags_at + MAX_PORTS)? != 0))
        }
        ("state", 0) => Some(half(0)? & CT_NEW != 0),
        // Only a match on nothing but the state.
        ("conntrack", 2 | 3) if half(146)? & 1 != 0 => {
            let holds = (half(150)? & CT_NEW != 0) != (half(148)? & 1 != 0);
            (!holds || half(146)? & 0x1fff == 1).then_some(holds)
        }
        // Only the type of the destination.
        ("addrtype", 1) if half(0)? == 0 => {
            Some((half(2)? & LOCAL_ADDRESS != 0) != (byte(4)? & 2 != 0))
        }
        _ => None,
    }
}
