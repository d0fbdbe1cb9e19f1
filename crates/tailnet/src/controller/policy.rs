//! Renders a Tailnet's policy, and writes it to Headscale.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use smartnat_api::tailnet::Policy;
use smartnat_api::tailnet::status::PolicyStatus;
use tokio::time::Instant;
use tracing::{info, warn};

use super::approvals;
use super::claims::Claims;
use super::context::Context;
use super::reason::{ConditionType, Reason};
use super::screening::screen;
use super::server::{ServerState, unchecked};
use super::store::{Store, config_map};
use super::verdict::{Verdict, Verdicts};
use crate::headscale::{Error, LivePolicy};
use crate::policy::{self, Additions, Contents, Refusal, Rendered};
use crate::resource::Tailnet;

const KEY: &str = "policy";
/// For how many intervals a rejection stands while nothing changes. Headscale's users may.
const SCREENING_INTERVALS: u32 = 8;

/// The last search for rejected objects.
pub struct Screened {
    /// Of the policy with all of them.
    hash: String,
    at: Instant,
    /// By uid.
    rejected: BTreeMap<String, Verdict>,
}

pub struct PolicyReconciler<'a> {
    pub context: &'a Context<'a>,
    pub tailnet: &'a Tailnet,
    pub settings: &'a Policy,
    /// All of the Tailnet's.
    pub claims: &'a Claims<'a>,
    pub screened: &'a mut Option<Screened>,
    /// Why Headscale rejects an object's rules, by its uid.
    pub rejected: BTreeMap<String, Verdict>,
}

pub async fn read_base(store: &Store, settings: &Policy) -> Result<String, Verdict> {
    let refuse = |why: &str| refuse_base(store, settings, Reason::BaseNotFound, why);
    let base = store.get::<ConfigMap>(&settings.base_config_map).await;
    let base = base.map_err(|failure| refuse(&failure.message))?;
    (base.and_then(|it| it.data?.remove(KEY)))
        .ok_or_else(|| refuse("create it, with an entry named policy"))
}

impl PolicyReconciler<'_> {
    pub async fn reconcile(
        &mut self,
        base: Result<String, Verdict>,
        mut server: Option<&mut ServerState>,
        status: &mut Option<PolicyStatus>,
    ) -> Verdicts {
        let mode = (server.as_deref()).map_or_else(unchecked, |it| mode(&it.policy));
        let mut separable = self.claims.separable();
        let rendered = async { self.render(&base?, &separable, server.as_deref()).await };
        let (rendered, applied) = match (rendered.await, &mut server) {
            (Ok(rendered), Some(server)) => {
                let status = status.get_or_insert_default();
                status.rendered_hash.clone_from(&rendered.hash);
                status.generated = rendered.generated;
                let confirm = confirm_current(self.context, self.tailnet, self.claims);
                let applied =
                    apply(self.settings, &rendered, server, (&mode, confirm), status).await;
                if applied.is_ok() && self.settings.applies {
                    separable.retain(|(uid, _)| !self.rejected.contains_key(*uid));
                    let approvers: Vec<_> = separable.iter().map(|it| &it.1).collect();
                    approvals::replay(server, &approvers).await;
                }
                let message = format!("see ConfigMap {}", self.settings.rendered_config_map);
                (
                    Verdict::yes(Reason::Rendered, message),
                    applied.unwrap_or_else(|no| no),
                )
            }
            (rendered, _) => (rendered.err().unwrap_or_else(unchecked), left_as_it_is()),
        };
        vec![
            (ConditionType::PolicyMode, mode),
            (ConditionType::PolicyRendered, rendered),
            (ConditionType::PolicyApplied, applied),
        ]
    }

    /// Leaves out the objects that Headscale rejects. Without the server's state, it only validates
    /// the base.
    async fn render(
        &mut self,
        base: &str,
        separable: &[(&str, Additions)],
        server: Option<&ServerState>,
    ) -> Result<Rendered, Verdict> {
        let (store, settings) = (&self.context.store, self.settings);
        let fixed = (self.claims).fixed(settings, server.map_or(&[][..], |it| &it.nodes));
        let with = |base: &str, positions: Vec<usize>| {
            let chosen = positions.into_iter().map(|it| &separable[it].1);
            let additions: Vec<_> = fixed.iter().chain(chosen).collect();
            policy::render(base, &settings.tag_owners, &additions)
        };
        let without = |rejected: &BTreeMap<String, Verdict>| {
            let kept = (0..separable.len()).filter(|it| !rejected.contains_key(separable[*it].0));
            with(base, kept.collect()).map_err(|it| refused(store, settings, it))
        };
        let mut rendered = without(&BTreeMap::new())?;
        let Some(server) = server else {
            return Ok(rendered);
        };
        let patience = self.context.options.tailnet_interval * SCREENING_INTERVALS;
        (self.screened).take_if(|it| it.hash != rendered.hash || it.at.elapsed() > patience);
        let mut checked = Ok(());
        if self.screened.is_none() && !is_live(&rendered, server) {
            checked = server.client.check_policy(&rendered.text).await;
        }
        if checked.as_ref().is_err_and(Error::is_bad_request) && !separable.is_empty() {
            let check = |base: &str, positions| {
                // A part of what has been rendered cannot fail to be.
                let text = with(base, positions).map(|it| it.text).unwrap_or_default();
                async move { server.client.check_policy(&text).await }
            };
            let mut found = screen(separable.len(), |it| check(base, it)).await;
            // The base's own tests may need a generated grant. Headscale still runs them when the
            // policy is written.
            if found.as_ref().is_err_and(Error::is_bad_request)
                && let Some(base) = policy::without_tests(base)
            {
                found = screen(separable.len(), |it| check(&base, it)).await;
            }
            checked = found.map(|rejections| {
                let rejected = rejections.into_iter().map(|(position, error)| {
                    let message = format!("its rules are left out of the policy: {error}");
                    (
                        separable[position].0.into(),
                        Verdict::no(Reason::Rejected, message),
                    )
                });
                *self.screened = Some(Screened {
                    hash: rendered.hash.clone(),
                    at: Instant::now(),
                    rejected: rejected.collect(),
                });
            });
        }
        if let Some(Screened { rejected, .. }) = self.screened {
            rendered = without(rejected)?;
            self.rejected.clone_from(rejected);
        }
        let review = config_map(&settings.rendered_config_map, &[(KEY, &rendered.text)]);
        store.ensure(&self.tailnet.as_owner(), &review).await?;
        checked.map_err(rejected)?;
        Ok(rendered)
    }
}

fn refuse_base(store: &Store, settings: &Policy, reason: Reason, why: &str) -> Verdict {
    let place = format!("ConfigMap {}/{}", store.namespace, settings.base_config_map);
    Verdict::no(reason, format!("spec.policy.baseConfigMap: {place}: {why}"))
}

fn refused(store: &Store, settings: &Policy, refusal: Refusal) -> Verdict {
    let (reason, why) = match &refusal {
        Refusal::Invalid(why) => (Reason::BaseInvalid, why.as_str()),
        Refusal::AllowsEverything => (
            Reason::BaseAllowsEverything,
            "it has neither acls nor grants, which allows everything, and the first generated \
             grant would lock everyone else out; add the rules that you mean",
        ),
    };
    refuse_base(store, settings, reason, why)
}

fn mode(live: &Result<LivePolicy, Error>) -> Verdict {
    match live {
        Ok(live) if live.is_in_database() => {
            Verdict::yes(Reason::Database, "the API can write the policy")
        }
        Err(error) if !error.says("reading policy from") => error.clone().into(),
        _ => Verdict::no(
            Reason::FileMode,
            "Headscale reads its policy from a file; set policy.mode: database in its configuration",
        ),
    }
}

async fn apply(
    settings: &Policy,
    rendered: &Rendered,
    server: &mut ServerState,
    (mode, confirm): (&Verdict, impl Future<Output = Result<(), Verdict>>),
    status: &mut PolicyStatus,
) -> Result<Verdict, Verdict> {
    if !is_live(rendered, server) {
        if !settings.applies {
            let message = "Headscale's policy differs; review the rendered one, then set \
                           spec.policy.mode: Apply";
            return Err(Verdict::no(Reason::DryRun, message));
        }
        if !mode.is_true() {
            return Err(mode.clone());
        }
        confirm.await?;
        (server.client.set_policy(&rendered.text).await).map_err(rejected)?;
        info!(hash = rendered.hash, "wrote the tailnet's policy");
        status.applied_hash = None;
        if let Ok(live) = &mut server.policy {
            live.policy.clone_from(&rendered.text);
            server.contents = Contents::of(&rendered.text).unwrap_or_default();
        }
    }
    if status.applied_hash.as_ref() != Some(&rendered.hash) {
        status.applied_hash = Some(rendered.hash.clone());
        status.applied_at = Some(format!("{:.0}", Timestamp::now()));
    }
    Ok(Verdict::yes(
        Reason::Applied,
        "Headscale has the rendered policy",
    ))
}

/// A policy from a stale cache could revoke or restore a grant, so none is written without a
/// consistent read. If the cache is behind, its watch will start another reconciliation.
async fn confirm_current(
    context: &Context<'_>,
    tailnet: &Tailnet,
    claims: &Claims<'_>,
) -> Result<(), Verdict> {
    let egresses: Vec<_> = claims.egresses.iter().map(|it| it.egress).collect();
    match context.is_current(tailnet, &egresses).await {
        Ok(true) => Ok(()),
        Ok(false) => Err(left_as_it_is()),
        Err(failure) => {
            let message = format!("cannot confirm the list of egresses: {failure}");
            warn!("Tailnet {}: {message}", tailnet.key);
            Err(Verdict::no(Reason::NotWritten, message))
        }
    }
}

fn left_as_it_is() -> Verdict {
    Verdict::unknown(
        Reason::NotRendered,
        "Headscale keeps the policy that it has",
    )
}

fn is_live(rendered: &Rendered, server: &ServerState) -> bool {
    let live = server.policy.as_ref().ok();
    live.and_then(|it| policy::hash(&it.policy)).as_ref() == Some(&rendered.hash)
}

fn rejected(error: Error) -> Verdict {
    match error {
        Error::Refused { .. } => Verdict::no(Reason::Rejected, format!("{error}; mend the base")),
        other => other.into(),
    }
}
