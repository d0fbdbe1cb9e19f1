//! A tenant's share of what all tenants use: the nodes, the policy, the hosts file and the zones.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ResourceRequirements;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use smartnat_api::tailnet::ingress::Spec;
use smartnat_api::tailnet::quantity;

use crate::controller::reason::Reason;
use crate::controller::verdict::Verdict;

/// Each is a pod outside the tenant's quota.
pub const MAX_PER_NAMESPACE: usize = 64;
/// The policy, the hosts file and a zone must each fit into a ConfigMap of 1 MiB.
pub const MAX_BYTES_PER_NAMESPACE: usize = 48 << 10;
/// For each container, unless the Tailnet has a limit of its own.
const CEILINGS: [(&str, &str); 3] = [
    ("cpu", "2"),
    ("ephemeral-storage", "2Gi"),
    ("memory", "2Gi"),
];

/// About how much an ingress adds to the policy and to a zone, where a name has two records.
pub fn bytes(spec: &Spec, names: &[String]) -> usize {
    let sources = spec.allow_from.iter().map(|it| it.len() + 8);
    let records = names.iter().map(|it| 2 * (it.len() + 40));
    sources.chain(records).sum::<usize>() + 16 * spec.exposes.len()
}

/// The tenant's amounts over the Tailnet's, whose limits they must not exceed.
pub fn resources(
    tailnet: Option<&ResourceRequirements>,
    own: Option<&ResourceRequirements>,
) -> Result<Option<ResourceRequirements>, Verdict> {
    let Some(own) = own else {
        return Ok(None);
    };
    let amounts = |it: &ResourceRequirements| {
        [&it.limits, &it.requests].map(|it| it.clone().unwrap_or_default())
    };
    let [mut limits, mut requests] = tailnet.map(amounts).unwrap_or_default();
    let [own_limits, own_requests] = amounts(own);
    let mut ceilings =
        BTreeMap::from(CEILINGS.map(|(name, most)| (name.into(), Quantity(most.into()))));
    ceilings.extend(limits.clone());
    for (name, amount) in own_limits.iter().chain(&own_requests) {
        let most = ceilings.get(name).map_or("0", |it| &it.0);
        if !(quantity(&amount.0).zip(quantity(most)))
            .is_some_and(|(own, most)| (0.0..=most).contains(&own))
        {
            let message =
                format!("spec.resources: {name} must be an amount of at most {most}; lower it");
            return Err(Verdict::no(Reason::LimitExceeded, message));
        }
    }
    // The Tailnet's request could be above the tenant's limit.
    requests.retain(|name, _| !own_limits.contains_key(name));
    limits.extend(own_limits);
    requests.extend(own_requests);
    Ok(Some(ResourceRequirements {
        limits: Some(limits),
        requests: Some(requests),
        claims: None,
    }))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn merged(own: Value) -> Option<Value> {
        let tailnet =
            json!({"limits": {"memory": "1Gi"}, "requests": {"cpu": "100m", "memory": "512Mi"}});
        let [tailnet, own] = [tailnet, own].map(|it| from_value(it).ok());
        resources(tailnet.as_ref(), own.as_ref())
            .ok()
            .map(|it| json!(it))
    }

    #[test]
    fn a_tenant_cannot_remove_or_exceed_a_limit() {
        assert_eq!(
            merged(json!({"requests": {"cpu": "1500m"}})).unwrap(),
            json!({"limits": {"memory": "1Gi"}, "requests": {"cpu": "1500m", "memory": "512Mi"}})
        );
        assert_eq!(
            merged(json!({"limits": {"memory": "256Mi"}})).unwrap(),
            json!({"limits": {"memory": "256Mi"}, "requests": {"cpu": "100m"}})
        );
        for amount in [
            "1025Mi", "1.1G", "2e9", "1E", "-1", "NaN", "inf", "", "1 Ki",
        ] {
            assert_eq!(
                merged(json!({"limits": {"memory": amount}})),
                None,
                "{amount}"
            );
        }
        assert_eq!(merged(json!({"requests": {"cpu": "20"}})), None);
    }
}
