//! Renders a Tailnet's policy, and writes it to Headscale.

use jiff::Timestamp;
use serde_json::Value;
use tracing::info;

use super::claims::Claim;
use super::server::{Survey, Verdicts, unchecked};
use super::store::{Store, config_map};
use super::verdict::Verdict;
use crate::headscale::{Error, LivePolicy};
use crate::policy::{self, Refusal, Rendered};
use smartnat_api::tailnet::Policy;
use smartnat_api::tailnet::status::PolicyStatus;

const KEY: &str = "policy";

/// `claims` must be all of the Tailnet's, as the API server has them now.
pub async fn sync(
    store: &Store,
    (owner, settings): (&Value, &Policy),
    claims: &[Claim<'_>],
    mut survey: Option<&mut Survey>,
    status: &mut Option<PolicyStatus>,
) -> Verdicts {
    let mode = survey
        .as_deref()
        .map_or_else(unchecked, |it| mode(&it.policy));
    let rendered = render(store, (owner, settings), claims, survey.as_deref()).await;
    let (rendered, applied) = match (rendered, &mut survey) {
        (Ok(rendered), Some(survey)) => {
            let status = status.get_or_insert_default();
            status.rendered_hash.clone_from(&rendered.hash);
            status.generated = rendered.generated;
            let applied = apply(settings, &rendered, survey, &mode, status).await;
            let message = format!("see ConfigMap {}", settings.rendered_config_map);
            (
                Verdict::yes("Rendered", message),
                applied.unwrap_or_else(|no| no),
            )
        }
        (rendered, _) => (
            rendered.err().unwrap_or_else(unchecked),
            Verdict::unknown("NotRendered", "Headscale keeps the policy that it has"),
        ),
    };
    vec![
        ("PolicyMode", mode),
        ("PolicyRendered", rendered),
        ("PolicyApplied", applied),
    ]
}

fn mode(live: &Result<LivePolicy, Error>) -> Verdict {
    match live {
        Ok(live) if live.is_in_database() => {
            Verdict::yes("Database", "the API can write the policy")
        }
        Err(error) if !error.says("reading policy from") => error.clone().into(),
        _ => Verdict::no(
            "FileMode",
            "Headscale reads its policy from a file; set policy.mode: database in its configuration",
        ),
    }
}

/// Without a survey, it only finds the base's faults.
async fn render(
    store: &Store,
    (owner, settings): (&Value, &Policy),
    claims: &[Claim<'_>],
    survey: Option<&Survey>,
) -> Result<Rendered, Verdict> {
    let name = &settings.base_config_map;
    let refuse = |reason, why: &str| {
        let place = format!("ConfigMap {}/{name}", store.namespace);
        Verdict::no(reason, format!("spec.policy.baseConfigMap: {place}: {why}"))
    };
    let base = store.read("ConfigMap", name, KEY).await;
    let base = base.map_err(|failure| refuse("BaseNotFound", &failure.message))?;
    let base =
        base.ok_or_else(|| refuse("BaseNotFound", "create it, with an entry named policy"))?;

    let present = claims.iter().filter(|it| !it.egress.is_deleted);
    let mut egresses: Vec<_> = present
        .filter_map(|it| {
            let targets = it.grant.as_ref().map_or(&[][..], |it| &it.spec.targets);
            Some((it.tag.as_deref()?, targets))
        })
        .collect();
    egresses.sort_by_key(|(tag, _)| *tag);
    let nodes = survey.map_or(&[][..], |it| &it.nodes);
    let rendered = policy::render(&base, settings, egresses, nodes).map_err(|it| match it {
        Refusal::Invalid(why) => refuse("BaseInvalid", &why),
        Refusal::AllowsEverything => refuse(
            "BaseAllowsEverything",
            "it has neither acls nor grants, which allows everything, and the first generated \
             grant would lock everyone else out; add the rules that you mean",
        ),
    })?;
    let Some(survey) = survey else {
        return Ok(rendered);
    };
    let review = config_map(&settings.rendered_config_map, KEY, &rendered.text);
    store.ensure(owner, review).await?;
    if !is_live(&rendered, survey) {
        (survey.client.check_policy(&rendered.text).await).map_err(rejected)?;
    }
    Ok(rendered)
}

async fn apply(
    settings: &Policy,
    rendered: &Rendered,
    survey: &mut Survey,
    mode: &Verdict,
    status: &mut PolicyStatus,
) -> Result<Verdict, Verdict> {
    if !is_live(rendered, survey) {
        if !settings.applies {
            let message = "Headscale's policy differs; review the rendered one, then set \
                           spec.policy.mode: Apply";
            return Err(Verdict::no("DryRun", message));
        }
        if !mode.is_yes() {
            return Err(mode.clone());
        }
        (survey.client.set_policy(&rendered.text).await).map_err(rejected)?;
        info!(hash = rendered.hash, "wrote the tailnet's policy");
        status.applied_hash = None;
        if let Ok(live) = &mut survey.policy {
            live.policy.clone_from(&rendered.text);
        }
    }
    if status.applied_hash.as_ref() != Some(&rendered.hash) {
        status.applied_hash = Some(rendered.hash.clone());
        status.applied_at = Some(format!("{:.0}", Timestamp::now()));
    }
    Ok(Verdict::yes("Applied", "Headscale has the rendered policy"))
}

fn is_live(rendered: &Rendered, survey: &Survey) -> bool {
    let live = survey.policy.as_ref().ok();
    live.and_then(|it| policy::hash(&it.policy)).as_ref() == Some(&rendered.hash)
}

fn rejected(error: Error) -> Verdict {
    match error {
        Error::Refused { .. } => Verdict::no("Rejected", format!("{error}; mend the base")),
        other => other.into(),
    }
}
