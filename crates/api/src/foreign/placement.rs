//! The addresses and the pool that a Service asks for. Either may be what keeps it private.

use std::net::IpAddr;

use super::{Doubt, Metadata, Request, Sharing, entries};
use crate::field::Field;
use crate::values;

pub const POOL_ANNOTATION: &str = "smartnat.aureacentral.com/pool";

const POOLS: &[&str] = &[
    "metallb.io/address-pool",
    "metallb.universe.tf/address-pool",
];
const ADDRESSES: &[&str] = &[
    "metallb.io/loadBalancerIPs",
    "metallb.universe.tf/loadBalancerIPs",
    "lbipam.cilium.io/ips",
    "io.cilium/lb-ipam-ips",
    "kube-vip.io/loadbalancerIPs",
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// At most one of each family.
    pub addresses: Vec<Request<IpAddr>>,
    pub pool: Option<Request<String>>,
    pub sharing: Option<Sharing>,
}

impl Placement {
    pub fn read(spec: &Field, metadata: &Metadata) -> Self {
        let mut placement = Self {
            sharing: Sharing::read(metadata),
            ..Self::default()
        };
        let own = spec.get("loadBalancerIP");
        let address = own.parse(|text| match text {
            "" => Ok(None),
            _ => values::public_address(text).map(Some),
        });
        if let Some(address) = address.flatten() {
            placement.ask_address(address, &own, "spec.loadBalancerIP");
        }
        let given = |key: &&'static str| Some((*key, metadata.honoured(key)?));
        for (key, field) in ADDRESSES.iter().filter_map(given) {
            let addresses: Option<Vec<_>> =
                field.parse(|text| entries(text).map(values::public_address).collect());
            for address in addresses.into_iter().flatten() {
                placement.ask_address(address, &field, key);
            }
        }
        placement.ask_pool(&metadata.annotations.get(POOL_ANNOTATION), POOL_ANNOTATION);
        for (key, field) in POOLS.iter().filter_map(given) {
            placement.ask_pool(&field, key);
        }
        placement
    }

    fn ask_address(&mut self, wanted: IpAddr, field: &Field, key: &str) {
        let mut earlier = self.addresses.iter();
        match earlier.find(|it| it.wanted.is_ipv4() == wanted.is_ipv4()) {
            Some(old) if old.wanted == wanted => {}
            Some(old) => field.reject(format!(
                "asks for {wanted}, and {} for {}; ask for one address of each family",
                old.origin.key, old.wanted
            )),
            None => {
                let origin = Doubt::new(field, key);
                self.addresses.push(Request { wanted, origin });
            }
        }
    }

    fn ask_pool(&mut self, field: &Field, key: &str) {
        let Some(wanted) = field.parse(values::name) else {
            return;
        };
        match &self.pool {
            Some(old) if old.wanted == wanted => {}
            Some(old) => field.reject(format!(
                "asks for pool {wanted}, and {} for {}; ask for one pool",
                old.origin.key, old.wanted
            )),
            None => {
                let origin = Doubt::new(field, key);
                self.pool = Some(Request { wanted, origin });
            }
        }
    }
}

pub fn reads(key: &str) -> bool {
    key == POOL_ANNOTATION || POOLS.contains(&key) || ADDRESSES.contains(&key)
}
