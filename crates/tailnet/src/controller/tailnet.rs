//! Reconciles one Tailnet and the objects that name it.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use smartnat_api::tailnet::Spec;
use smartnat_api::tailnet::status::TailnetStatus;
use tokio::time::Instant;

use super::claims::Claims;
use super::context::{Context, Scope};
use super::hosts::Hosts;
use super::members::{Found, Members};
use super::policy::{self, PolicyReconciler, Screened};
use super::reason::{ConditionType, Reason};
use super::resources::FINALIZER;
use super::server::{self, ServerState};
use super::verdict::{Verdict, Verdicts, conditions};
use super::{api_key, egress, gateway, ingress, site};
use crate::policy::Contents;
use crate::resource::Tailnet;

/// Ready ignores these, which only explain others or concern a gateway.
const INFORMATIVE: [ConditionType; 3] = [
    ConditionType::UsersUnique,
    ConditionType::PolicyMode,
    ConditionType::SplitDNS,
];
const MAX_BACKOFF_INTERVALS: u32 = 4;

/// What is remembered of a Tailnet between reconciliations.
#[derive(Default)]
pub struct TailnetReconciler {
    backoff: Option<Backoff>,
    screened: Option<Screened>,
}

/// The last failure to read the server, which is repeated until the next attempt.
struct Backoff {
    generation: i64,
    pause: Duration,
    until: Instant,
    why: Verdict,
    verdicts: Verdicts,
}

pub struct Outcome<'a> {
    /// `None` once the Tailnet is gone.
    pub status: Option<TailnetStatus>,
    pub found: Found<'a>,
}

impl TailnetReconciler {
    /// `spec` is an error for a refused Tailnet, whose pods then keep running as they are.
    pub async fn reconcile<'a>(
        &mut self,
        context: &Context<'_>,
        tailnet: &Tailnet,
        spec: Result<&Spec, Verdict>,
        members: &Members<'a>,
    ) -> Outcome<'a> {
        let mut status = tailnet.status.clone();
        let (mut verdicts, found) = match spec.clone() {
            Ok(spec) => (self.serve(context, (tailnet, spec), members, &mut status)).await,
            Err(refusal) => {
                let message = format!("Tailnet {}: {}", tailnet.key, refusal.message);
                let found = members.leave(context, &message).await;
                (vec![(ConditionType::Ready, refusal)], found)
            }
        };
        if tailnet.is_deleted {
            let Err(why) = finalize(context, tailnet, spec.ok(), (members, &found)).await else {
                return Outcome {
                    status: None,
                    found,
                };
            };
            let message =
                format!("{why}. To delete it regardless, remove the finalizer {FINALIZER}");
            verdicts[0].1 = Verdict::no(Reason::Deleting, message);
        }
        status.observed_generation = tailnet.generation;
        status.conditions = conditions(verdicts, tailnet.generation, &tailnet.status.conditions);
        Outcome {
            status: Some(status),
            found,
        }
    }

    async fn serve<'a>(
        &mut self,
        context: &Context<'_>,
        (tailnet, spec): (&Tailnet, &Spec),
        members: &Members<'a>,
        status: &mut TailnetStatus,
    ) -> (Verdicts, Found<'a>) {
        let (store, owner) = (&context.store, tailnet.as_owner());
        let mut obstacle = None;
        if !tailnet.is_deleted {
            obstacle = context.tailnets.set_finalizer(tailnet, true).await.err();
        }
        let (mut server, mut verdicts) = self.inspect(context, (tailnet, spec), status).await;
        let base = match (&spec.policy, &members.unlisted) {
            (Some(_), Some(why)) => Some(Err(why.clone())),
            (Some(settings), None) => Some(policy::read_base(store, settings).await),
            (None, _) => None,
        };
        let written = base.iter().flatten().find_map(|it| Contents::of(it));
        let live = server.iter().find(|it| base.is_none() && it.policy.is_ok());
        let own_rules = written.as_ref().or(live.map(|it| &it.contents));
        let claims = Claims::decide(
            &scope(context, (tailnet, spec), &server),
            members,
            own_rules,
        );
        let (mut config_maps, mut rejected) = (Vec::new(), BTreeMap::new());
        if let Some((settings, base)) = spec.policy.as_ref().zip(base) {
            let mut policy = PolicyReconciler {
                context,
                tailnet,
                settings,
                claims: &claims,
                screened: &mut self.screened,
                rejected,
            };
            let server = server.as_mut().ok();
            verdicts.extend(policy.reconcile(base, server, &mut status.policy).await);
            rejected = policy.rejected;
            config_maps.extend([&*settings.rendered_config_map, &settings.base_config_map]);
        } else {
            status.policy = None;
        }

        let scope = scope(context, (tailnet, spec), &server);
        let (found, hosts) = provide(&scope, &claims, &rejected).await;
        if members.unlisted.is_none() {
            ingress::revoke_orphans(&scope, &members.ingresses).await;
        }
        if let Some(name) = &spec.dns.hosts_config_map {
            let verdict = match &members.unlisted {
                Some(why) => why.clone(),
                None => hosts.write(store, &owner, name).await,
            };
            verdicts.push((ConditionType::HostsRendered, verdict));
            config_maps.push(name);
        }
        let split_dns = gateway::split_dns(&claims.gateways);
        verdicts.extend(split_dns.map(|it| (ConditionType::SplitDNS, it)));
        let pruned = store.prune::<ConfigMap>(&owner, &config_maps).await;

        let matters = |(kind, verdict): &&(ConditionType, Verdict)| {
            !INFORMATIVE.contains(kind) && verdict.reason != Reason::DryRun
        };
        let mut failed = verdicts.iter().filter(matters).map(|(_, it)| it);
        let failed = failed.find(|it| it.status == Some(false)).cloned();
        let ready = failed.or(obstacle).or(pruned.err());
        let ready = ready
            .unwrap_or_else(|| Verdict::yes(Reason::Connected, "Headscale accepts the controller"));
        verdicts.insert(0, (ConditionType::Ready, ready));
        (verdicts, found)
    }

    /// Reads the server, with exponential backoff after a failure. A new spec resets the backoff.
    async fn inspect(
        &mut self,
        context: &Context<'_>,
        (tailnet, spec): (&Tailnet, &Spec),
        status: &mut TailnetStatus,
    ) -> (Result<ServerState, Verdict>, Verdicts) {
        self.backoff
            .take_if(|it| it.generation != tailnet.generation);
        if let Some(backoff) = self.backoff.as_ref().filter(|it| Instant::now() < it.until) {
            return (Err(backoff.why.clone()), backoff.verdicts.clone());
        }
        let (server, verdicts) = server::inspect(&context.store, tailnet, spec, status).await;
        let interval = context.options.tailnet_interval;
        let pause = self.backoff.take().map_or(interval / 4, |it| it.pause * 2);
        let pause = pause.min(interval * MAX_BACKOFF_INTERVALS);
        self.backoff = server.as_ref().err().map(|why| Backoff {
            generation: tailnet.generation,
            pause,
            until: Instant::now() + pause,
            why: why.clone(),
            verdicts: verdicts.clone(),
        });
        (server, verdicts)
    }
}

fn scope<'a>(
    context: &'a Context<'a>,
    (tailnet, spec): (&'a Tailnet, &'a Spec),
    server: &'a Result<ServerState, Verdict>,
) -> Scope<'a> {
    Scope {
        context,
        name: &tailnet.key.name,
        tailnet: spec,
        server: server.as_ref(),
    }
}

/// Gateways come last, since their zones have the others' names.
async fn provide<'a>(
    scope: &Scope<'_>,
    claims: &Claims<'a>,
    rejected: &BTreeMap<String, Verdict>,
) -> (Found<'a>, Hosts) {
    let (mut found, mut hosts) = (Found::default(), Hosts::default());
    for claim in &claims.egresses {
        let findings = egress::reconcile(scope, claim, &mut hosts).await;
        found.egresses.extend(findings.map(|it| (claim.egress, it)));
    }
    for claim in &claims.ingresses {
        let rejection = rejected.get(&claim.ingress.uid);
        let findings = ingress::reconcile(scope, claim, rejection, &mut hosts).await;
        (found.ingresses).extend(findings.map(|it| (claim.ingress, it)));
    }
    let nodes = scope.server.ok().map(|it| &it.nodes[..]);
    for site::Claim { site, grant } in &claims.sites {
        let status = match (grant, rejected.get(&site.uid)) {
            (Err(why), _) | (_, Some(why)) => site::refused(site, why.clone()),
            (Ok(grant), None) => site::describe(site, grant, nodes),
        };
        found.sites.push((site, status));
    }
    for claim in &claims.gateways {
        let rejection = rejected.get(&claim.gateway.uid);
        let findings = gateway::reconcile(scope, claim, rejection, &hosts).await;
        (found.gateways).extend(findings.map(|it| (claim.gateway, it)));
    }
    (found, hosts)
}

/// Expires the working key and removes the finalizer. It waits until the objects are gone that
/// need that key to remove their nodes.
async fn finalize(
    context: &Context<'_>,
    tailnet: &Tailnet,
    spec: Option<&Spec>,
    (members, found): (&Members<'_>, &Found<'_>),
) -> Result<(), String> {
    let (store, dependents) = (&context.store, found.dependents());
    if let Some(why) = &members.unlisted {
        return Err(why.message.clone());
    }
    if dependents > 0 {
        return Err(format!(
            "{dependents} of the egresses, ingresses and gateways still use it; delete them"
        ));
    }
    if let Some(spec) = spec {
        let expired = api_key::sign_out(store, tailnet, spec).await;
        expired.map_err(|error| format!("cannot expire the working key yet: {error}"))?;
    } else if api_key::stored(store, tailnet).is_some() {
        return Err("cannot expire the working key while the spec is refused; correct it".into());
    }
    (context.tailnets.set_finalizer(tailnet, false).await).map_err(|it| it.message)
}

/// Two Tailnets on one server would share its tags and overwrite each other's policy. The older one
/// keeps the server even while its spec is invalid.
pub fn admit<'a>(tailnet: &'a Tailnet, older: &[Tailnet]) -> Result<&'a Spec, Verdict> {
    let spec = tailnet.spec.as_ref();
    let spec = spec.map_err(|errors| Verdict::no(Reason::Invalid, errors))?;
    let is_same = |it: &&Tailnet| {
        let has_api = |it: &Spec| canonical(&it.api_url) == canonical(&spec.api_url);
        canonical(&it.server) == canonical(&spec.server) || it.spec.as_ref().is_ok_and(has_api)
    };
    match older.iter().find(is_same) {
        None => Ok(spec),
        Some(other) => Err(Verdict::no(
            Reason::ServerConflict,
            format!(
                "spec.server: Tailnet {} has this server; use that one",
                other.key
            ),
        )),
    }
}

fn canonical(url: &str) -> String {
    let url = url.to_ascii_lowercase() + "/";
    let default_port = if url.starts_with("https:") {
        ":443/"
    } else {
        ":80/"
    };
    url.replacen(default_port, "/", 1)
}
