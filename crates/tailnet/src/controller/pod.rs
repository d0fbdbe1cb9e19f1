//! What the controller keeps of a pod that it has started.

use k8s_openapi::api::core::v1;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::core::ApiResource;
use kube::{Api, Client};
use serde_json::{Value, json};
use smartnat_k8s::client::{self, request};
use smartnat_k8s::trimmed::{Trim, Trimmed};
use tracing::{debug, warn};

use crate::text::excerpt;

/// On the objects and the pod of an egress. Its value is the egress's name.
pub const EGRESS_LABEL: &str = "smartnat.aureacentral.com/tailnet-egress";
/// The same for an ingress or a gateway. Its value is the name of the Deployment.
pub const LABEL: &str = "smartnat.aureacentral.com/tailnet-pod";
/// The annotation that [`Pod::refresh_files`] writes.
const FILES: &str = "smartnat.aureacentral.com/files";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    /// The name of its Deployment. Empty once the pod is terminating or has failed.
    pub deployment: String,
    files: String,
    /// Why it is not ready.
    pub trouble: Option<String>,
}

/// Also the name of the egress's Secret and NetworkPolicy.
pub fn egress_deployment(egress: &str) -> String {
    format!("smartnat-egress-{egress}")
}

impl Pod {
    /// The kubelet rewrites a pod's files about once a minute, and whenever the pod changes. So the
    /// pod is annotated with the hash of new files. That is done twice, since the kubelet may hear of
    /// the first annotation before it hears of the files.
    pub async fn refresh_files(&self, client: &Client, namespace: &str, hash: &str) {
        let value = match self.files.strip_prefix(hash) {
            None => hash.to_owned(),
            Some("") => format!("{hash}-again"),
            Some(_) => return,
        };
        let patch = Patch::Merge(json!({"metadata": {"annotations": {FILES: value}}}));
        let (api, params) = (api(client, namespace), PatchParams::default());
        if let Err(failure) = request(api.patch(&self.name, &params, &patch)).await {
            debug!("cannot annotate pod {}: {failure}", self.name);
        }
    }

    pub async fn delete(&self, client: &Client, namespace: &str) {
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: Some(self.uid.clone()),
            resource_version: None,
        });
        if let Err(failure) = request(api(client, namespace).delete(&self.name, &params)).await {
            warn!("cannot delete pod {}: {failure}", self.name);
        }
    }
}

fn api(client: &Client, namespace: &str) -> Api<Trimmed<()>> {
    client::api(client, namespace, &ApiResource::erase::<v1::Pod>(&()))
}

impl Trim for Pod {
    fn trim(pod: &Value) -> Self {
        let text = |value: &Value| excerpt(value.as_str().unwrap_or_default());
        let list = |name| pod["status"][name].as_array().into_iter().flatten();
        let metadata = &pod["metadata"];
        let is_ready = list("conditions").any(|it| it["type"] == "Ready" && it["status"] == "True");
        let waiting = list("containerStatuses").find_map(|container| {
            let reason = container["state"]["waiting"]["reason"].as_str()?;
            Some(format!(
                "container {} waits: {reason}",
                text(&container["name"])
            ))
        });
        let unmet =
            list("conditions").find(|it| it["status"] == "False" && it["message"].is_string());
        let trouble = waiting.or_else(|| unmet.map(|it| text(&it["message"])));
        let is_ending =
            !metadata["deletionTimestamp"].is_null() || pod["status"]["phase"] == "Failed";
        Self {
            name: text(&metadata["name"]),
            uid: text(&metadata["uid"]),
            deployment: match metadata["labels"][EGRESS_LABEL].as_str() {
                _ if is_ending => String::new(),
                Some(egress) => egress_deployment(egress),
                None => text(&metadata["labels"][LABEL]),
            },
            files: text(&metadata["annotations"][FILES]),
            trouble: (!is_ready).then(|| trouble.unwrap_or_else(|| "it is starting".into())),
        }
    }
}
