//! Finds this node's address of each family on a session's interface.

use std::fs;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use nix::ifaddrs::getifaddrs;
use nix::sys::socket::SockaddrStorage;

use super::message::Family;
use super::rib::NextHops;

/// `IFA_F_TEMPORARY`, `IFA_F_DADFAILED`, `IFA_F_DEPRECATED` and `IFA_F_TENTATIVE`.
const UNSTABLE: u32 = 0x01 | 0x08 | 0x20 | 0x40;

struct Assigned {
    interface: String,
    address: IpAddr,
    /// A /32 or /128 is often one that moves between hosts.
    is_host: bool,
    is_usable: bool,
}

/// It blocks, for longer on a node with many interfaces.
pub fn find(local: IpAddr) -> io::Result<NextHops> {
    let table = match fs::read_to_string("/proc/thread-self/net/if_inet6") {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        table => table?,
    };
    let mut all: Vec<_> = table.lines().filter_map(ipv6).collect();
    // The kernel lists the newest first, and the choice must not depend on that.
    all.sort_by_key(|it| it.address);
    all.extend(getifaddrs()?.filter_map(|it| {
        let v4 = |address: Option<SockaddrStorage>| Some(address?.as_sockaddr_in()?.ip());
        let address = v4(it.address)?;
        Some(Assigned {
            // An address with a label, such as `eth0:1`, is listed under it.
            interface: it.interface_name.split(':').next()?.to_owned(),
            address: address.into(),
            is_host: v4(it.netmask) == Some(Ipv4Addr::BROADCAST),
            is_usable: !(address.is_loopback() || address.is_multicast()),
        })
    }));
    Ok(choose(local, &all))
}

fn choose(local: IpAddr, all: &[Assigned]) -> NextHops {
    let own = all.iter().find(|it| it.address == local);
    let other = (all.iter())
        .filter(|it| own.is_some_and(|own| own.interface == it.interface))
        .filter(|it| it.is_usable && Family::of(it.address) != Family::of(local))
        .min_by_key(|it| it.is_host);
    let addresses = other.map(|it| it.address).into_iter().chain([local]);
    addresses.map(|it| (Family::of(it), it)).collect()
}

fn ipv6(line: &str) -> Option<Assigned> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let [address, _, prefix_length, _, flags, interface] = fields[..] else {
        return None;
    };
    let address = Ipv6Addr::from_bits(u128::from_str_radix(address, 16).ok()?);
    let is_local = address.is_loopback() || address.is_unicast_link_local();
    let is_stable = u32::from_str_radix(flags, 16).ok()? & UNSTABLE == 0;
    Some(Assigned {
        interface: interface.to_owned(),
        address: address.into(),
        is_host: prefix_length == "80",
        is_usable: is_stable && !is_local && !address.is_multicast(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_other_family_gets_a_lasting_address_of_the_same_interface() {
        let table = "\
            20010db8000000000000000000000001 03 40 00 80 eth1
            20010db8000100000000000000000002 02 40 00 01 eth0
            20010db8000100000000000000000003 02 80 00 80 eth0
            fe800000000000000000000000000004 02 40 20 80 eth0
            ff0200000000000000000001ff000005 02 40 00 80 eth0
            20010db8000100000000000000000006 02 40 00 80 eth0";
        let local: IpAddr = "10.0.0.2".parse().unwrap();
        let next_hop = |lines| {
            let mut all: Vec<_> = table.lines().take(lines).filter_map(ipv6).collect();
            all.push(Assigned {
                interface: "eth0".into(),
                address: local,
                is_host: false,
                is_usable: true,
            });
            let chosen = choose(local, &all);
            assert_eq!(chosen[&Family::V4], local);
            chosen.get(&Family::V6).map(IpAddr::to_string)
        };
        assert_eq!(next_hop(2), None);
        assert_eq!(next_hop(5).unwrap(), "2001:db8:1::3");
        assert_eq!(next_hop(6).unwrap(), "2001:db8:1::6");
    }
}
