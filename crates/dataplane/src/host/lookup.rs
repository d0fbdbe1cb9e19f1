//! Netlink queries for `explain` and `doctor`: next hops, neighbours, and the programs on a hook.

use std::net::IpAddr;

use anyhow::Result;
use futures::TryStreamExt;
use rtnetlink::packet_route::link::{LinkAttribute, LinkXdp};
use rtnetlink::packet_route::neighbour::NeighbourAttribute;
use rtnetlink::packet_route::route::{RouteAttribute, RouteFlags, RouteType, RouteVia};
use rtnetlink::packet_route::tc::{TcAttribute, TcFilterBpfOption, TcHandle, TcOption};
use serde::Serialize;

use super::state::Host;
use super::{neighbours, routes};

pub struct NextHop {
    pub ifindex: u32,
    pub gateway: Option<IpAddr>,
    /// The address is the host's own.
    pub is_local: bool,
}

#[derive(Serialize)]
pub struct Neighbour {
    pub address: IpAddr,
    pub mac: Option<String>,
    pub state: String,
}

/// A classifier on the clsact ingress hook.
pub struct TcFilter {
    pub handle: TcHandle,
    /// A program's name, or the classifier's kind.
    pub name: String,
}

impl Host {
    pub fn name_of(&self, ifindex: u32) -> String {
        (self.links.get(&ifindex)).map_or_else(|| format!("if{ifindex}"), |link| link.name.clone())
    }

    /// With `through`, only a route through that interface counts.
    pub async fn next_hop(&self, address: IpAddr, through: Option<u32>) -> Result<Option<NextHop>> {
        let plain = self.look_up(address, None, RouteFlags::empty()).await?;
        let Some(ifindex) = through else {
            return Ok(plain);
        };
        if plain.as_ref().is_some_and(|hop| hop.ifindex == ifindex) {
            return Ok(plain);
        }
        // Given an output interface, IPv4 invents an on-link route if none matches. `FibMatch` fails
        // instead.
        if self
            .look_up(address, through, RouteFlags::FibMatch)
            .await?
            .is_none()
        {
            return Ok(None);
        }
        let hop = self.look_up(address, through, RouteFlags::empty()).await?;
        Ok(hop.filter(|hop| hop.ifindex == ifindex))
    }

    pub async fn neighbour(&self, ifindex: u32, address: IpAddr) -> Result<Option<Neighbour>> {
        let request = self.netlink.neighbours().get().execute();
        let entries: Vec<_> = request.try_collect().await?;
        let entry = (entries.iter()).find(|it| neighbours::key(it) == Some((ifindex, address)));
        Ok(entry.map(|entry| Neighbour {
            address,
            mac: entry
                .attributes
                .iter()
                .find_map(|attribute| match attribute {
                    NeighbourAttribute::LinkLayerAddress(mac) => {
                        let bytes: Vec<_> = mac.iter().map(|byte| format!("{byte:02x}")).collect();
                        Some(bytes.join(":"))
                    }
                    _ => None,
                }),
            state: format!("{:?}", entry.header.state).to_lowercase(),
        }))
    }

    /// The id of the XDP program on an interface.
    pub async fn xdp_program(&self, ifindex: u32) -> Result<Option<u32>> {
        let request = self.netlink.link().get().match_index(ifindex).execute();
        let links: Vec<_> = request.try_collect().await?;
        let attributes = links.iter().flat_map(|link| &link.attributes);
        let mut settings = attributes.flat_map(|attribute| match attribute {
            LinkAttribute::Xdp(settings) => settings.as_slice(),
            _ => &[],
        });
        Ok(settings.find_map(|setting| match setting {
            LinkXdp::ProgId(id) | LinkXdp::DrvProgId(id) | LinkXdp::SkbProgId(id) => Some(*id),
            _ => None,
        }))
    }

    /// In the order in which they run.
    pub async fn tc_filters(&self, ifindex: u32) -> Result<Vec<TcFilter>> {
        let request = self.netlink.traffic_filter(ifindex.cast_signed()).get();
        let messages: Vec<_> = request.ingress().execute().try_collect().await?;
        // Each priority is announced by a message without a handle.
        let filters = messages
            .iter()
            .filter(|it| it.header.handle != TcHandle::UNSPEC);
        let filters = filters.map(|message| {
            let mut names = message.attributes.iter().rev().filter_map(|it| match it {
                TcAttribute::Kind(kind) => Some(kind),
                TcAttribute::Options(options) => options.iter().find_map(|option| match option {
                    TcOption::Bpf(TcFilterBpfOption::ProgName(name)) => Some(name),
                    _ => None,
                }),
                _ => None,
            });
            TcFilter {
                handle: message.header.handle,
                name: names.next().cloned().unwrap_or_default(),
            }
        });
        Ok(filters.collect())
    }

    async fn look_up(
        &self,
        to: IpAddr,
        through: Option<u32>,
        flags: RouteFlags,
    ) -> Result<Option<NextHop>> {
        let mut request = routes::request(to)?;
        request.header.flags = flags;
        request.attributes.extend(through.map(RouteAttribute::Oif));
        let route = match routes::get(&self.netlink, request).await {
            // The interface is gone.
            Err(_) if through.is_some_and(|ifindex| !self.links.contains_key(&ifindex)) => None,
            route => route?,
        };
        Ok(route.map(|route| {
            let mut hop = NextHop {
                ifindex: 0,
                gateway: None,
                is_local: route.header.kind == RouteType::Local,
            };
            for attribute in &route.attributes {
                match attribute {
                    RouteAttribute::Oif(ifindex) => hop.ifindex = *ifindex,
                    RouteAttribute::Gateway(address) => hop.gateway = routes::ip(address),
                    RouteAttribute::Via(RouteVia::Inet6(ip)) => hop.gateway = Some((*ip).into()),
                    _ => {}
                }
            }
            hop
        }))
    }
}
