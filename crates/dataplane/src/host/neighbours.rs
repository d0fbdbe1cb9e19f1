//! Notices when a neighbour changes its MAC or becomes unreachable, since flows cache that MAC.

use std::collections::HashMap;
use std::net::IpAddr;

use futures::TryStreamExt;
use rtnetlink::packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage};
use rtnetlink::{Error, Handle};

/// Each neighbour's MAC. The kernel's limit on its neighbour table bounds the size.
#[derive(Default)]
pub struct Neighbours(HashMap<(u32, IpAddr), Vec<u8>>);

impl Neighbours {
    pub async fn reload(&mut self, netlink: &Handle) -> Result<(), Error> {
        let entries: Vec<_> = netlink.neighbours().get().execute().try_collect().await?;
        self.0.clear();
        for entry in &entries {
            self.update(entry);
        }
        Ok(())
    }

    /// Returns whether a MAC that was valid no longer is.
    pub fn update(&mut self, entry: &NeighbourMessage) -> bool {
        // The kernel omits the MAC while the entry is not valid.
        let mac = entry
            .attributes
            .iter()
            .find_map(|attribute| match attribute {
                NeighbourAttribute::LinkLayerAddress(mac) => Some(mac),
                _ => None,
            });
        match (key(entry), mac) {
            (Some(key), Some(mac)) => self
                .0
                .insert(key, mac.clone())
                .is_some_and(|old| old != *mac),
            _ => self.remove(entry),
        }
    }

    pub fn remove(&mut self, entry: &NeighbourMessage) -> bool {
        key(entry).is_some_and(|key| self.0.remove(&key).is_some())
    }
}

pub fn key(entry: &NeighbourMessage) -> Option<(u32, IpAddr)> {
    let ip: IpAddr = entry
        .attributes
        .iter()
        .find_map(|attribute| match attribute {
            NeighbourAttribute::Destination(NeighbourAddress::Inet(ip)) => Some((*ip).into()),
            NeighbourAttribute::Destination(NeighbourAddress::Inet6(ip)) => Some((*ip).into()),
            _ => None,
        })?;
    (!ip.is_multicast()).then_some((entry.header.ifindex, ip))
}
