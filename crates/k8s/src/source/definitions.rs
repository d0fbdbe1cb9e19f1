//! Checks that the cluster's CRDs are not older than this program.
//!
//! The API server silently drops a field that its CRD lacks, and that field may be one that limits
//! access. Fields are compared rather than versions, so a newer CRD passes during a rollback.

use std::time::Duration;

use futures::future::join_all;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client};
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use smartnat_api::{self as api, VERSION, tailnet};

const WHILE_WRONG: Duration = Duration::from_secs(2);
const WHILE_RIGHT: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(20);
const ABSENT: &str = "is not installed";
const FORBIDDEN: &str = "cannot read the CRDs; let this account get customresourcedefinitions";
const REMEDY: &str = "upgrade the Helm chart, or run: smartnat crds | kubectl apply -f -";

/// Keeps `obstacle` at what is wrong with the CRDs, if anything.
pub fn check(client: Client, obstacle: watch::Sender<Option<String>>) {
    obstacle.send_replace(Some("the CRDs have not been read yet; see the log".into()));
    let kind = GroupVersionKind::gvk("apiextensions.k8s.io", "v1", "CustomResourceDefinition");
    let api = Api::all_with(client, &ApiResource::from_gvk(&kind));
    tokio::spawn(async move {
        let mut last = None;
        loop {
            let was_right = obstacle.borrow().is_none();
            let found = match timeout(PATIENCE, first_problem(&api)).await {
                Ok(Ok(problem)) => Some(problem),
                // A server that is starting refuses everyone, which must not end readiness.
                Ok(Err(kube::Error::Api(status))) if status.code == 403 && !was_right => {
                    Some(Some(FORBIDDEN.to_owned()))
                }
                // The last answer stands. The watches log why the server is away.
                Ok(Err(_)) | Err(_) => None,
            };
            if let Some(problem) = found {
                match &problem {
                    _ if problem == last => {}
                    Some(problem) => warn!("not ready: {problem}"),
                    None => info!("the CRDs are current now"),
                }
                last.clone_from(&problem);
                obstacle.send_replace(problem);
            }
            let is_right = obstacle.borrow().is_none();
            sleep(if is_right { WHILE_RIGHT } else { WHILE_WRONG }).await;
        }
    });
}

async fn first_problem(api: &Api<DynamicObject>) -> kube::Result<Option<String>> {
    let definitions = api::definitions();
    let problems = join_all(definitions.iter().map(|ours| problem(api, ours))).await;
    let problems = problems.into_iter().collect::<kube::Result<Vec<_>>>()?;
    // An old CRD says more than the kinds that did not exist in its time.
    let problems = problems.into_iter().flatten();
    Ok(problems.min_by_key(|problem| problem.contains(ABSENT)))
}

async fn problem(api: &Api<DynamicObject>, ours: &Value) -> kube::Result<Option<String>> {
    let name = ours["metadata"]["name"].as_str().unwrap_or_default();
    let kind = &ours["spec"]["names"]["kind"];
    let is_optional = kind == tailnet::KIND || kind == tailnet::egress::KIND;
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

/// The path starts with a dot.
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

    use super::*;

    #[test]
    fn only_what_is_missing_counts() {
        let ours = api::mapping::definition();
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
