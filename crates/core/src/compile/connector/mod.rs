//! Compiles the objects of a connector: into the table of its own edge, and into its wishes.
//!
//! Hosts are compiled as on a NAT node, with the gateway's offers for pools. Ports are the gateway's to
//! allocate.

mod hosts;
mod ports;
mod requests;

use std::collections::BTreeSet;
use std::sync::Arc;

use smartnat_api::kind::Kind;
use smartnat_api::meta::Key;
use smartnat_api::object::Spec;
use smartnat_api::status::Reason;

pub use self::requests::Requests;
use super::cache::Cache;
use super::intent::{Intent, by_age};
use super::{Compiled, Problem, Snapshot, edge, users};
use crate::edge::{Port, Site, Table};
use crate::plan::Plan;
use crate::tunnel::Offer;

pub fn compile(snapshot: &Snapshot, cache: &mut Cache) -> Compiled {
    let intents = by_age(snapshot.objects.iter()).map(|(id, object)| {
        let mut intent = Intent::new(id, object);
        if let Err(message) = &object.spec {
            (intent.outcome).report(Problem::new(Reason::Invalid, message.clone()));
        } else if !id.kind.is_for_connector() {
            let message = format!(
                "a connector does not serve the kind {}; use a Tunnel or an Ingress",
                id.kind
            );
            intent
                .outcome
                .report(Problem::new(Reason::Unservable, message));
            intent.spec = None;
        }
        intent
    });
    let mut intents: Vec<_> = intents.collect();
    let mut hosted = edge::host_offered(snapshot, &mut intents, cache);
    let mut requests = Requests::default();
    hosts::wish(&hosted.hosts, &intents, &mut requests);
    ports::wish(snapshot, &mut intents, (&mut hosted, cache), &mut requests);
    requests.limit(&mut intents);
    let has_wishes = [Kind::Tunnel, Kind::Ingress, Kind::Domain, Kind::TcpEndpoint];
    let troubled = intents.iter().filter(|it| has_wishes.contains(&it.id.kind));
    let troubled = troubled.filter(|it| {
        it.outcome.problem.as_ref().is_some_and(|it| {
            it.reason < Reason::ServiceNotFound || it.reason == Reason::CapacityExceeded
        })
    });
    requests.note_keys(&intents, &snapshot.own_keys);
    requests.doubt(troubled.map(|it| it.id));
    cache.prune();
    users::list(snapshot, &mut intents);

    let offers = snapshot.offers.iter().map(|(_, it)| it);
    let site = Site {
        ports: offers.clone().flat_map(ports_of).collect(),
        public_addresses: offers
            .map(|it| (it.pool.clone(), it.addresses.clone()))
            .collect(),
        allows_external_upstreams: snapshot.settings.allow_external_upstreams,
        requires_domain: snapshot.settings.require_domain,
        ..Site::default()
    };
    let table = Table {
        site: edge::reuse(Some(&snapshot.last_table.site), site),
        hosts: hosted.hosts,
        endpoints: hosted.endpoints,
    };
    let plan = Plan {
        edge: edge::reuse(Some(&snapshot.last_table), table),
        ..Plan::default()
    };
    // Without offers no object has its host, and its reservation must not go for that.
    hosted.changes.retain(|_| !snapshot.offers.is_empty());
    Compiled {
        plan: Arc::new(plan),
        outcomes: intents
            .into_iter()
            .map(|it| (it.id.clone(), it.outcome))
            .collect(),
        domain_changes: hosted.changes,
        requests,
        ..Compiled::default()
    }
}

impl Snapshot {
    /// For a check without a gateway: it offers every pool that an object names.
    pub fn assume_gateway(&mut self) {
        let named = self.objects.values().filter_map(|it| match &it.spec {
            Ok(Spec::Domain(spec)) => spec.pool.as_deref(),
            _ => it.routing()?.pool.as_deref(),
        });
        let offers = BTreeSet::from_iter(named.chain(["gateway"]))
            .into_iter()
            .map(|pool| {
                let offer = Offer {
                    pool: pool.into(),
                    base_domain: Some(format!("{pool}.invalid")),
                    http_port: 80,
                    https_port: 443,
                    auto_assigns: true,
                    ..Offer::default()
                };
                (Kind::AddressPool.id(Key::new("", pool)), offer)
            });
        self.offers = offers.collect();
    }
}

/// Nothing listens on these here. `explain`, redirects and the policies' own requests go by them.
fn ports_of(offer: &Offer) -> impl Iterator<Item = Port> {
    offer.addresses.iter().flat_map(|address| {
        [offer.http_port, offer.https_port].map(|port| Port {
            address: (*address, port).into(),
            is_tls: port == offer.https_port,
            pool: offer.pool.clone(),
            https_port: offer.https_port,
            takes_connectors: false,
            is_floating: false,
            relay: None,
        })
    })
}
