//! Whether the input's LoadBalancer Services would go on as they are under the new pools.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::Pool;
use super::selector::NAMESPACES;
use crate::convert::document::{Document, Severity};
use crate::convert::input::{Input, SERVICE};
use smartnat_api::foreign::Placement;
use smartnat_api::registry::KindSpec;
use smartnat_api::{balancer, values};

/// The pools that grant their addresses, by their new names.
type Pools<'a> = BTreeMap<String, &'a Pool<'a>>;

struct Check<'a> {
    service: &'a Document,
    pools: &'a Pools<'a>,
    input: &'a Input,
}

pub fn check(pools: &Pools, input: &Input) {
    for service in input.all(SERVICE) {
        let spec = service.root().get("spec");
        let class = spec.get("loadBalancerClass");
        if spec.get("type").text() != Some("LoadBalancer") {
            continue;
        }
        if !class.is_empty() && class.text() != Some(balancer::CLASS) {
            class.warn(
                "smartnat will not serve it, and a class cannot be changed; \
                 to move it, create it again without one",
            );
            continue;
        }
        let spec = service.read_with(balancer::Spec::read);
        if let Some(spec) = &spec {
            service.refuse(&spec.doubts);
        }
        let placement = spec.map(|it| it.placement).unwrap_or_default();
        Check {
            service,
            pools,
            input,
        }
        .run(&placement);
    }
}

impl Check<'_> {
    fn run(&self, placement: &Placement) {
        let status = self.service.peek().get("status").get("loadBalancer");
        let mut shown = Vec::new();
        for (index, entry) in status.get("ingress").items().iter().enumerate() {
            if let Some(address) = entry.get("ip").parse(values::address) {
                let path = format!("status.loadBalancer.ingress[{index}].ip");
                self.address(&path, address, "lose", placement);
                shown.push(address);
            }
        }
        for request in &placement.addresses {
            let (path, wanted) = (&request.origin.path, request.wanted);
            if shown.contains(&wanted) {
                continue;
            }
            self.address(path, wanted, "not get", placement);
            if let Some(old) = shown.iter().find(|it| it.is_ipv4() == wanted.is_ipv4()) {
                let message = format!(
                    "it would lose {old}, because it asks for {wanted}; ask for the address that \
                     it has, or for none"
                );
                self.fail(path, &message);
            }
        }
        if let Some(request) = &placement.pool {
            let name = &request.wanted;
            let refusal = format!(
                "it would not be served, because no converted pool named {name} is granted to \
                 namespace {}; name another pool, or none",
                self.service.key.namespace
            );
            let pool = self.pools.get(name).copied().into_iter();
            self.grant(
                &request.origin.path,
                pool,
                &format!("pool {name}"),
                &refusal,
            );
        }
    }

    /// For an address that it shows or asks for. `fate` is what it would do if that is refused.
    fn address(&self, path: &str, address: IpAddr, fate: &str, placement: &Placement) {
        let has = |pool: &&Pool| pool.addresses.iter().any(|it| it.contains(address));
        let refusal = format!(
            "it would {fate} {address}, which no converted pool grants to namespace {}; \
             correct the pools, or add one for it",
            self.service.key.namespace
        );
        let having = self.pools.values().copied().filter(has);
        self.grant(path, having, &address.to_string(), &refusal);
        if let Some(name) = placement.pool.as_ref().map(|it| &it.wanted)
            && self.pools.get(name).is_some_and(|it| !has(it))
        {
            let message = format!(
                "it would {fate} {address}, which is outside the pool {name} that it names; \
                 name the pool that has it, or none"
            );
            self.fail(path, &message);
        }
    }

    /// Checks that one of `pools` is granted to the Service's namespace.
    fn grant<'p>(
        &self,
        path: &str,
        pools: impl Iterator<Item = &'p Pool<'p>>,
        what: &str,
        refusal: &str,
    ) {
        let namespace = &self.service.key.namespace;
        let grants = pools.map(|it| NAMESPACES.is_selected(&it.namespaces, namespace, self.input));
        let grants: Vec<_> = grants.collect();
        if grants.contains(&Some(true)) {
            return;
        }
        if !grants.contains(&None) {
            return self.fail(path, refusal);
        }
        let message = format!(
            "whether it may use {what} depends on the labels of Namespace {namespace}; \
             add that to the input"
        );
        self.service.note(Severity::Warning, path, &message);
    }

    fn fail(&self, path: &str, message: &str) {
        self.service.note(Severity::Error, path, message);
    }
}
