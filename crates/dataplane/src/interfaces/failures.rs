//! The interfaces that the TC program cannot be attached to, and whom that affects.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Result, bail};
use smartnat_core::plan::{Frontend, ObjectRef, Plan};
use smartnat_core::report::Fault;
use tracing::{info, warn};

use crate::host::{Host, Kind};

/// A message for each ifindex.
#[derive(Default)]
pub struct Failures(BTreeMap<u32, String>);

impl Failures {
    pub fn insert(&mut self, ifindex: u32, why: String) {
        if self.0.get(&ifindex) != Some(&why) {
            warn!("{why}");
            self.0.insert(ifindex, why);
        }
    }

    pub fn remove(&mut self, ifindex: u32) {
        if let Some(why) = self.0.remove(&ifindex) {
            info!(earlier = why, "attached at last");
        }
    }

    pub fn of_interface(&self, ifindex: u32) -> Option<&String> {
        self.0.get(&ifindex)
    }

    pub fn retain(&mut self, is_wanted: impl Fn(u32) -> bool) {
        self.0.retain(|&ifindex, _| is_wanted(ifindex));
    }

    /// Where even loopback fails, the kernel or the process lacks something, and retries are futile.
    pub fn require_loopback(&self, host: &Host) -> Result<()> {
        for (ifindex, why) in &self.0 {
            if (host.links.get(ifindex)).is_some_and(|link| link.kind == Kind::Loopback) {
                bail!("{why}");
            }
        }
        Ok(())
    }

    /// The failure that makes the node unready. One on a pod's veth does not, because a pod's
    /// annotation can cause it. Nor does one on a bridge's port, where the bridge's hook still runs.
    pub fn of_node(&self, host: &Host, plan: Option<&Plan>) -> Option<String> {
        self.0.first_key_value()?;
        let public = public_interfaces(host, plan);
        let mut failures = self.0.iter();
        let failure = failures
            .find(|&(&ifindex, _)| public.contains(&ifindex) || !is_pod_side(host, ifindex));
        failure.map(|(_, why)| format!("{why}. If it is not needed, leave it out of --interfaces"))
    }

    /// The objects with an address on a failed interface, or with a pod behind one.
    pub fn of_objects(&self, host: &Host, plan: &Plan) -> Vec<(ObjectRef, Fault)> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let (addresses, pods) = (self.by_address(host), self.by_pod(host));
        let mut by_set = HashMap::new();
        let mut faults = Vec::new();
        for (name, object) in &plan.objects {
            let inbound = object.frontends.iter().find_map(|(listener, frontend)| {
                addresses.get(&listener.address).or_else(|| {
                    let Frontend::Serve { backends, .. } = frontend else {
                        return None;
                    };
                    *by_set.entry(Arc::as_ptr(backends)).or_insert_with(|| {
                        (backends.active.iter()).find_map(|pod| pods.get(&pod.ip()))
                    })
                })
            });
            let why = inbound.or_else(|| {
                let mut egress = object.egress.iter();
                egress.find_map(|(pod, public)| pods.get(pod).or(addresses.get(public)))
            });
            faults.extend(why.map(|&why| (name.clone(), Fault::Unservable(why.clone()))));
        }
        faults
    }

    fn by_address(&self, host: &Host) -> HashMap<IpAddr, &String> {
        let is_virtual = |ifindex: &u32| {
            let link = host.links.get(ifindex);
            link.is_some_and(|it| it.kind == Kind::Loopback || it.kind.is_one_of(&["dummy"]))
        };
        // Packets for an address on loopback or a dummy device arrive on some other interface.
        let uplink = (self.0.iter())
            .find(|&(ifindex, _)| !is_virtual(ifindex) && !is_pod_side(host, *ifindex))
            .map(|(_, why)| why);
        let failures = host.addresses.iter().filter_map(|address| {
            let uplink = uplink.filter(|_| is_virtual(&address.ifindex));
            Some((address.ip, self.0.get(&address.ifindex).or(uplink)?))
        });
        let floating = host.floating.iter();
        let floating = floating.filter_map(|(ip, ifindex)| Some((*ip, self.0.get(ifindex)?)));
        failures.chain(floating).collect()
    }

    /// A reply may arrive on any interface of a multipath group.
    fn by_pod(&self, host: &Host) -> HashMap<IpAddr, &String> {
        let routes = &host.routes;
        let groups: BTreeMap<_, _> = (self.0.iter())
            .map(|(&ifindex, why)| (host.group(ifindex), why))
            .collect();
        let failures = routes.known.iter().filter_map(|(&pod, route)| {
            Some((pod, *groups.get(&host.group(route.as_ref()?.ifindex))?))
        });
        failures.collect()
    }
}

/// The interfaces with a floating address, or with one that the plan serves or guards.
pub fn public_interfaces(host: &Host, plan: Option<&Plan>) -> BTreeSet<u32> {
    let mut public: HashSet<&IpAddr> = plan.iter().flat_map(|it| &it.dedicated).collect();
    for object in plan.iter().flat_map(|it| it.objects.values()) {
        public.extend(object.frontends.keys().map(|listener| &listener.address));
        public.extend(object.egress.values());
    }
    let held = host.addresses.iter().filter(|it| public.contains(&it.ip));
    let floating = host.floating.values().copied();
    held.map(|it| it.ifindex).chain(floating).collect()
}

fn is_pod_side(host: &Host, ifindex: u32) -> bool {
    host.links.get(&ifindex).is_none_or(|link| {
        link.controller.is_some() || link.kind == Kind::Veth || link.kind.is_one_of(&["netkit"])
    })
}
