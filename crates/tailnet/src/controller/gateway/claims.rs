//! Decides which routes each gateway advertises.

use std::collections::BTreeSet;
use std::time::Duration;

use ipnet::IpNet;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use smartnat_api::tailnet::egress::{Host, Target};
use smartnat_api::tailnet::gateway::Spec;
use smartnat_api::tailnet::status::RoutePlan;
use smartnat_core::tailnet::gateway::Config;

use crate::CONFIG;
use crate::controller::context::Scope;
use crate::controller::reason::Reason;
use crate::controller::store::json_entry;
use crate::controller::verdict::Verdict;
use crate::policy::{Additions, is_node};
use crate::resource::Gateway;
use crate::text::sha256;

/// For how many intervals new routes must stand before they are advertised. Each change reaches
/// every peer, and a rollout of egresses would otherwise make many.
const QUIET_INTERVALS: u32 = 2;

pub struct Claim<'a> {
    pub gateway: &'a Gateway,
    /// What its pod has been told.
    pub stored: Option<Config>,
    /// An error leaves all as it is.
    pub grant: Result<Grant<'a>, Verdict>,
}

pub struct Grant<'a> {
    pub spec: &'a Spec,
    /// Those to advertise now.
    pub routes: BTreeSet<IpNet>,
    pub plan: RoutePlan,
}

/// Of a gateway's Deployment, ConfigMap, identity Secret, Role and load balancer.
pub fn name(gateway: &Gateway) -> String {
    format!("smartnat-gateway-{}", gateway.key.name)
}

/// `targets` are those of the Tailnet's egresses.
pub fn decide<'a>(scope: &Scope, gateways: &[&'a Gateway], targets: &[&Target]) -> Vec<Claim<'a>> {
    let claim = |&gateway: &&'a Gateway| {
        let stored = (scope.context.store).find::<ConfigMap>(&gateway.as_owner(), &name(gateway));
        let stored: Option<Config> = stored.and_then(|it| json_entry(&it, CONFIG));
        let grant = admit(gateway).map(|spec| {
            let applied = stored.as_ref().map(|it| &it.routes);
            let desired = desired(scope, spec, targets, applied);
            let quiet = scope.context.options.tailnet_interval * QUIET_INTERVALS;
            let earlier = &gateway.status.route_plan;
            let (routes, plan) = plan(applied, desired, earlier, (quiet, Timestamp::now()));
            Grant { spec, routes, plan }
        });
        Claim {
            gateway,
            stored,
            grant,
        }
    };
    gateways.iter().map(claim).collect()
}

/// What each of the Tailnet's pods has been told, also those of retained gateways.
pub fn configs(scope: &Scope) -> Vec<Config> {
    let stored = (scope.context.store).labelled::<ConfigMap>(&Gateway::api_resource().kind);
    let configs = stored
        .iter()
        .filter_map(|(_, it)| json_entry::<Config>(it, CONFIG));
    configs.filter(|it| it.tailnet == scope.name).collect()
}

impl Claim<'_> {
    /// A pod that runs on keeps its approvals, even while its gateway is suspended or invalid.
    pub fn additions(&self) -> Additions {
        let (tags, routes) = match (&self.grant, &self.stored) {
            (Ok(grant), _) => (&grant.spec.tags, &grant.routes),
            (Err(_), Some(stored)) => (&stored.tags, &stored.routes),
            (Err(_), None) => return Additions::default(),
        };
        Additions {
            routes: routes.clone(),
            approvers: tags.clone(),
            ..Additions::default()
        }
    }
}

fn admit(gateway: &Gateway) -> Result<&Spec, Verdict> {
    let spec = gateway.spec.as_ref();
    match spec.map_err(|errors| Verdict::no(Reason::Invalid, errors))? {
        _ if gateway.is_deleted => Err(Verdict::no(Reason::Deleting, "it is being deleted")),
        spec if spec.suspend => Err(Verdict::no(
            Reason::Suspended,
            "nothing is made or changed for it; set spec.suspend to false",
        )),
        spec => Ok(spec),
    }
}

/// While Headscale cannot say whether a target is a node, the target stays as it is.
fn desired(
    scope: &Scope,
    spec: &Spec,
    targets: &[&Target],
    applied: Option<&BTreeSet<IpNet>>,
) -> BTreeSet<IpNet> {
    let mut routes = spec.routes.lan.clone();
    routes.insert(spec.service.route);
    let wanted = targets
        .iter()
        .filter(|_| spec.routes.advertise_egress_targets);
    routes.extend(wanted.filter_map(|target| {
        let Host::Address(address) = target.host else {
            return None;
        };
        let is_routed = match scope.server {
            Ok(server) => !is_node(address, &server.nodes),
            Err(_) => applied.is_some_and(|it| it.contains(&address.into())),
        };
        is_routed.then(|| IpNet::from(address))
    }));
    routes
}

/// Returns the routes to advertise now. The first ones do not wait.
pub fn plan(
    applied: Option<&BTreeSet<IpNet>>,
    desired: BTreeSet<IpNet>,
    earlier: &RoutePlan,
    (quiet, now): (Duration, Timestamp),
) -> (BTreeSet<IpNet>, RoutePlan) {
    let hash = |routes: &BTreeSet<IpNet>| Some(sha256(&format!("{routes:?}")));
    let since = (earlier.pending_since.as_ref()).and_then(|it| it.parse::<Timestamp>().ok());
    let since = since.filter(|it| *it <= now && earlier.pending_hash == hash(&desired));
    let since = since.unwrap_or(now);
    let has_waited = now.duration_since(since).unsigned_abs() >= quiet;
    match applied.filter(|it| **it != desired && !has_waited) {
        Some(applied) => {
            let plan = RoutePlan {
                applied_hash: hash(applied),
                pending_hash: hash(&desired),
                pending_since: Some(since.to_string()),
            };
            (applied.clone(), plan)
        }
        None => {
            let plan = RoutePlan {
                applied_hash: hash(&desired),
                ..RoutePlan::default()
            };
            (desired, plan)
        }
    }
}
