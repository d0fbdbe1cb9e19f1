//! Renders a Tailnet's policy, and writes it to Headscale.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use smartnat_api::tailnet::Policy;
use smartnat_api::tailnet::status::PolicyStatus;
use tracing::{info, warn};

use super::claims::Claim;
use super::context::Context;
use super::reason::{ConditionType, Reason};
use super::server::{ServerState, unchecked};
use super::store::{Store, config_map};
use super::verdict::{Verdict, Verdicts};
use crate::headscale::{Error, LivePolicy};
use crate::policy::{self, Refusal, Rendered};
use crate::resource::Tailnet;

const KEY: &str = "policy";

/// `claims` must be all of the Tailnet's.
pub async fn reconcile(
    context: &Context<'_>,
    (tailnet, settings): (&Tailnet, &Policy),
    claims: &[Claim<'_>],
    mut server: Option<&mut ServerState>,
    status: &mut Option<PolicyStatus>,
) -> Verdicts {
    let mode = server
        .as_deref()
        .map_or_else(unchecked, |it| mode(&it.policy));
    let rendered = render(
        &context.store,
        (tailnet, settings),
        claims,
        server.as_deref(),
    )
    .await;
    let (rendered, applied) = match (rendered, &mut server) {
        (Ok(rendered), Some(server)) => {
            let status = status.get_or_insert_default();
            status.rendered_hash.clone_from(&rendered.hash);
            status.generated = rendered.generated;
            let confirm = confirm_current(context, tailnet, claims);
            let applied = apply(settings, &rendered, server, (&mode, confirm), status).await;
            let message = format!("see ConfigMap {}", settings.rendered_config_map);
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

/// Without the server's state, it only validates the base.
async fn render(
    store: &Store,
    (tailnet, settings): (&Tailnet, &Policy),
    claims: &[Claim<'_>],
    server: Option<&ServerState>,
) -> Result<Rendered, Verdict> {
    let name = &settings.base_config_map;
    let refuse = |reason, why: &str| {
        let place = format!("ConfigMap {}/{name}", store.namespace);
        Verdict::no(reason, format!("spec.policy.baseConfigMap: {place}: {why}"))
    };
    let base = store.get::<ConfigMap>(name).await;
    let base = base.map_err(|failure| refuse(Reason::BaseNotFound, &failure.message))?;
    let base = base.and_then(|it| it.data?.remove(KEY));
    let base = base.ok_or_else(|| {
        refuse(
            Reason::BaseNotFound,
            "create it, with an entry named policy",
        )
    })?;

    let present = claims.iter().filter(|it| !it.egress.is_deleted);
    let mut egresses: Vec<_> = present
        .filter_map(|it| {
            let targets = it.grant.as_ref().map_or(&[][..], |it| &it.spec.targets);
            Some((it.tag.as_deref()?, targets))
        })
        .collect();
    egresses.sort_by_key(|(tag, _)| *tag);
    let nodes = server.map_or(&[][..], |it| &it.nodes);
    let rendered = policy::render(&base, settings, egresses, nodes).map_err(|it| match it {
        Refusal::Invalid(why) => refuse(Reason::BaseInvalid, &why),
        Refusal::AllowsEverything => refuse(
            Reason::BaseAllowsEverything,
            "it has neither acls nor grants, which allows everything, and the first generated \
             grant would lock everyone else out; add the rules that you mean",
        ),
    })?;
    let Some(server) = server else {
        return Ok(rendered);
    };
    let review = config_map(&settings.rendered_config_map, KEY, &rendered.text);
    store.ensure(&tailnet.as_owner(), &review).await?;
    if !is_live(&rendered, server) {
        (server.client.check_policy(&rendered.text).await).map_err(rejected)?;
    }
    Ok(rendered)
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
    claims: &[Claim<'_>],
) -> Result<(), Verdict> {
    let egresses: Vec<_> = claims.iter().map(|it| it.egress).collect();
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
