//! Whether the input's LoadBalancer Services would go on as they are under the new pools.

use std::net::IpAddr;

use super::Pool;
use super::selector::NAMESPACES;
use crate::convert::document::{Document, SourceField};
use crate::convert::input::{Input, SERVICE};
use smartnat_api::registry::KindSpec;
use smartnat_api::{balancer, values};

/// `pools` are those that grant their addresses.
pub fn check(pools: &[Pool], input: &Input) {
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
        if let Some(spec) = service.read_with(balancer::Spec::read) {
            service.refuse(&spec.doubts);
        }
        let status = service.peek().get("status").get("loadBalancer");
        for field in status.get("ingress").items().iter().map(|it| it.get("ip")) {
            if let Some(address) = field.parse(values::address) {
                check_address(service, address, &field, pools, input);
            }
        }
    }
}

fn check_address(
    service: &Document,
    address: IpAddr,
    field: &SourceField,
    pools: &[Pool],
    input: &Input,
) {
    let namespace = &service.key.namespace;
    let having = (pools.iter()).filter(|it| it.addresses.iter().any(|it| it.contains(address)));
    let grants = having.map(|it| NAMESPACES.is_selected(&it.namespaces, namespace, input));
    let grants: Vec<_> = grants.collect();
    if grants.contains(&Some(true)) {
        return;
    }
    match grants.contains(&None) {
        true => field.warn(&format!(
            "whether it keeps {address} depends on the labels of Namespace {namespace}; \
             add that to the input"
        )),
        false => field.fail(&format!(
            "it would lose {address}, which no converted pool grants to namespace {namespace}; \
             correct the pools, or add one for it"
        )),
    }
}
