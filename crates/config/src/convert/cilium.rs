//! Cilium's CiliumLoadBalancerIPPool and CiliumL2AnnouncementPolicy.

use super::document::{Document, SourceField};
use super::input::{Input, Kind};
use super::output::Origin;
use super::pool::advertisement::Advertisement;
use super::pool::selector::{NAMESPACES, Selector};
use super::pool::{NO_SERVICE_SELECTOR, Options, Pool, addresses};
use smartnat_api::pool::AddressBlock;
use smartnat_api::values;

pub const KINDS: &[Kind] = &[POLICY, POOLS[0], POOLS[1]];

const POLICY: Kind = ("cilium.io/v2alpha1", "CiliumL2AnnouncementPolicy");
const POOLS: [Kind; 2] = [
    ("cilium.io/v2", "CiliumLoadBalancerIPPool"),
    ("cilium.io/v2alpha1", "CiliumLoadBalancerIPPool"),
];
/// In a selector of Services, Cilium lets this label stand for the namespace.
const NAMESPACE_LABEL: &str = "io.kubernetes.service.namespace";

struct Policy<'a> {
    object: &'a Document,
    services: Selector,
    advertisement: Advertisement,
}

pub fn pools<'a>(input: &'a Input, options: &Options) -> Vec<Pool<'a>> {
    let policies: Vec<_> = input.all(POLICY).filter_map(policy).collect();
    let objects = POOLS.into_iter().flat_map(|kind| input.all(kind));
    objects.map(|it| pool(it, &policies, options)).collect()
}

fn pool<'a>(object: &'a Document, policies: &[Policy], options: &Options) -> Pool<'a> {
    let spec = object.body("spec");
    spec.only(&[
        "allowFirstLastIPs",
        "blocks",
        "cidrs",
        "disabled",
        "serviceSelector",
    ]);
    refuse_conflict(object);
    let services = Selector::read(&spec.get("serviceSelector"));
    let namespaces = NAMESPACES.by_label(&services, NAMESPACE_LABEL);
    if namespaces.is_none() {
        spec.get("serviceSelector").fail(&format!(
            "{NO_SERVICE_SELECTOR}; select by {NAMESPACE_LABEL} alone"
        ));
    }
    let disabled = spec.get("disabled");
    let is_disabled = disabled.parse(values::boolean) == Some(true);
    if is_disabled {
        disabled.warn("becomes autoAssign: false, so a Service may still ask for its addresses");
    }
    let allows_ends = spec.get("allowFirstLastIPs").parse(values::boolean);
    let mut blocks = Vec::new();
    // The releases that had `cidrs` kept a prefix's ends back by default. Later ones do not.
    for (name, default) in [("blocks", true), ("cidrs", false)] {
        let items = spec.get(name).items();
        blocks.extend((items.iter()).filter_map(|it| block(it, allows_ends.unwrap_or(default))));
    }
    let origin = Origin::cluster_wide(object, &object.key.name);
    Pool {
        addresses: blocks,
        auto_assigns: !is_disabled,
        namespaces: namespaces.unwrap_or_default(),
        advertisement: match policies {
            [] => options.advertisement(&origin),
            _ => advertisement(object, &services, policies),
        },
        origin,
    }
}

fn block(field: &SourceField, allows_ends: bool) -> Option<AddressBlock> {
    field.only(&["cidr", "start", "stop"]);
    if !field.get("cidr").is_empty() {
        field.lose(&["start", "stop"], "Cilium reads only the cidr");
        let prefix = field.get("cidr").parse(values::prefix)?;
        return Some(match allows_ends {
            true => prefix.into(),
            false => addresses::without_ends(prefix),
        });
    }
    let start = field
        .get("start")
        .required("give a cidr, or a start and a stop");
    let start = start.parse(values::address)?;
    match field.get("stop") {
        stop if stop.is_empty() => Some(AddressBlock::Prefix(start.into())),
        stop => stop.parse(|stop| AddressBlock::parse(&format!("{start}-{stop}"))),
    }
}

fn refuse_conflict(pool: &Document) {
    for condition in pool.peek().get("status").get("conditions").items() {
        let says = |name, text| condition.get(name).text() == Some(text);
        if says("type", "cilium.io/PoolConflict") && says("status", "True") {
            condition.fail("Cilium does not use it, since it overlaps another pool; remove one");
        }
    }
}

/// `None` for one that announces no address of a pool.
fn policy(object: &Document) -> Option<Policy<'_>> {
    let spec = object.body("spec");
    spec.only(&[
        "externalIPs",
        "interfaces",
        "loadBalancerIPs",
        "nodeSelector",
        "serviceSelector",
    ]);
    let is_on = |name| spec.get(name).parse(values::boolean) == Some(true);
    if is_on("externalIPs") {
        spec.lose(
            &["externalIPs"],
            "smartnat announces only the addresses of pools",
        );
    }
    if !is_on("loadBalancerIPs") && !object.is_faulty() {
        object.leave_out("spec", "loadBalancerIPs is not true");
        return None;
    }
    let nodes = Selector::read(&spec.get("nodeSelector"));
    Some(Policy {
        object,
        services: Selector::read(&spec.get("serviceSelector")),
        advertisement: Advertisement {
            nodes: (!nodes.selects_all())
                .then_some(nodes)
                .into_iter()
                .collect(),
            interfaces: spec.get("interfaces").texts(),
            ..Advertisement::default()
        },
    })
}

/// A policy counts for a pool only if it announces every Service that the pool is for.
fn advertisement(pool: &Document, services: &Selector, all: &[Policy]) -> Option<Advertisement> {
    let (pool, mut list) = (pool.peek(), Vec::new());
    for policy in all {
        let object = policy.object;
        if object.is_faulty() {
            pool.fail(&format!("{object} has errors; correct them"));
        } else if policy.services.covers(services) {
            list.push((object.to_string(), &policy.advertisement));
        } else {
            pool.warn(&format!(
                "not carried over: {object}, which may select only some of its Services"
            ));
        }
    }
    if list.is_empty() {
        pool.fail(
            "no policy is for all of its Services, and smartnat announces a whole pool; \
             give one the pool's serviceSelector, or none",
        );
    }
    Advertisement::merge(&list, &pool)
}
