//! One pass over one Tailnet and its egresses.

use std::time::Duration;

use tokio::time::Instant;

use super::egress::{Findings, Provider, deleting, stop};
use super::hosts::Hosts;
use super::server::{self, Survey, Verdicts};
use super::store::Store;
use super::verdict::{Verdict, conditions};
use super::{Options, api_key, claims, policy};
use crate::resource::{Egress, FINALIZER, Tailnet};
use smartnat_api::status::READY;
use smartnat_api::tailnet::Spec;
use smartnat_api::tailnet::status::TailnetStatus;

/// In intervals.
const MAX_BACKOFF: u32 = 4;

/// What is remembered of a Tailnet between passes.
#[derive(Default)]
pub struct Session {
    failure: Option<Failure>,
}

struct Failure {
    generation: i64,
    pause: Duration,
    until: Instant,
    why: Verdict,
    verdicts: Verdicts,
}

pub struct Outcome<'a> {
    /// `None` once it is gone.
    pub status: Option<TailnetStatus>,
    pub egresses: Vec<(&'a Egress, Findings)>,
}

impl Session {
    /// `spec` is an error for a Tailnet that is refused. Whatever runs for it then goes on.
    pub async fn sync<'a>(
        &mut self,
        (options, store): (&Options, &Store),
        (tailnet, spec): (&Tailnet, Result<&Spec, Verdict>),
        egresses: &[&'a Egress],
    ) -> Outcome<'a> {
        let mut status = tailnet.status.clone();
        let mut found = Vec::new();
        let mut verdicts = match spec.clone() {
            Ok(spec) => {
                let pass = (options, store, tailnet, spec);
                self.serve(pass, egresses, &mut status, &mut found).await
            }
            Err(refusal) => {
                let message = format!("Tailnet {}: {}", tailnet.key, refusal.message);
                for &egress in egresses {
                    let why = match egress.is_deleted {
                        true => {
                            (stop(store, egress).await.err()).unwrap_or_else(|| deleting(&message))
                        }
                        false => Verdict::no("TailnetNotReady", &message),
                    };
                    found.push((egress, Findings::untouched(egress, Some(why))));
                }
                vec![(READY, refusal)]
            }
        };
        if tailnet.is_deleted {
            let Err(why) = release(store, tailnet, spec.ok(), found.len()).await else {
                return Outcome {
                    status: None,
                    egresses: found,
                };
            };
            let message =
                format!("{why}. To delete it regardless, remove the finalizer {FINALIZER}");
            verdicts[0].1 = Verdict::no("Deleting", message);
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
        (options, store, tailnet, spec): (&Options, &Store, &Tailnet, &Spec),
        egresses: &[&'a Egress],
        status: &mut TailnetStatus,
        found: &mut Vec<(&'a Egress, Findings)>,
    ) -> Verdicts {
        let owner = tailnet.as_owner();
        let mut obstacle = None;
        if !tailnet.is_deleted
            && let Err(why) = tailnet.hold(&store.client, true).await
        {
            obstacle = Some(Verdict::no(
                "NotWritten",
                format!("cannot set a finalizer: {why}"),
            ));
        }
        let (mut survey, mut verdicts) = self.survey(options, store, (tailnet, spec), status).await;
        let claims = claims::decide(spec, egresses);
        let mut config_maps = Vec::new();
        if let Some(settings) = &spec.policy {
            let (survey, status) = (survey.as_mut().ok(), &mut status.policy);
            verdicts.extend(policy::sync(store, (&owner, settings), &claims, survey, status).await);
            config_maps.extend([&*settings.rendered_config_map, &settings.base_config_map]);
        } else {
            status.policy = None;
        }

        let provider = Provider {
            options,
            store,
            tailnet: spec,
            survey: survey.as_ref(),
        };
        let mut hosts = Hosts::default();
        for claim in &claims {
            found.extend((provider.sync(claim, &mut hosts).await).map(|it| (claim.egress, it)));
        }
        if let Some(name) = &spec.hosts_config_map {
            verdicts.push(("HostsRendered", hosts.write(store, &owner, name).await));
            config_maps.push(name);
        }
        let pruned = store.prune(&owner, "ConfigMap", &config_maps).await;

        // These only explain others, or are what the spec asks for.
        let matters = |(kind, verdict): &&(&str, Verdict)| {
            !["UsersUnique", "PolicyMode"].contains(kind) && verdict.reason != "DryRun"
        };
        let mut failed = verdicts.iter().filter(matters).map(|(_, it)| it);
        let failed = failed.find(|it| it.holds == Some(false)).cloned();
        let ready = failed.or(obstacle).or(pruned.err());
        let ready =
            ready.unwrap_or_else(|| Verdict::yes("Connected", "Headscale accepts the controller"));
        verdicts.insert(0, (READY, ready));
        verdicts
    }

    /// Leaves a server that has failed alone for a while, unless the spec has changed.
    async fn survey(
        &mut self,
        options: &Options,
        store: &Store,
        (tailnet, spec): (&Tailnet, &Spec),
        status: &mut TailnetStatus,
    ) -> (Result<Survey, Verdict>, Verdicts) {
        self.failure
            .take_if(|it| it.generation != tailnet.generation);
        if let Some(failure) = self.failure.as_ref().filter(|it| Instant::now() < it.until) {
            return (Err(failure.why.clone()), failure.verdicts.clone());
        }
        let (survey, verdicts) = server::survey(store, tailnet, spec, status).await;
        let interval = options.tailnet_interval;
        let pause = self.failure.take().map_or(interval / 4, |it| it.pause * 2);
        let pause = pause.min(interval * MAX_BACKOFF);
        self.failure = survey.as_ref().err().map(|why| Failure {
            generation: tailnet.generation,
            pause,
            until: Instant::now() + pause,
            why: why.clone(),
            verdicts: verdicts.clone(),
        });
        (survey, verdicts)
    }
}

/// The egresses need the Tailnet to remove their nodes, so it goes last.
async fn release(
    store: &Store,
    tailnet: &Tailnet,
    spec: Option<&Spec>,
    egresses: usize,
) -> Result<(), String> {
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
    (tailnet.hold(&store.client, false).await).map_err(|it| it.message)
}
