//! Decides which TailnetSites are rendered, and reads their routes off Headscale's nodes.

use std::collections::BTreeSet;

use ipnet::IpNet;
use smartnat_api::field::quote;
use smartnat_api::tailnet::status::SiteStatus;
use smartnat_api::tailnet::{self, site};

use super::reason::{ConditionType, Reason};
use super::server::unchecked;
use super::verdict::{Verdict, conditions};
use crate::headscale::Node;
use crate::policy::Additions;
use crate::resource::Site;

pub struct Claim<'a> {
    pub site: &'a Site,
    /// Its prefixes and its routers.
    pub grant: Result<Additions, Verdict>,
}

/// `sites` are those of one Tailnet, oldest first. A site in conflict blocks no other. An invalid one
/// does, since an approval that its mistake allowed would never be withdrawn.
pub fn decide<'a>(tailnet: &tailnet::Spec, sites: &[&'a Site]) -> Vec<Claim<'a>> {
    let mut older = Vec::new();
    let claim = |&site: &&'a Site| {
        let spec = site.spec.as_ref();
        let spec = spec.map_err(|errors| Verdict::no(Reason::Invalid, errors));
        let grant = spec.and_then(|spec| grant(tailnet, spec, &older));
        if grant
            .as_ref()
            .err()
            .is_none_or(|it| it.reason == Reason::Invalid)
        {
            older.push(site);
        }
        Claim { site, grant }
    };
    sites
        .iter()
        .filter(|it| !it.is_deleted)
        .map(claim)
        .collect()
}

/// The status of a site for which nothing is rendered.
pub fn refused(site: &Site, why: Verdict) -> SiteStatus {
    let verdicts = match why.reason {
        Reason::OlderSite | Reason::ReservedNetwork => vec![
            (
                ConditionType::Ready,
                Verdict::no(Reason::RouteConflict, &why.message),
            ),
            (
                ConditionType::RouteConflict,
                Verdict::yes(why.reason, why.message),
            ),
        ],
        _ => vec![(ConditionType::Ready, why)],
    };
    SiteStatus {
        observed_generation: site.generation,
        conditions: conditions(verdicts, site.generation, &site.status.conditions),
        ..SiteStatus::default()
    }
}

/// Without `nodes`, the routes stay as they were last seen.
pub fn describe(site: &Site, grant: &Additions, nodes: Option<&[Node]>) -> SiteStatus {
    let mut status = site.status.clone();
    let [overlap, advertised, approved] = match nodes {
        Some(nodes) => observe(grant, nodes, &mut status),
        None => [unchecked(), unchecked(), unchecked()],
    };
    let offline = nodes.and_then(|it| offline(grant, it));
    let steps = [Some(advertised.clone()), Some(approved.clone()), offline];
    let ready = match nodes {
        Some(_) => Verdict::ready(steps, "every prefix is advertised and approved"),
        None => unchecked(),
    };
    let verdicts = vec![
        (ConditionType::Ready, ready),
        (
            ConditionType::RouteConflict,
            Verdict::no(
                Reason::NoConflict,
                "it overlaps no reserved network or older site",
            ),
        ),
        (ConditionType::UnmanagedOverlap, overlap),
        (ConditionType::Advertised, advertised),
        (ConditionType::Approved, approved),
    ];
    status.observed_generation = site.generation;
    status.conditions = conditions(verdicts, site.generation, &site.status.conditions);
    status
}

fn grant(
    tailnet: &tailnet::Spec,
    spec: &site::Spec,
    older: &[&Site],
) -> Result<Additions, Verdict> {
    let refuse = |reason, (own, theirs): (IpNet, IpNet), whose: String| {
        let message = format!("spec.prefixes: {own} overlaps {theirs} of {whose}; change one");
        Err(Verdict::no(reason, message))
    };
    for network in &tailnet.reserved_networks {
        if let Some(pair) = overlap(&spec.prefixes, &network.prefixes) {
            let whose = format!("the reserved network {}", quote(&network.name));
            return refuse(Reason::ReservedNetwork, pair, whose);
        }
    }
    for other in older {
        if let Some(pair) = overlap(&spec.prefixes, &other.prefixes) {
            let whose = match &other.spec {
                Ok(spec) => format!(
                    "TailnetSite {}, whose owner is {}",
                    other.key,
                    quote(&spec.owner)
                ),
                Err(_) => format!("TailnetSite {}, which is invalid", other.key),
            };
            return refuse(Reason::OlderSite, pair, whose);
        }
    }
    let approvers = match (&spec.advertisers[..], &tailnet.policy) {
        ([], Some(policy)) => &policy.route_approvers,
        (own, _) => own,
    };
    if !approvers.iter().any(|it| it.starts_with("tag:")) {
        let message = "spec.advertisedBy.tags: the Tailnet's routeApprovers have no tag to stand \
                       in; give the tags of the site's routers";
        return Err(Verdict::no(Reason::Invalid, message));
    }
    Ok(Additions {
        routes: spec.prefixes.clone(),
        approvers: approvers.into(),
        ..Additions::default()
    })
}

/// The conditions UnmanagedOverlap, Advertised and Approved.
fn observe(grant: &Additions, nodes: &[Node], status: &mut SiteStatus) -> [Verdict; 3] {
    let (routers, others): (Vec<_>, Vec<_>) = nodes
        .iter()
        .partition(|it| it.has_any_tag(&grant.approvers));
    let offered = |holds: fn(&Node, &IpNet) -> bool| -> BTreeSet<IpNet> {
        let is_held = |prefix: &&IpNet| {
            (routers.iter()).any(|it| it.available_routes.contains(prefix) && holds(it, prefix))
        };
        grant.routes.iter().filter(is_held).copied().collect()
    };
    status.routes_advertised = offered(|_, _| true);
    status.routes_approved = offered(|node, prefix| node.approved_routes.contains(prefix));
    let stranger = others.iter().find_map(|node| {
        // An exit node's routes cover everything.
        let routes = node
            .available_routes
            .iter()
            .filter(|it| it.prefix_len() > 0);
        let (own, theirs) = overlap(&grant.routes, &routes.copied().collect())?;
        let message = format!(
            "node {}, which has none of the site's tags, advertises {theirs}; that overlaps {own}",
            node.id
        );
        Some(Verdict::yes(Reason::Found, message))
    });
    let tags = grant.approvers.join(" or ");
    let advertised = match grant.routes.difference(&status.routes_advertised).next() {
        Some(prefix) => Verdict::no(
            Reason::NotAdvertised,
            format!("no node with {tags} advertises {prefix}; add it to --advertise-routes"),
        ),
        None => Verdict::yes(Reason::Advertised, "a router advertises each prefix"),
    };
    let approved = match grant.routes.difference(&status.routes_approved).next() {
        Some(prefix) => Verdict::no(Reason::NotApproved, not_approved(prefix)),
        None => Verdict::yes(Reason::Approved, "each prefix is approved on a router"),
    };
    let alone = Verdict::no(Reason::NoneFound, "no other node advertises a part of it");
    [stranger.unwrap_or(alone), advertised, approved]
}

/// A node that is offline keeps its routes.
fn offline(grant: &Additions, nodes: &[Node]) -> Option<Verdict> {
    let routers = || {
        nodes
            .iter()
            .filter(|it| it.online && it.has_any_tag(&grant.approvers))
    };
    let is_routed = |prefix: &&IpNet| {
        routers()
            .any(|it| it.available_routes.contains(prefix) && it.approved_routes.contains(prefix))
    };
    let prefix = grant.routes.iter().find(|it| !is_routed(it))?;
    let message = format!("no router of {prefix} is online; see `headscale nodes list`");
    Some(Verdict::no(Reason::RouterOffline, message))
}

pub fn not_approved(prefix: &IpNet) -> String {
    format!(
        "{prefix} is not approved; smartnat approves it once it is advertised and the Tailnet's \
         PolicyApplied is true, or see `headscale nodes approve-routes`"
    )
}

fn overlap(own: &BTreeSet<IpNet>, theirs: &BTreeSet<IpNet>) -> Option<(IpNet, IpNet)> {
    let mut pairs = own
        .iter()
        .flat_map(|a| theirs.iter().map(move |b| (*a, *b)));
    pairs.find(|(a, b)| a.contains(b) || b.contains(a))
}
