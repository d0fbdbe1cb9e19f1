//! MetalLB's pools, advertisements and peers.

mod advertisement;
mod peer;

use std::collections::BTreeSet;

use self::advertisement::Advertisements;
use super::document::{Document, SourceField};
use super::input::{CONFIG_MAP, Input, Kind};
use super::output::{Origin, Output};
use super::pool::selector::{NAMESPACES, Operator, Selector};
use super::pool::{NO_SERVICE_SELECTOR, Pool, addresses};
use smartnat_api::pool::AddressBlock;
use smartnat_api::values;

pub const KINDS: &[Kind] = &[
    BFD_PROFILE,
    BGP_ADVERTISEMENT,
    COMMUNITY,
    L2_ADVERTISEMENT,
    OLD_POOLS[0],
    OLD_POOLS[1],
    PEERS[0],
    PEERS[1],
    POOL,
];

const V1BETA1: &str = "metallb.io/v1beta1";
const BFD_PROFILE: Kind = (V1BETA1, "BFDProfile");
const BGP_ADVERTISEMENT: Kind = (V1BETA1, "BGPAdvertisement");
const COMMUNITY: Kind = (V1BETA1, "Community");
const L2_ADVERTISEMENT: Kind = (V1BETA1, "L2Advertisement");
const POOL: Kind = (V1BETA1, "IPAddressPool");
const OLD_POOLS: [Kind; 2] = [
    (V1BETA1, "AddressPool"),
    ("metallb.io/v1alpha1", "AddressPool"),
];
const PEERS: [Kind; 2] = [("metallb.io/v1beta2", "BGPPeer"), (V1BETA1, "BGPPeer")];

/// Makes the BGPPeers, and returns the pools.
pub fn convert<'a>(input: &'a Input, output: &mut Output) -> Vec<Pool<'a>> {
    refuse_old_config(input);
    refuse_several_installs(input);
    peer::peers(input, output);
    let advertisements = Advertisements::read(input);
    let new = (input.all(POOL)).map(|it| pool(it, &advertisements, input));
    let old = OLD_POOLS.into_iter().flat_map(|kind| input.all(kind));
    let pools: Vec<_> = (new.chain(old.map(|it| old_pool(it, &advertisements)))).collect();
    warn_of_lost_precedence(&pools);
    pools
}

fn pool<'a>(object: &'a Document, advertisements: &Advertisements, input: &Input) -> Pool<'a> {
    let spec = object.body("spec");
    spec.only(&[
        "addresses",
        "autoAssign",
        "avoidBuggyIPs",
        "serviceAllocation",
    ]);
    Pool {
        namespaces: namespaces(&spec.get("serviceAllocation"), input),
        advertisement: advertisements.of(object),
        ..unannounced(&spec)
    }
}

/// The kind of MetalLB 0.13 and before, which holds its own advertisements.
fn old_pool<'a>(object: &'a Document, advertisements: &Advertisements) -> Pool<'a> {
    let spec = object.body("spec");
    let own = ["bgpAdvertisements", "protocol"];
    spec.only(&[&own[..], &["addresses", "autoAssign", "avoidBuggyIPs"]].concat());
    Pool {
        advertisement: advertisements.inside(&spec),
        ..unannounced(&spec)
    }
}

fn unannounced<'a>(spec: &SourceField<'a>) -> Pool<'a> {
    let list = spec.get("addresses").items();
    let mut blocks = Vec::from_iter(list.iter().filter_map(|it| it.parse(AddressBlock::parse)));
    let avoid = spec.get("avoidBuggyIPs");
    if avoid.parse(values::boolean) == Some(true) {
        blocks = Vec::from_iter(blocks.into_iter().flat_map(addresses::without_0_and_255));
        if blocks.iter().copied().any(addresses::has_0_or_255) {
            avoid.warn(
                "smartnat picks no address that ends in .0 or .255 from a prefix, \
                 but a Service may ask for one",
            );
        }
    }
    Pool {
        origin: Origin::cluster_wide(spec.object, &spec.object.key.name),
        addresses: blocks,
        auto_assigns: spec.get("autoAssign").parse(values::boolean) != Some(false),
        namespaces: Selector::default(),
        advertisement: None,
    }
}

fn namespaces(allocation: &SourceField, input: &Input) -> Selector {
    allocation.only(&[
        "namespaceSelectors",
        "namespaces",
        "priority",
        "serviceSelectors",
    ]);
    if allocation
        .get("priority")
        .parse(number)
        .is_some_and(|it| it > 0)
    {
        allocation.lose(&["priority"], "pools have no priority");
    }
    refuse_service_selectors(
        allocation,
        &format!("{NO_SERVICE_SELECTOR}; list their namespaces instead"),
    );
    let mut selectors = Selector::read_all(&allocation.get("namespaceSelectors"));
    let names = allocation.get("namespaces").texts();
    if !names.is_empty() {
        selectors.push(NAMESPACES.named(Operator::In, names.iter().map(|it| &**it)));
    }
    NAMESPACES.any_of(&selectors, input, allocation)
}

fn refuse_service_selectors(parent: &SourceField, message: &str) {
    let field = parent.get("serviceSelectors");
    let selectors = Selector::read_all(&field);
    if !selectors.is_empty() && !selectors.iter().any(Selector::selects_all) {
        field.fail(message);
    }
}

/// MetalLB tries a namespace's own pools before those that are for everyone.
fn warn_of_lost_precedence(pools: &[Pool]) {
    let automatic = || pools.iter().filter(|it| it.auto_assigns);
    let Some(general) = automatic().find(|it| it.namespaces.selects_all()) else {
        return;
    };
    for own in automatic().filter(|it| !it.namespaces.selects_all()) {
        let spec = own.origin.object.peek().get("spec");
        spec.get("serviceAllocation").warn(&format!(
            "a new Service of these namespaces may get an address of pool {} instead; \
             have it name its pool, or keep them out of that one",
            general.origin.name()
        ));
    }
}

/// Objects refer to each other by name alone, and one install reads only its own namespace.
fn refuse_several_installs(input: &Input) {
    let objects = || KINDS.iter().flat_map(|kind| input.all(*kind));
    let placed = objects().filter(|it| !it.peek().get("metadata").get("namespace").is_empty());
    let namespaces: BTreeSet<_> = placed.map(|it| &it.key.namespace).collect();
    if let [first, second, ..] = *Vec::from_iter(namespaces) {
        for object in objects() {
            object.peek().fail(&format!(
                "MetalLB's objects are in both {first} and {second}, and it reads only its own \
                 namespace; convert the objects of that one"
            ));
        }
    }
}

fn refuse_old_config(input: &Input) {
    for object in input.all(CONFIG_MAP) {
        let config = object.peek().get("data").get("config");
        if config
            .text()
            .is_some_and(|it| it.contains("address-pools:"))
        {
            object.root();
            config.fail(
                "left out: this is the format of MetalLB 0.12 and before; \
                 turn it into resources with MetalLB's configmaptocrs, and convert those",
            );
        }
    }
}

fn number(text: &str) -> Result<u32, String> {
    // Some JSON writers give every number a fraction, and kubectl accepts that.
    let number = text.strip_suffix(".0").unwrap_or(text).parse();
    number.map_err(|_| format!("is not a number from 0 to {}", u32::MAX))
}
