//! Checks that the cluster's CRDs are not older than this program.
//!
//! The API server silently drops a field that its CRD lacks, and that field may be one that limits
//! access. Fields are compared rather than versions, so a newer CRD passes during a rollback.

use std::time::Duration;

use futures::future::join_all;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client};
use serde_json::Value;
use smartnat_api::VERSION;
use smartnat_api::registry::{self, KindInfo};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

const INTERVAL_WHILE_OUTDATED: Duration = Duration::from_secs(2);
const INTERVAL_WHILE_CURRENT: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(20);
const ABSENT: &str = "is not installed";
const FORBIDDEN: &str = "cannot read the CRDs; let this account get customresourcedefinitions";
const REMEDY: &str = "upgrade the Helm chart, or run: smartnat crds | kubectl apply -f -";

/// Publishes what is wrong with the CRDs, or `None`. The future never ends.
pub fn check(client: Client, verdict: watch::Sender<Option<String>>) -> impl Future<Output = ()> {
    verdict.send_replace(Some("the CRDs have not been read yet; see the log".into()));
    let kind = GroupVersionKind::gvk("apiextensions.k8s.io", "v1", "CustomResourceDefinition");
    let api = Api::all_with(client, &ApiResource::from_gvk(&kind));
    async move {
        let mut last = None;
        loop {
            let was_current = verdict.borrow().is_none();
            let found = match timeout(TIMEOUT, first_problem(&api)).await {
                Ok(Ok(problem)) => Some(problem),
                // A server that is starting refuses everyone, which must not end readiness.
                Ok(Err(kube::Error::Api(status))) if status.code == 403 && !was_current => {
                    Some(Some(FORBIDDEN.to_owned()))
                }
                // Keep the last result. The watches log why the server cannot be reached.
                Ok(Err(_)) | Err(_) => None,
            };
            if let Some(problem) = found {
                match &problem {
                    _ if problem == last => {}
                    Some(problem) => warn!("not ready: {problem}"),
                    None => info!("the CRDs are current now"),
                }
                last.clone_from(&problem);
                verdict.send_replace(problem);
            }
            let is_current = verdict.borrow().is_none();
            sleep(if is_current {
                INTERVAL_WHILE_CURRENT
            } else {
                INTERVAL_WHILE_OUTDATED
            })
            .await;
        }
    }
}

async fn first_problem(api: &Api<DynamicObject>) -> kube::Result<Option<String>> {
    let mut kinds: Vec<_> = registry::custom().collect();
    kinds.sort_by_key(|kind| &kind.resource.plural);
    let problems = join_all(kinds.into_iter().map(|kind| problem(api, kind))).await;
    let problems = problems.into_iter().collect::<kube::Result<Vec<_>>>()?;
    // Report an outdated CRD before a missing one, since an old install lacks the newer kinds too.
    let problems = problems.into_iter().flatten();
    Ok(problems.min_by_key(|problem| problem.contains(ABSENT)))
}

async fn problem(api: &Api<DynamicObject>, kind: &KindInfo) -> kube::Result<Option<String>> {
    let ours = &kind.definition().unwrap_or_default();
    let name = ours["metadata"]["name"].as_str().unwrap_or_default();
    let is_optional = !kind.is_required();
    Ok(match api.get_opt(name).await {
        Ok(Some(theirs)) => lacking(ours, &theirs.data).map(|what| {
            format!("the CRD {name} is older than this smartnat, and lacks {what}; {REMEDY}")
        }),
        Ok(None) if is_optional => None,
        Err(kube::Error::Api(status)) if status.code == 403 && is_optional => None,
        Ok(None) => Some(format!("the CRD {name} {ABSENT}; {REMEDY}")),
        Err(error) => return Err(error),
    })
}

fn lacking(ours: &Value, theirs: &Value) -> Option<String> {
    let ours = served(ours)?;
    let Some(theirs) = served(theirs) else {
        return Some(format!("the version {VERSION}"));
    };
    if theirs["subresources"]["status"].is_null() {
        return Some("the status subresource".into());
    }
    let [ours, theirs] = [ours, theirs].map(|it| &it["schema"]["openAPIV3Schema"]);
    lacking_field(ours, theirs).map(|path| format!("the field {}", &path[1..]))
}

fn served(definition: &Value) -> Option<&Value> {
    let mut versions = definition["spec"]["versions"].as_array()?.iter();
    versions.find(|it| it["name"] == VERSION && it["served"] == true)
}

/// The path of the first field that `theirs` lacks, with a leading dot.
fn lacking_field(ours: &Value, theirs: &Value) -> Option<String> {
    let mut fields = ours["properties"].as_object().into_iter().flatten();
    let direct = fields.find_map(|(name, ours)| match &theirs["properties"][name] {
        Value::Null => Some(format!(".{name}")),
        theirs => lacking_field(ours, theirs).map(|rest| format!(".{name}{rest}")),
    });
    let inner = |keyword| lacking_field(ours.get(keyword)?, &theirs[keyword]);
    direct.or_else(|| {
        ["items", "additionalProperties"]
            .into_iter()
            .find_map(inner)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use smartnat_api::Kind;

    use super::*;

    #[test]
    fn only_what_is_missing_counts() {
        let ours = Kind::Mapping.info().definition().unwrap();
        let spec = "/schema/openAPIV3Schema/properties/spec/properties";
        let port = &*format!("{spec}/ports/items/properties");
        for (place, key, value, expected) in [
            (spec, "newer", json!({"type": "string"}), None),
            (spec, "egress", Value::Null, Some("the field spec.egress")),
            (
                port,
                "endPort",
                Value::Null,
                Some("the field spec.ports.endPort"),
            ),
            (
                "",
                "subresources",
                Value::Null,
                Some("the status subresource"),
            ),
            ("", "served", json!(false), Some("the version v1alpha1")),
        ] {
            let mut theirs = ours.clone();
            let version = &mut theirs["spec"]["versions"][0];
            version.pointer_mut(place).unwrap()[key] = value;
            assert_eq!(lacking(&ours, &theirs).as_deref(), expected);
        }
    }
}
