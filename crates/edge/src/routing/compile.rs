//! Compiles one host of the table. What is wrong closes only the routes that need it.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::HeaderValue;
use rustls::pki_types::ServerName;
use rustls::{RootCertStore, ServerConfig};
use smartnat_api::route::{Transport, UpstreamTls, path_regex};
use smartnat_api::secret::{CA_CERTIFICATE, TLS_CERTIFICATE, TLS_KEY};
use smartnat_core::edge::{self as table, EdgeFault, Mode, PathMatch, Target};
use smartnat_core::plan::{ObjectRef, Sources};
use smartnat_policy::{Endpoint, Pem, Policy, TerminateTls};
use tokio::sync::Semaphore;

use super::certificate::{self, Certificate};
use super::host::{Backend, CHALLENGE_PATH, Host, Route, RoutePolicy};
use super::memo::{Digest, Memo, digest};
use super::scope::{Bindings, Scope, describe, fault, unusable};
use super::sources::SourceList;
use super::termination::Settings;
use crate::inputs::Inputs;
use crate::limits::{MAX_QUEUED_HASHES, MAX_SIGNED_BODIES_OF_ROUTE};
use crate::observe::Registry;
use crate::remote::{GatewaySlot, Remote};
use crate::upstream::{Dialer, Service, client_config};

pub type Faults = BTreeMap<ObjectRef, EdgeFault>;

/// All that hosts can share with each other, and with their earlier versions.
pub struct Parts {
    pub services: Memo<Target, Service>,
    pub default_tls: (Arc<Settings>, Arc<ServerConfig>),
    self_signed: Certificate,
    certificates: Memo<Digest, Certificate>,
    settings: Memo<Digest, Settings>,
    dialers: Memo<(Transport, String, Digest), Dialer>,
    policies: Memo<(ObjectRef, Digest), RoutePolicy>,
    /// By the address of the list, which the value keeps alive.
    sources: Memo<usize, SourceList>,
    stats: Arc<Registry>,
    gateway: GatewaySlot,
}

impl Parts {
    pub fn new(stats: Arc<Registry>, gateway: GatewaySlot) -> anyhow::Result<Self> {
        let (mut settings, plain) = (Memo::default(), TerminateTls::default());
        let defaults =
            settings.get_or_try(Settings::id(&plain, &[]), || Settings::new(&plain, &[]));
        let defaults = defaults.map_err(anyhow::Error::msg)?;
        let self_signed = Certificate::self_signed()?;
        let config = defaults.config(&self_signed, true);
        Ok(Self {
            services: Memo::default(),
            default_tls: (defaults, config),
            self_signed,
            certificates: Memo::default(),
            settings,
            dialers: Memo::default(),
            policies: Memo::default(),
            sources: Memo::default(),
            stats,
            gateway,
        })
    }

    pub fn prune(&mut self) {
        self.services.prune();
        self.certificates.prune();
        self.settings.prune();
        self.dialers.prune();
        self.policies.prune();
        self.sources.prune();
        self.stats.prune();
    }

    pub fn host(
        &mut self,
        key: &Arc<str>,
        spec: &Arc<table::Host>,
        inputs: &Inputs,
    ) -> (Host, Faults) {
        let namespace = &spec.namespace;
        let scope = Scope { inputs, namespace };
        let certificate = self.certificate(key, spec, scope);
        let settings = self.settings(spec.tls.as_deref(), scope);
        let failure = (settings.as_ref().err()).or(certificate.as_ref().err());
        let failure = failure.cloned();
        let certificate = certificate.ok().flatten();
        let settings = settings.unwrap_or_else(|_| self.default_tls.0.clone());

        let is_exact = !key.contains(['*', '/']);
        let misfit = certificate
            .as_ref()
            .filter(|it| is_exact && !it.covers(key));
        let misfit = misfit.map(|_| {
            let message = format!("the certificate is not for {key}; issue one that has this name");
            fault("InvalidSecret", message)
        });
        let mut faults = Faults::new();
        let routes = spec.routes.iter().map(|it| {
            let (route, fault) = self.route(key, it, scope);
            if let Some(fault) = fault.or_else(|| failure.clone().or(misfit.clone())) {
                faults.entry(it.object.clone()).or_insert(fault);
            }
            route
        });
        let routes = routes.collect();
        let is_http = spec.mode == Mode::Http;
        let config = match &certificate {
            None if is_http && settings.id == self.default_tls.0.id => self.default_tls.1.clone(),
            own => settings.config(own.as_deref().unwrap_or(&self.self_signed), is_http),
        };
        let host = Host {
            key: key.clone(),
            spec: spec.clone(),
            settings,
            config,
            certificate,
            closed: failure.map(|it| it.message.into()),
            routes,
            replaced: Default::default(),
        };
        (host, faults)
    }

    fn certificate(
        &mut self,
        key: &str,
        spec: &table::Host,
        scope: Scope,
    ) -> Result<Option<Arc<Certificate>>, EdgeFault> {
        let from_policy = spec.tls.as_ref().and_then(|it| it.certificate.as_ref());
        let (what, [chain, private]) = match (from_policy, &spec.certificate) {
            (Some((chain, key)), _) => {
                ("terminate-tls".into(), [scope.pem(chain)?, scope.pem(key)?])
            }
            (None, table::Certificate::Secret(name)) => (describe(name), scope.pair(name)?),
            (None, table::Certificate::Automatic) => {
                // The ACME client reports on a stored certificate that is of no use.
                let issued = scope.inputs.issued.certificates.get(key);
                let pair = issued.and_then(|it| Some([it.get(TLS_CERTIFICATE)?, it.get(TLS_KEY)?]));
                return Ok(pair.and_then(|[chain, key]| self.parse(chain, key).ok()));
            }
            (None, table::Certificate::None) => return Ok(None),
        };
        let parsed = self.parse(chain, private);
        parsed.map(Some).map_err(|why| unusable(&what, why))
    }

    fn parse(&mut self, chain: &[u8], key: &[u8]) -> Result<Arc<Certificate>, &'static str> {
        (self.certificates).get_or_try(digest([chain, key]), || Certificate::parse(chain, key))
    }

    fn settings(
        &mut self,
        tls: Option<&TerminateTls>,
        scope: Scope,
    ) -> Result<Arc<Settings>, EdgeFault> {
        let Some(tls) = tls else {
            return Ok(self.default_tls.0.clone());
        };
        let cas: Result<Vec<_>, _> = tls
            .client_cas
            .iter()
            .map(|it| scope.client_ca(it))
            .collect();
        let cas = cas?;
        let settings =
            (self.settings).get_or_try(Settings::id(tls, &cas), || Settings::new(tls, &cas));
        settings.map_err(|why| match tls.client_cas.first() {
            Some(Pem::Secret { name, .. }) => unusable(&format!("Secret \"{name}\""), &why),
            _ => unusable("terminate-tls", &why),
        })
    }

    fn route(
        &mut self,
        host: &Arc<str>,
        spec: &table::Route,
        scope: Scope,
    ) -> (Route, Option<EdgeFault>) {
        let is_for_challenges = match &spec.matches.path {
            PathMatch::Exact(path) | PathMatch::StartsWith(path) => {
                path.starts_with(CHALLENGE_PATH)
            }
            PathMatch::Prefix(path) => format!("{path}/").starts_with(CHALLENGE_PATH),
            PathMatch::Regex(_) => false,
        };
        let mut route = Route {
            regex: None,
            sources: self.source_list(&spec.sources),
            closed: spec.closed.clone(),
            policy: None,
            endpoint: Endpoint {
                id: spec.object.to_string(),
                host: host.rsplit('/').next().unwrap_or_default().to_owned(),
            },
            upstream_host: None,
            backends: Box::default(),
            stats: self.stats.of(host, &spec.object),
            is_for_challenges,
        };
        let fault = self.fill(&mut route, spec, scope).err();
        if let Some(fault) = &fault {
            route
                .closed
                .get_or_insert_with(|| fault.message.as_str().into());
        }
        (route, fault)
    }

    fn fill(
        &mut self,
        route: &mut Route,
        spec: &table::Route,
        scope: Scope,
    ) -> Result<(), EdgeFault> {
        if let PathMatch::Regex(pattern) = &spec.matches.path {
            route.regex = Some(path_regex(pattern).ok_or_else(|| {
                let message = format!("the path {pattern:?} is too complex; write a simpler one");
                fault("Invalid", message)
            })?);
        }
        if route.closed.is_some() {
            return Ok(());
        }
        if let Some(host) = &spec.options.upstream_host {
            route.upstream_host =
                Some(HeaderValue::from_str(host).map_err(|_| {
                    fault("Invalid", format!("{host:?} is not a host; write a name"))
                })?);
        }
        if let Some(policy) = &spec.policy {
            route.policy = Some(self.policy(&spec.object, policy, scope)?);
        }
        let backends = spec.backends.iter().map(|it| self.backend(it, scope));
        route.backends = backends.collect::<Result<_, _>>()?;
        Ok(())
    }

    fn source_list(&mut self, sources: &Sources) -> Arc<SourceList> {
        let address = match sources {
            Sources::Everyone => 0,
            Sources::Only(list) => Arc::as_ptr(list).addr(),
            Sources::Rules(rules) => Arc::as_ptr(rules).addr(),
        };
        (self.sources).get_or_make(address, || SourceList::new(sources))
    }

    fn policy(
        &mut self,
        object: &ObjectRef,
        spec: &table::RoutePolicy,
        scope: Scope,
    ) -> Result<Arc<RoutePolicy>, EdgeFault> {
        let secrets = spec.secrets.iter().map(|it| scope.secret(&scope.own(it)));
        let secrets = secrets.collect::<Result<Vec<_>, _>>()?;
        let text = serde_json::to_vec(&(spec, &secrets)).unwrap_or_default();
        let key = (object.clone(), digest([&text[..]]));
        if let Some(known) = self.policies.get(&key) {
            return Ok(known);
        }
        let lists = spec.ip_policies.iter();
        let lists = lists.map(|(name, sources)| (name.as_str(), self.source_list(sources)));
        let bindings = Bindings {
            scope,
            lists: lists.collect(),
        };
        let reason = match secrets.is_empty() {
            true => "Invalid",
            false => "InvalidSecret",
        };
        let rules = Policy::compile(&spec.documents, &bindings).map_err(|it| fault(reason, it))?;
        let services = spec.services.iter().map(|(origin, service)| {
            let tls = origin.starts_with("https:").then(Box::default);
            let backend = table::Backend {
                weight: 1,
                target: Target::Service(service.clone()),
                transport: Transport {
                    tls,
                    ..Transport::default()
                },
            };
            Ok((origin.clone(), self.backend(&backend, scope)?))
        });
        let services = services.collect::<Result<_, _>>()?;
        Ok(self.policies.get_or_make(key, || RoutePolicy {
            rules,
            services,
            body_room: Arc::new(Semaphore::new(MAX_SIGNED_BODIES_OF_ROUTE)),
            hash_turn: Semaphore::new(1),
            hash_room: Semaphore::new(MAX_QUEUED_HASHES),
        }))
    }

    fn backend(&mut self, spec: &table::Backend, scope: Scope) -> Result<Backend, EdgeFault> {
        let service = (self.services).get_or_make(spec.target.clone(), || match &spec.target {
            Target::Service(key) => Service::new(key.clone()),
            Target::External { host, port } => Service::external(host, *port),
            Target::Connector { binding, .. } => Service::remote(binding.clone()),
        });
        let dialer = match &spec.transport.tls {
            _ if let Target::Connector { account, binding } = &spec.target => {
                let (account, binding) = (account.clone(), binding.clone());
                Arc::new(Dialer::remote(
                    self.gateway.clone(),
                    Remote { account, binding },
                ))
            }
            Some(tls) => self.tls_dialer(spec, tls, scope)?,
            None => {
                let key = (spec.transport.clone(), String::new(), Digest::default());
                (self.dialers).get_or_make(key, || Dialer::new(&spec.transport, None))
            }
        };
        Ok(Backend {
            weight: spec.weight,
            service,
            dialer,
        })
    }

    fn tls_dialer(
        &mut self,
        spec: &table::Backend,
        tls: &UpstreamTls,
        scope: Scope,
    ) -> Result<Arc<Dialer>, EdgeFault> {
        let name = tls
            .server_name
            .clone()
            .unwrap_or_else(|| match &spec.target {
                Target::External { host, .. } => host.to_string(),
                Target::Connector { binding, .. } => binding.to_string(),
                Target::Service(key) => {
                    let (namespace, rest) = key.split_once('/').unwrap_or_default();
                    format!(
                        "{}.{namespace}.svc",
                        rest.split(':').next().unwrap_or_default()
                    )
                }
            });
        let secret = tls.secret.as_ref().map(|it| scope.own(it));
        let data = secret.as_ref().map(|it| scope.secret(it)).transpose()?;
        let part = |key| {
            data.and_then(|it| it.get(key))
                .map_or(&[][..], Vec::as_slice)
        };
        let [ca, chain, private] = [CA_CERTIFICATE, TLS_CERTIFICATE, TLS_KEY].map(part);
        let blame = |why: &str| unusable(&secret.as_ref().map_or("TLS".into(), describe), why);
        let identity = (!private.is_empty()).then(|| self.parse(chain, private));
        let identity = identity.transpose().map_err(blame)?;

        let key = (
            spec.transport.clone(),
            name.clone(),
            digest([ca, chain, private]),
        );
        self.dialers.get_or_try(key, || {
            let mut roots = secret.is_some().then(RootCertStore::empty);
            if let Some(roots) = roots.as_mut().filter(|_| tls.verifies) {
                certificate::add_roots(roots, ca).map_err(blame)?;
            }
            let config = client_config(tls.verifies, roots, identity.map(|it| it.key.clone()));
            let config = config.map_err(|error| blame(&error.to_string()))?;
            let name = ServerName::try_from(name.clone()).map_err(|_| {
                fault(
                    "Invalid",
                    format!("{name:?} is not a TLS server name; write a DNS name"),
                )
            })?;
            Ok(Dialer::new(&spec.transport, Some((config, name))))
        })
    }
}
