//! The node's network interfaces.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use rtnetlink::packet_route::link::{
    InfoBridge, InfoData, InfoKind, InfoPortKind, LinkAttribute, LinkFlags, LinkInfo,
    LinkLayerType, LinkMessage,
};
use rtnetlink::{Error, Handle};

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

pub async fn list(netlink: &Handle) -> Result<BTreeMap<u32, Link>, Error> {
    let messages: Vec<_> = netlink.link().get().execute().try_collect().await?;
    let mut links: BTreeMap<_, _> = messages
        .iter()
        .map(|message| (message.header.index, read(message)))
        .collect();
    for parent in messages.iter().filter_map(vlan_parent) {
        links.entry(parent).and_modify(|link| link.has_vlans = true);
    }
    Ok(links)
}

fn read(message: &LinkMessage) -> Link {
    let layer = message.header.link_layer_type;
    let mut link = Link {
        name: String::new(),
        kind: if layer == LinkLayerType::Loopback {
            Kind::Loopback
        } else {
            Kind::Nic(driver(message).unwrap_or_default())
        },
        mac: None,
        mtu: 0,
        is_running: message
            .header
            .flags
            .contains(LinkFlags::Up | LinkFlags::LowerUp),
        controller: None,
        has_vlans: false,
    };
    for attribute in &message.attributes {
        match attribute {
            LinkAttribute::IfName(name) => link.name.clone_from(name),
            LinkAttribute::Mtu(mtu) => link.mtu = *mtu,
            LinkAttribute::Controller(index) => link.controller = Some(*index),
            LinkAttribute::Address(mac)
                if matches!(layer, LinkLayerType::Ether | LinkLayerType::Loopback) =>
            {
                link.mac = mac.as_slice().try_into().ok();
            }
            _ => {}
        }
    }
    for info in infos(message) {
        match info {
            LinkInfo::Kind(InfoKind::Veth) => link.kind = Kind::Veth,
            LinkInfo::Kind(kind) => link.kind = Kind::Other(kind.to_string()),
            // `Data` comes after `Kind`, so this overrides the arm above.
            LinkInfo::Data(InfoData::Bridge(settings)) => {
                let filters_vlans = settings.contains(&InfoBridge::VlanFiltering(true));
                link.kind = Kind::Bridge { filters_vlans };
            }
            // A VRF only selects a routing table.
            LinkInfo::PortKind(InfoPortKind::Vrf) => link.controller = None,
            _ => {}
        }
    }
    link
}

/// Looks under `/sys/bus`, because `/sys/class/net` may show another network namespace.
fn driver(message: &LinkMessage) -> Option<String> {
    let (mut bus, mut device) = (None, None);
    for attribute in &message.attributes {
        match attribute {
            LinkAttribute::ParentDevBusName(name) => bus = Some(name),
            LinkAttribute::ParentDevName(name) => device = Some(name),
            _ => {}
        }
    }
    let path = std::fs::read_link(format!("/sys/bus/{}/devices/{}/driver", bus?, device?)).ok()?;
    Some(path.file_name()?.to_string_lossy().into_owned())
}

fn vlan_parent(message: &LinkMessage) -> Option<u32> {
    infos(message).find(|info| matches!(info, LinkInfo::Kind(InfoKind::Vlan)))?;
    message
        .attributes
        .iter()
        .find_map(|attribute| match attribute {
            LinkAttribute::Link(parent) => Some(*parent),
            _ => None,
        })
}

fn infos(message: &LinkMessage) -> impl Iterator<Item = &LinkInfo> {
    message
        .attributes
        .iter()
        .flat_map(|attribute| match attribute {
            LinkAttribute::LinkInfo(infos) => infos.as_slice(),
            _ => &[],
        })
}
