//! Gives the pod the load balancer's address too.
//!
//! A peer's packets for it then end here. They would otherwise leave for the load balancer and come
//! back to this pod, which not every cluster allows.

use std::net::IpAddr;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::Handle;
use rtnetlink::packet_route::address::{AddressAttribute, AddressMessage};

const LOOPBACK: u32 = 1;

/// Removes any earlier one.
pub async fn hold(netlink: &Handle, address: IpAddr) -> Result<()> {
    let listed = netlink.address().get().set_link_index_filter(LOOPBACK);
    let listed: Vec<_> = (listed.execute().try_collect().await).context("cannot list addresses")?;
    if !listed.iter().any(|it| address_of(it) == Some(address)) {
        let request = (netlink.address()).add(LOOPBACK, address, IpNet::from(address).prefix_len());
        (request.execute().await).with_context(|| format!("cannot add the address {address}"))?;
    }
    for message in listed {
        if address_of(&message).is_some_and(|it| it != address && !it.is_loopback()) {
            let request = netlink.address().del(message).execute();
            request.await.context("cannot remove an earlier address")?;
        }
    }
    Ok(())
}

fn address_of(message: &AddressMessage) -> Option<IpAddr> {
    message.attributes.iter().find_map(|it| match it {
        AddressAttribute::Address(address) => Some(*address),
        _ => None,
    })
}
