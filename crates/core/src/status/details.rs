//! The part of a status that differs by kind, and the columns of `kubectl get`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::net::IpAddr;

use ipnet::IpNet;
use smartnat_api::balancer::{BalancerDetails, LoadBalancer};
use smartnat_api::domain::{DnsRecord, DomainDetails};
use smartnat_api::ingress::{Address, Addresses, IngressDetails};
use smartnat_api::ip_policy::PolicyDetails;
use smartnat_api::kind::Kind;
use smartnat_api::mapping::{ConfiguredAddress, MappingDetails};
use smartnat_api::object::{Object, Spec};
use smartnat_api::pool::{EdgeDetails, PoolDetails};
use smartnat_api::publication::Access;
use smartnat_api::route::Mode;
use smartnat_api::routing::Routing;
use smartnat_api::status::{GrantedPort, NoDetails, Summary};
use smartnat_api::tcp_endpoint::EndpointDetails;
use smartnat_api::traffic_policy::UserDetails;
use smartnat_api::tunnel::TunnelDetails;
use smartnat_api::{Details, values};

use crate::compile::{Announcements, Facts, Hosting, Outcome};
use crate::plan::{Backends, Sources};

/// The most pod addresses in one status, over all its public addresses, so that it fits in etcd.
const MAX_POD_IPS: usize = 8192;
const MAX_USERS: usize = 256;

/// Lists of granted ports are records, and have the pool's own addresses. All else shows the public ones.
pub fn details(
    kind: Kind,
    object: &Object,
    outcome: &Outcome,
    announcements: &Announcements,
    is_served: impl Fn(IpAddr) -> bool,
) -> Details {
    let spec = object.spec.as_ref().ok();
    let shown = |port: GrantedPort| GrantedPort {
        address: announcements.public(port.address),
        ..port
    };
    let own = outcome.ports().next();
    let first = own.map(shown);
    let summary = || summary(spec, outcome, announcements);
    match kind {
        Kind::Mapping => Details::Mapping(overview(spec, outcome, summary(), is_served)),
        Kind::TunnelAccount => Details::TunnelAccount(match &outcome.facts {
            Facts::Account(usage) => usage.clone(),
            _ => Default::default(),
        }),
        Kind::TunnelBinding => Details::TunnelBinding(binding(object, outcome, first)),
        Kind::Tunnel => Details::Tunnel(TunnelDetails {
            url: (first.map(|port| port.listener().to_string()))
                .or_else(|| url(object.routing()?, outcome.hosting()?))
                .unwrap_or_default(),
            pool: serving_pool(object, outcome),
            ports: outcome.record(),
            summary: summary(),
        }),
        Kind::Service => Details::Service(BalancerDetails {
            load_balancer: LoadBalancer::new(&Vec::from_iter(
                outcome.record().into_iter().map(shown),
            )),
            summary: Some(summary()),
        }),
        Kind::TcpEndpoint => Details::TcpEndpoint(EndpointDetails {
            host: first.map(|port| port.address),
            address: own.filter(|_| own != first).map(|port| port.address),
            port: first.map(|port| port.port),
            adopted: outcome.facts == Facts::Adopted,
        }),
        Kind::IpPolicy => Details::IpPolicy(policy(spec, &outcome.facts)),
        Kind::AddressPool => Details::AddressPool(PoolDetails {
            edge: own.map(|_| EdgeDetails {
                base_domain: (object.edge_record.as_ref())
                    .and_then(|it| Some(it.base_domain.as_deref()?.into())),
                addresses: Vec::from_iter(
                    outcome
                        .addresses()
                        .iter()
                        .map(|it| announcements.public(*it)),
                ),
                ports: outcome.record(),
            }),
            ..match &outcome.facts {
                Facts::Pool { details, .. } => (**details).clone(),
                _ => PoolDetails::default(),
            }
        }),
        Kind::Ingress => Details::Ingress(IngressDetails {
            load_balancer: Addresses {
                ingress: Vec::from_iter(
                    public_addresses(outcome).map(|it| Address { ip: Some(it) }),
                ),
            },
            summary: Some(summary()),
        }),
        Kind::Domain => Details::Domain(DomainDetails {
            pool: serving_pool(object, outcome),
            ..domain(outcome)
        }),
        Kind::DomainReservation => Details::DomainReservation(NoDetails {}),
        Kind::TrafficPolicy => {
            let PolicyDetails {
                user_count, users, ..
            } = policy(spec, &outcome.facts);
            Details::TrafficPolicy(UserDetails { user_count, users })
        }
        Kind::PortReservation => Details::PortReservation(NoDetails {}),
        Kind::BgpPeer => Details::BgpPeer(Default::default()),
    }
}

/// The first `shown` items and a count of the rest, such as `a,b+3`.
pub fn list_briefly(items: impl ExactSizeIterator<Item = impl Display>, shown: usize) -> String {
    let more = items.len().saturating_sub(shown);
    let texts: Vec<_> = items.take(shown).map(|item| item.to_string()).collect();
    match more {
        0 => texts.join(","),
        _ => format!("{}+{more}", texts.join(",")),
    }
}

fn overview(
    spec: Option<&Spec>,
    outcome: &Outcome,
    summary: Summary,
    is_served: impl Fn(IpAddr) -> bool,
) -> MappingDetails {
    let refusal = outcome.problem.as_ref();
    let refusal = refusal.filter(|problem| problem.reason.refuses_spec());
    let pods = pods(outcome);
    let limit = MAX_POD_IPS.min(outcome.listing_limit());
    let served = pods
        .iter()
        .filter(|(address, _)| spec.is_some() && is_served(**address));
    let configured = served.map(|(address, lists)| {
        let shown = Backends::first_pods(lists.iter().copied(), limit / pods.len());
        let pod_ips = shown.iter().map(ToString::to_string).collect();
        (address.to_string(), ConfiguredAddress { pod_ips })
    });
    MappingDetails {
        invalid: refusal.map_or("no", |it| &it.message).into(),
        service_vip: (outcome.service_vip.map(|it| it.to_string())).unwrap_or_default(),
        configured_addresses: configured.collect(),
        ports: outcome.record(),
        summary,
    }
}

fn policy(spec: Option<&Spec>, facts: &Facts) -> PolicyDetails {
    let users = match facts {
        Facts::Users(users) => &users[..],
        _ => &[],
    };
    let shown = users.iter().take(MAX_USERS);
    PolicyDetails {
        rule_count: match spec {
            Some(Spec::IpPolicy(spec)) => spec.rules.list.len(),
            _ => 0,
        },
        user_count: users.len(),
        users: shown
            .map(|id| format!("{}/{}", id.kind, id.key.name))
            .collect(),
    }
}

/// Those of its pools' edges, unless only `forward-internal` reaches it.
fn public_addresses(outcome: &Outcome) -> impl Iterator<Item = IpAddr> {
    let hosting = outcome.hosting().into_iter();
    let hosting = hosting.filter(|it| !it.hosts.iter().all(|name| values::is_internal(name)));
    let addresses = hosting.flat_map(|it| &it.sites).flat_map(|it| &it.public);
    addresses.copied().collect::<BTreeSet<_>>().into_iter()
}

/// While it has none, the one that it had, so that it returns there.
fn serving_pool(object: &Object, outcome: &Outcome) -> Option<String> {
    let hosts = outcome.hosting().map_or(&[][..], |it| &it.hosts);
    let is_public = outcome.grants.is_empty() && !hosts.iter().any(|it| values::is_internal(it));
    let record = object.edge_record.as_ref().filter(|_| is_public)?;
    Some(record.pools.first()?.to_string())
}

/// The key of a `.internal` host starts with its namespace.
fn host_name(key: &str) -> &str {
    key.rsplit('/').next().unwrap_or(key)
}

fn url(routing: &Routing, hosting: &Hosting) -> Option<String> {
    let host = host_name(hosting.hosts.first()?);
    let site = hosting.sites.first().filter(|_| !values::is_internal(host));
    Some(match (routing.mode, site.map_or(443, |it| it.https_port)) {
        (Mode::Http, 443) => format!("https://{host}"),
        (Mode::Http, port) => format!("https://{host}:{port}"),
        (Mode::Tls | Mode::Passthrough, port) => format!("tls://{host}:{port}"),
    })
}

/// `port` is the granted one, as clients dial it.
fn binding(object: &Object, outcome: &Outcome, port: Option<GrantedPort>) -> TunnelDetails {
    let hosting = outcome.hosting();
    let host = hosting.and_then(|it| Some((it.hosts.first()?, it.sites.first()?.https_port)));
    let (url, addresses, ports) = match (port, host) {
        (Some(it), _) => (
            it.listener().to_string(),
            it.address.to_string(),
            format!("{}/{}", it.port, it.protocol),
        ),
        (_, Some((name, 443))) => (
            format!("https://{name}"),
            name.to_string(),
            "443/tcp".into(),
        ),
        (_, Some((name, port))) => (
            format!("https://{name}:{port}"),
            name.to_string(),
            format!("{port}/tcp"),
        ),
        _ => Default::default(),
    };
    let users = object.binding().into_iter().flat_map(|it| &it.users);
    let serving = Vec::from_iter(users.filter(|it| it.mode.is_some()));
    let rules = BTreeSet::from_iter(serving.iter().flat_map(|it| it.sources.iter()));
    let listed = rules
        .iter()
        .map(|(net, admits)| format!("{}{net}", if **admits { "" } else { "not " }));
    let is_open = serving
        .iter()
        .any(|it| Sources::from_rules(&it.sources) == Sources::Everyone);
    TunnelDetails {
        url,
        pool: serving_pool(object, outcome),
        ports: outcome.record(),
        summary: Summary {
            addresses,
            ports,
            backends: serving.len(),
            sources: if is_open {
                "OPEN".into()
            } else {
                list_briefly(listed, 1)
            },
        },
    }
}

fn domain(outcome: &Outcome) -> DomainDetails {
    let hosting = outcome.hosting();
    let name = hosting.and_then(|it| it.hosts.first()).map_or("", |it| it);
    let records = public_addresses(outcome).map(|address| DnsRecord {
        r#type: if address.is_ipv4() { "A" } else { "AAAA" }.into(),
        name: name.into(),
        value: address.to_string(),
    });
    DomainDetails {
        domain: name.into(),
        adopted: hosting.is_some_and(|it| it.is_adopted),
        dns_records: records.collect(),
        ..DomainDetails::default()
    }
}

fn hosting_summary(routing: &Routing, outcome: &Outcome, hosting: &Hosting) -> Summary {
    let addresses: Vec<_> = public_addresses(outcome).collect();
    let sites = hosting.sites.iter().filter(|_| !addresses.is_empty());
    let ports: BTreeSet<_> = (sites.flat_map(|it| match routing.mode {
        Mode::Http => [it.http_port, it.https_port],
        Mode::Tls | Mode::Passthrough => [it.https_port; 2],
    }))
    .collect();
    let own = sources(&routing.access, &[], &Vec::from_iter(outcome.addresses()));
    Summary {
        addresses: list_briefly(hosting.hosts.iter().map(|it| host_name(it)), 1),
        ports: list_briefly(ports.iter().map(|port| format!("{port}/tcp")), 2),
        backends: hosting.pods,
        sources: own,
    }
}

/// The lists of backends, by public address.
fn pods(outcome: &Outcome) -> BTreeMap<IpAddr, Vec<&Backends>> {
    let mut pods = BTreeMap::<_, Vec<_>>::new();
    for grant in &outcome.grants {
        let lists = pods.entry(grant.port.address).or_default();
        lists.push(&*grant.backends);
    }
    pods
}

fn summary(spec: Option<&Spec>, outcome: &Outcome, announcements: &Announcements) -> Summary {
    if let Some((routing, hosting)) = spec.and_then(Spec::routing).zip(outcome.hosting()) {
        return hosting_summary(routing, outcome, hosting);
    }
    let Some(publication) = spec.and_then(Spec::publication) else {
        return Summary::default();
    };
    let pods = pods(outcome);
    let (addresses, ports): (Vec<_>, Vec<_>) = match spec {
        // As written, so that a refused port shows too.
        Some(Spec::Mapping(spec)) => {
            let ports = spec.ports.iter().enumerate().map(|(index, entry)| {
                let mut allocated = outcome
                    .ports()
                    .filter(|it| it.allocated && entry.port.is_none());
                let number = match &outcome.facts {
                    Facts::ServicePorts(numbers) => numbers.get(index).copied(),
                    _ => entry.service_port.number(None, entry.protocol),
                };
                match allocated
                    .find(|it| it.protocol == entry.protocol && Some(it.service_port) == number)
                {
                    Some(it) => format!("{}/{}", it.port, it.protocol),
                    None => entry.to_string(),
                }
            });
            let addresses = match spec.pool {
                Some(_) => {
                    let recorded = outcome.record().into_iter().map(|it| it.address);
                    Vec::from_iter(recorded.collect::<BTreeSet<_>>())
                }
                None => spec.addresses.to_vec(),
            };
            (addresses, ports.collect())
        }
        _ => {
            let ports: BTreeSet<_> = outcome.ports().map(|it| (it.port, it.protocol)).collect();
            let ports = ports
                .iter()
                .map(|(port, protocol)| format!("{port}/{protocol}"));
            (pods.keys().copied().collect(), ports.collect())
        }
    };
    let counts = pods.into_values().map(Backends::count_pods);
    let denied: Vec<_> = match spec {
        Some(Spec::Service(spec)) => spec.denied().collect(),
        _ => Vec::new(),
    };
    Summary {
        addresses: list_briefly(addresses.iter().map(|it| announcements.public(*it)), 1),
        ports: list_briefly(ports.iter(), 2),
        // A dual-stack pod has an address in each family, so a union would count it twice.
        backends: counts.max().unwrap_or_default(),
        sources: sources(&publication.access, &denied, &addresses),
    }
}

fn sources(access: &Access, denied: &[&IpNet], addresses: &[IpAddr]) -> String {
    let narrowing = access.sources.as_deref().filter(|prefixes| {
        let mut everything = prefixes.iter().filter(|prefix| prefix.prefix_len() == 0);
        !everything.any(|prefix| addresses.iter().any(|address| prefix.contains(address)))
    });
    let policies = access.policies.iter().map(|name| name as &dyn Display);
    let prefixes = narrowing
        .into_iter()
        .flatten()
        .map(|prefix| prefix as &dyn Display);
    let all: Vec<_> = policies.chain(prefixes).collect();
    match all.is_empty() {
        true if denied.is_empty() => "OPEN".into(),
        true => format!("not {}", list_briefly(denied.iter(), 1)),
        false => list_briefly(all.iter(), 1),
    }
}
