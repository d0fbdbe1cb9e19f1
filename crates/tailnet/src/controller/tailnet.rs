//! Reconciles one Tailnet and its egresses.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use smartnat_api::tailnet::Spec;
use smartnat_api::tailnet::status::TailnetStatus;
use tokio::time::Instant;

use super::context::Context;
use super::egress::{EgressReconciler, Findings, deleting, stop};
use super::hosts::Hosts;
use super::reason::{ConditionType, Reason};
use super::resources::FINALIZER;
use super::server::{self, ServerState};
use super::verdict::{Verdict, Verdicts, conditions};
use super::{api_key, claims, policy};
use crate::resource::{Egress, Tailnet};

const MAX_BACKOFF_INTERVALS: u32 = 4;

/// What is remembered of a Tailnet between reconciliations.
#[derive(Default)]
pub struct TailnetReconciler {
    backoff: Option<Backoff>,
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
    pub egresses: Vec<(&'a Egress, Findings)>,
}

impl TailnetReconciler {
    /// `spec` is an error for a refused Tailnet, whose egresses then keep running as they are.
    pub async fn reconcile<'a>(
        &mut self,
        context: &Context<'_>,
        tailnet: &Tailnet,
        spec: Result<&Spec, Verdict>,
        egresses: &[&'a Egress],
    ) -> Outcome<'a> {
        let mut status = tailnet.status.clone();
        let mut found = Vec::new();
        let mut verdicts = match spec.clone() {
            Ok(spec) => {
                self.serve(context, (tailnet, spec), egresses, &mut status, &mut found)
                    .await
            }
            Err(refusal) => {
                let message = format!("Tailnet {}: {}", tailnet.key, refusal.message);
                for &egress in egresses {
                    let why = match egress.is_deleted {
                        true => (stop(&context.store, egress).await.err())
                            .unwrap_or_else(|| deleting(&message)),
                        false => Verdict::no(Reason::TailnetNotReady, &message),
                    };
                    found.push((egress, Findings::untouched(egress, Some(why))));
                }
                vec![(ConditionType::Ready, refusal)]
            }
        };
        if tailnet.is_deleted {
            let Err(why) = finalize(context, tailnet, spec.ok(), found.len()).await else {
                return Outcome {
                    status: None,
                    egresses: found,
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
            egresses: found,
        }
    }

    async fn serve<'a>(
        &mut self,
        context: &Context<'_>,
        (tailnet, spec): (&Tailnet, &Spec),
        egresses: &[&'a Egress],
        status: &mut TailnetStatus,
        found: &mut Vec<(&'a Egress, Findings)>,
    ) -> Verdicts {
        let (store, owner) = (&context.store, tailnet.as_owner());
        let mut obstacle = None;
        if !tailnet.is_deleted
            && let Err(why) = context.tailnets.set_finalizer(tailnet, true).await
        {
            obstacle = Some(Verdict::no(
                Reason::NotWritten,
                format!("cannot set a finalizer: {why}"),
            ));
        }
        let (mut server, mut verdicts) = self.inspect(context, (tailnet, spec), status).await;
        let claims = claims::decide(spec, egresses);
        let mut config_maps = Vec::new();
        if let Some(settings) = &spec.policy {
            let (server, status) = (server.as_mut().ok(), &mut status.policy);
            let policy = policy::reconcile(context, (tailnet, settings), &claims, server, status);
            verdicts.extend(policy.await);
            config_maps.extend([&*settings.rendered_config_map, &settings.base_config_map]);
        } else {
            status.policy = None;
        }

        let reconciler = EgressReconciler {
            context,
            tailnet: spec,
            server: server.as_ref(),
        };
        let mut hosts = Hosts::default();
        for claim in &claims {
            found.extend(
                (reconciler.reconcile(claim, &mut hosts).await).map(|it| (claim.egress, it)),
            );
        }
        if let Some(name) = &spec.hosts_config_map {
            verdicts.push((
                ConditionType::HostsRendered,
                hosts.write(store, &owner, name).await,
            ));
            config_maps.push(name);
        }
        let pruned = store.prune::<ConfigMap>(&owner, &config_maps).await;

        // Ready ignores the two conditions that only explain others, and a dry run.
        let matters = |(kind, verdict): &&(ConditionType, Verdict)| {
            ![ConditionType::UsersUnique, ConditionType::PolicyMode].contains(kind)
                && verdict.reason != Reason::DryRun
        };
        let mut failed = verdicts.iter().filter(matters).map(|(_, it)| it);
        let failed = failed.find(|it| it.status == Some(false)).cloned();
        let ready = failed.or(obstacle).or(pruned.err());
        let ready = ready
            .unwrap_or_else(|| Verdict::yes(Reason::Connected, "Headscale accepts the controller"));
        verdicts.insert(0, (ConditionType::Ready, ready));
        verdicts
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

/// Expires the working key and removes the finalizer. It waits until the egresses are gone, since
/// they need that key to remove their nodes.
async fn finalize(
    context: &Context<'_>,
    tailnet: &Tailnet,
    spec: Option<&Spec>,
    egresses: usize,
) -> Result<(), String> {
    let store = &context.store;
    if egresses > 0 {
        return Err(format!(
            "{egresses} of the TailnetEgresses still use it; delete them"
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
