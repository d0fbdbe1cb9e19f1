//! What the readers of other load balancers' pools share.

pub mod addresses;
pub mod advertisement;
pub mod selector;
mod services;

use serde_json::json;

use self::advertisement::{Advertisement, Method};
use self::selector::{NAMESPACES, NODES, Operator, Selector};
use super::input::{CONFIG_MAP, Input, Kind, SERVICE};
use super::output::{self, Origin, Output};
use smartnat_api::pool::{self, AddressBlock};

pub const KINDS: &[Kind] = &[CONFIG_MAP, NAMESPACES.kind, NODES.kind, SERVICE];

pub const NO_SERVICE_SELECTOR: &str = "a pool is granted to namespaces, and cannot select Services";

#[derive(clap::Args)]
#[group(id = "pools")]
pub struct Options {
    /// How to announce kube-vip's pools, and Cilium's that have no L2 announcement policy
    #[arg(
        long,
        env = "SMARTNAT_ANNOUNCE",
        value_name = "HOW",
        ignore_case = true
    )]
    announce: Option<Method>,

    /// kube-vip's ConfigMap, if it is not kube-system/kubevip
    #[arg(
        long,
        env = "SMARTNAT_KUBE_VIP_CONFIGMAP",
        value_name = "NAMESPACE/NAME"
    )]
    pub kube_vip_configmap: Option<String>,
}

pub struct Pool<'a> {
    pub origin: Origin<'a>,
    pub addresses: Vec<AddressBlock>,
    pub auto_assigns: bool,
    pub namespaces: Selector,
    pub advertisement: Option<Advertisement>,
}

impl Options {
    /// For a pool whose source does not say how it is announced.
    pub fn advertisement(&self, origin: &Origin) -> Option<Advertisement> {
        if self.announce.is_none() {
            origin.object.peek().warn(
                "nothing in the input says how its addresses are announced, so they are not; \
                 give --announce Layer2 or --announce BGP",
            );
        }
        self.announce.map(Advertisement::by)
    }
}

/// Makes the AddressPools, and checks that the input's Services would keep their addresses.
pub fn add_all(pools: Vec<Pool>, input: &Input, output: &mut Output) {
    if pools.is_empty() {
        return;
    }
    let granting = (pools.iter()).filter_map(|pool| Some((pool.add(input, output)?, pool)));
    services::check(&granting.collect(), input);
    for object in input.all(NAMESPACES.kind).chain(input.all(NODES.kind)) {
        object.root();
    }
}

impl Pool<'_> {
    /// Returns its new name if the pool grants its addresses. One whose source has an error does not.
    fn add(&self, input: &Input, output: &mut Output) -> Option<String> {
        let object = self.origin.object;
        if self.addresses.is_empty() {
            let name = self.origin.name();
            (object.peek()).fail(&format!(
                "left out: pool {name} has no usable address; list a prefix or a range"
            ));
            return None;
        }
        let addresses = Vec::from_iter(self.addresses.iter().map(ToString::to_string));
        let mut spec = json!({"addresses": addresses});
        if !self.auto_assigns {
            spec["autoAssign"] = false.into();
        }
        if !self.namespaces.selects_all() {
            spec["namespaceSelector"] = self.namespaces.to_json();
        }
        if let Some(advertisement) = &self.advertisement {
            advertisement.write(&mut spec, input, &object.peek());
        }
        output::check::<pool::Spec>("AddressPool", &spec, object);
        if !object.is_faulty() {
            return Some(output.add("AddressPool", &self.origin, spec));
        }
        // It is not left out, because with no pool at all every address may be used.
        let nobody = NAMESPACES.named(Operator::In, []).to_json();
        let closed = json!({"addresses": addresses, "namespaceSelector": nobody});
        let name = output.add("AddressPool", &self.origin, closed);
        object.peek().fail(&format!(
            "AddressPool {name} is granted to no namespace; correct the errors and convert again"
        ));
        None
    }
}
