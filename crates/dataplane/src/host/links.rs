//! The node's network interfaces.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use crate::netlink::{Attributes, Request, malformed, word};

/// The size of `ifinfomsg`.
pub const HEADER: usize = 16;
const IFLA_BR_VLAN_FILTERING: u16 = 7;
const IFLA_VXLAN_LINK: u16 = 3;
const IFLA_XDP_PROG_ID: u16 = 4;
const RTEXT_FILTER_SKIP_STATS: u32 = 1 << 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub name: String,
    pub kind: Kind,
    /// `None` if its packets have no Ethernet header.
    pub mac: Option<[u8; 6]>,
    pub mtu: u32,
    /// Tracked because the kernel removes the IPv4 routes of a link that goes down without an event.
    pub is_running: bool,
    /// The bridge or bond that it is a port of.
    pub controller: Option<u32>,
    pub has_vlans: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    /// With its driver's name, if that can be found.
    Nic(String),
    Veth,
    Loopback,
    Bridge {
        filters_vlans: bool,
    },
    Other(String),
}

impl Kind {
    pub fn is_one_of(&self, names: &[&str]) -> bool {
        matches!(self, Self::Other(name) if names.contains(&name.as_str()))
    }
}

pub fn list() -> io::Result<BTreeMap<u32, Link>> {
    let entries: Vec<_> = request(0)
        .dump(|entries: &mut Vec<_>, payload| read(payload).map(|entry| entries.push(entry)))?;
    let parents: BTreeSet<_> = entries.iter().filter_map(|it| it.vlan_parent).collect();
    let links = entries.into_iter().map(|mut entry| {
        entry.link.has_vlans = parents.contains(&entry.ifindex);
        (entry.ifindex, entry.link)
    });
    Ok(links.collect())
}

pub fn xdp_program(ifindex: u32) -> io::Result<Option<u32>> {
    let answer = request(ifindex).get()?;
    let (_, attributes) = Attributes::after::<HEADER>(&answer)?;
    Ok(attributes.nested(libc::IFLA_XDP).u32(IFLA_XDP_PROG_ID))
}

/// The device that a tunnel is bound to.
pub fn underlay(ifindex: u32) -> io::Result<Option<u32>> {
    let answer = request(ifindex).get()?;
    let (_, attributes) = Attributes::after::<HEADER>(&answer)?;
    let info = attributes.nested(libc::IFLA_LINKINFO);
    let device = match info.text(libc::IFLA_INFO_KIND).as_deref() {
        Some("vxlan") => info.nested(libc::IFLA_INFO_DATA).u32(IFLA_VXLAN_LINK),
        // Here it would be the other end of the pair.
        Some("veth" | "netkit") => None,
        _ => attributes.u32(libc::IFLA_LINK),
    };
    Ok(device.filter(|&it| it != 0 && attributes.get(libc::IFLA_LINK_NETNSID).is_none()))
}

struct Entry {
    ifindex: u32,
    link: Link,
    vlan_parent: Option<u32>,
}

fn request(ifindex: u32) -> Request {
    let mut header = [0; HEADER];
    header[4..8].copy_from_slice(&ifindex.to_ne_bytes());
    let mut request = Request::route(libc::RTM_GETLINK, &header);
    // Only with a mask does the kernel size its datagrams for the largest link, such as one with
    // many alternative names.
    request.add(libc::IFLA_EXT_MASK, &RTEXT_FILTER_SKIP_STATS.to_ne_bytes());
    request
}

fn read(payload: &[u8]) -> io::Result<Entry> {
    let (header, attributes) = Attributes::after::<HEADER>(payload)?;
    let layer = u16::from_ne_bytes([header[2], header[3]]);
    let info = attributes.nested(libc::IFLA_LINKINFO);
    let kind = match info.text(libc::IFLA_INFO_KIND).as_deref() {
        Some("veth") => Kind::Veth,
        Some("bridge") => {
            let settings = info.nested(libc::IFLA_INFO_DATA);
            let filters_vlans = settings.array(IFLA_BR_VLAN_FILTERING) == Some([1]);
            Kind::Bridge { filters_vlans }
        }
        Some(other) => Kind::Other(other.to_owned()),
        None if layer == libc::ARPHRD_LOOPBACK => Kind::Loopback,
        None => Kind::Nic(driver(attributes).unwrap_or_default()),
    };
    let running = (libc::IFF_UP | libc::IFF_LOWER_UP).cast_unsigned();
    // A VRF only selects a routing table.
    let is_in_vrf = info.text(libc::IFLA_INFO_SLAVE_KIND).as_deref() == Some("vrf");
    let has_ethernet = matches!(layer, libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK);
    let is_vlan = kind.is_one_of(&["vlan"]) && attributes.get(libc::IFLA_LINK_NETNSID).is_none();
    Ok(Entry {
        ifindex: word(header, 4),
        vlan_parent: attributes.u32(libc::IFLA_LINK).filter(|_| is_vlan),
        link: Link {
            name: attributes.text(libc::IFLA_IFNAME).ok_or_else(malformed)?,
            kind,
            mac: (attributes.array(libc::IFLA_ADDRESS)).filter(|_| has_ethernet),
            mtu: attributes.u32(libc::IFLA_MTU).ok_or_else(malformed)?,
            is_running: word(header, 8) & running == running,
            controller: attributes.u32(libc::IFLA_MASTER).filter(|_| !is_in_vrf),
            has_vlans: false,
        },
    })
}

/// Looks under `/sys/bus`, because `/sys/class/net` may show another network namespace.
fn driver(attributes: Attributes) -> Option<String> {
    let bus = attributes.text(libc::IFLA_PARENT_DEV_BUS_NAME)?;
    let device = attributes.text(libc::IFLA_PARENT_DEV_NAME)?;
    let path = std::fs::read_link(format!("/sys/bus/{bus}/devices/{device}/driver")).ok()?;
    Some(path.file_name()?.to_string_lossy().into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::netlink::tests::{damaged, payload};

    #[test]
    fn what_is_not_needed_cannot_hide_a_link() {
        let info = [
            (libc::IFLA_INFO_KIND, &b"bond\0"[..]),
            (libc::IFLA_INFO_DATA, &[0xff; 7]),
        ];
        let attributes = [
            (libc::IFLA_IFALIAS, &b"Li\xe8ge\0"[..]),
            (libc::IFLA_LINKINFO, &payload(&[], &info)),
            (0x3000, &[1]),
            (libc::IFLA_IFNAME, b"eth0\0"),
            (libc::IFLA_MTU, &1500_u32.to_ne_bytes()),
        ];
        let bytes = payload(&[0; HEADER], &attributes);
        let Link { name, kind, .. } = read(&bytes).unwrap().link;
        assert_eq!((name.as_str(), kind), ("eth0", Kind::Other("bond".into())));
        for cut in damaged(&bytes).filter(|it| read(it).is_ok()) {
            assert!(cut.len() > HEADER);
        }
        assert!((0..bytes.len()).all(|length| read(&bytes[..length]).is_err()));
    }
}
