//! A cache of the kernel's route to each backend. Route events invalidate it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use ipnet::IpNet;
use rtnetlink::packet_route::route::{RouteAddress, RouteAttribute, RouteMessage, RouteType};
use rtnetlink::{Error, Handle, RouteMessageBuilder};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// Loopback, for a pod on the host's network.
    pub ifindex: u32,
    pub source: IpAddr,
}

pub struct Routes {
    netlink: Handle,
    /// `None`: there is no route.
    known: HashMap<IpAddr, Option<Route>>,
    /// Interfaces that share a multipath route form a group, named by its lowest ifindex.
    groups: BTreeMap<u32, u32>,
}

impl Routes {
    pub fn new(netlink: Handle) -> Self {
        Self {
            netlink,
            known: HashMap::new(),
            groups: BTreeMap::new(),
        }
    }

    /// Makes [`known`](Self::known) hold these addresses and no others.
    pub async fn resolve(&mut self, addresses: HashSet<IpAddr>) -> Result<()> {
        self.known.retain(|address, _| addresses.contains(address));
        for address in addresses {
            if !self.known.contains_key(&address) {
                let route = self.look_up(address).await;
                let route =
                    route.with_context(|| format!("cannot look up the route to {address}"))?;
                self.known.insert(address, route);
            }
        }
        Ok(())
    }

    pub fn known(&self) -> &HashMap<IpAddr, Option<Route>> {
        &self.known
    }

    pub fn interfaces(&self) -> impl Iterator<Item = u32> {
        self.known.values().flatten().map(|route| route.ifindex)
    }

    pub fn group(&self, ifindex: u32) -> u32 {
        self.groups.get(&ifindex).copied().unwrap_or(ifindex)
    }

    pub fn forget_all(&mut self) {
        self.known.clear();
    }

    /// Forgets the backends that this route covers, and returns whether there were any.
    pub fn forget_within(&mut self, route: &RouteMessage) -> bool {
        let start = route
            .attributes
            .iter()
            .find_map(|attribute| match attribute {
                RouteAttribute::Destination(address) => ip(address),
                _ => None,
            });
        let prefix =
            start.and_then(|start| IpNet::new(start, route.header.destination_prefix_length).ok());
        let before = self.known.len();
        // A default route has no destination.
        self.known
            .retain(|address, _| prefix.is_some_and(|prefix| !prefix.contains(address)));
        self.known.len() < before
    }

    pub async fn reload_groups(&mut self) -> Result<(), Error> {
        self.groups.clear();
        let v4 = RouteMessageBuilder::<Ipv4Addr>::new().build();
        for request in [v4, RouteMessageBuilder::<Ipv6Addr>::new().build()] {
            let mut routes = std::pin::pin!(self.netlink.route().get(request).execute());
            while let Some(route) = routes.try_next().await? {
                self.join_group(&route);
            }
        }
        Ok(())
    }

    /// Puts a multipath route's interfaces in one group. Returns whether that changed a group.
    pub fn join_group(&mut self, route: &RouteMessage) -> bool {
        let hops = route
            .attributes
            .iter()
            .flat_map(|attribute| match attribute {
                RouteAttribute::MultiPath(hops) => hops.as_slice(),
                _ => &[],
            });
        let members: Vec<_> = hops.map(|hop| hop.interface_index).collect();
        let merging: HashSet<_> = members.iter().map(|&ifindex| self.group(ifindex)).collect();
        let Some(&lowest) = merging.iter().min().filter(|_| merging.len() > 1) else {
            return false;
        };
        for group in self
            .groups
            .values_mut()
            .filter(|group| merging.contains(group))
        {
            *group = lowest;
        }
        self.groups
            .extend(members.into_iter().map(|ifindex| (ifindex, lowest)));
        true
    }

    async fn look_up(&self, address: IpAddr) -> Result<Option<Route>> {
        let Some(route) = get(&self.netlink, request(address)?).await? else {
            return Ok(None);
        };
        let (mut ifindex, mut source) = (None, None);
        for attribute in &route.attributes {
            match attribute {
                RouteAttribute::Oif(index) => ifindex = Some(*index),
                RouteAttribute::PrefSource(address) => source = ip(address),
                _ => {}
            }
        }
        let route = ifindex.zip(source);
        Ok(route.map(|(ifindex, source)| Route { ifindex, source }))
    }
}

pub fn request(address: IpAddr) -> Result<RouteMessage> {
    let builder = RouteMessageBuilder::<IpAddr>::new();
    Ok((builder.destination_prefix(address, IpNet::from(address).prefix_len())?).build())
}

/// Asks for one route, like `ip route get`. `None` unless it is a unicast or a local route.
pub async fn get(netlink: &Handle, request: RouteMessage) -> Result<Option<RouteMessage>> {
    let mut answers = std::pin::pin!(netlink.route().get(request).execute());
    match answers.next().await.context("the kernel did not answer")? {
        Ok(route) => {
            let delivers = matches!(route.header.kind, RouteType::Unicast | RouteType::Local);
            Ok(delivers.then_some(route))
        }
        // Unreachable, a blackhole, or prohibited.
        Err(Error::NetlinkError(error))
            if [
                libc::ENETUNREACH,
                libc::EHOSTUNREACH,
                libc::EINVAL,
                libc::EACCES,
                libc::EOPNOTSUPP,
            ]
            .contains(&-error.raw_code()) =>
        {
            Ok(None)
        }
        Err(error) => Err(error.into()),
    }
}

pub fn ip(address: &RouteAddress) -> Option<IpAddr> {
    match address {
        RouteAddress::Inet(ip) => Some((*ip).into()),
        RouteAddress::Inet6(ip) => Some((*ip).into()),
        _ => None,
    }
}
