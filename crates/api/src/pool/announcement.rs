//! How the nodes bring a pool's addresses to themselves.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::AddressBlock;
use crate::field::{self, Field};
use crate::format::{self, Format, declare};
use crate::selector::LabelSelector;
use crate::values;

const MAX_SOURCE_PREFIXES: usize = 512;
const MAX_PEERS: usize = 64;
const MAX_COMMUNITIES: usize = 32;

/// What [`values::unroutable`] refuses, and IPv4 in IPv6 form.
const UNROUTABLE: [&str; 9] = [
    "0.0.0.0/32",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "224.0.0.0/4",
    "255.255.255.255/32",
    "::/127",
    "::ffff:0:0/96",
    "fe80::/10",
    "ff00::/8",
];

declare! {
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub struct Announcement {
        /// How the nodes draw the addresses that are in use: Layer2 (ARP and NDP), BGP, or Hook
        /// (the agent's --address-hook). With None, the default, you put them on an interface.
        pub method as "announce": Announce = Announce::format().or_default(),
        /// The NAT nodes that may announce the addresses. The default is all.
        pub node_selector: LabelSelector = LabelSelector::format().or_default(),
        /// A regular expression for the names of the interfaces to announce on. The default is the
        /// interface on the address's subnet.
        pub interfaces: Option<String> = values::pattern_format().blank_is_absent().optional(),
        /// Free addresses that the pods can reach, at least one for each node and family. Flows
        /// leave from them, and so survive a failover. Only the first 256 of a family are used.
        pub source_addresses: Vec<AddressBlock> = AddressBlock::format()
            .and_then(|block, field| check_routable(block, field).then_some(block))
            .list(MAX_SOURCE_PREFIXES, "give a prefix")
            .or_default(),
        /// The routes of a pool with announce: BGP.
        pub bgp: Routes = Routes::format().or_default(),
    }
}

declare! {
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub struct Routes {
        /// The BGPPeers to announce to. The default is all.
        pub peers: BTreeSet<String> = values::name_format(values::name)
            .described("The name of a BGPPeer.")
            .list(MAX_PEERS, "name a BGPPeer")
            .collect()
            .or_default(),
        /// The communities of each route.
        pub communities: BTreeSet<u32> = values::community_format()
            .described(
                "Two numbers such as 65000:100, or no-export, no-advertise, no-export-subconfed \
                 or no-peer.",
            )
            .list(MAX_COMMUNITIES, "give a community")
            .collect()
            .or_default(),
        /// The local preference, which only peers in the same AS are sent.
        pub local_pref: Option<u32> = values::preference_format().optional(),
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Announce {
    #[default]
    None,
    Layer2,
    Bgp,
    Hook,
}

impl Announce {
    fn format() -> Format<Self> {
        format::choice(
            &[
                ("None", Self::None),
                ("Layer2", Self::Layer2),
                ("BGP", Self::Bgp),
                ("Hook", Self::Hook),
            ],
            "is not a way to announce; write None, Layer2, BGP or Hook",
        )
    }
}

impl Announcement {
    /// Checks an announcing pool's `addresses`. `spec` is the field that holds both.
    pub(super) fn check(&self, addresses: &[AddressBlock], spec: &Field) {
        if self.method == Announce::None {
            return;
        }
        for (block, item) in blocks(&spec.get("addresses")) {
            check_routable(block, &item);
        }
        for (source, item) in blocks(&spec.get("sourceAddresses")) {
            if let Some(public) = addresses.iter().find(|it| it.overlaps(source)) {
                item.reject_value(&format!(
                    "overlaps {public} of spec.addresses; give other addresses, on the network \
                     that leads to the pods"
                ));
            }
        }
    }
}

/// The items that can be read. The others' errors have been reported.
fn blocks<'a>(list: &Field<'a>) -> Vec<(AddressBlock, Field<'a>)> {
    let items = list.items(usize::MAX).into_iter();
    let items = items.filter_map(|it| Some((field::peek(it.value(), AddressBlock::parse)?, it)));
    items.collect()
}

fn check_routable(block: AddressBlock, field: &Field) -> bool {
    let mut unroutable = UNROUTABLE.iter().filter_map(|it| it.parse::<IpNet>().ok());
    let found = unroutable.find(|it| block.overlaps((*it).into()));
    if let Some(found) = found {
        field.reject_value(&format!(
            "overlaps {found}, which cannot be announced; list only unicast addresses that are \
             free on your network"
        ));
    }
    found.is_none()
}
