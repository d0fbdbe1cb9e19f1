//! What the controller keeps of an egress's pod.

use serde_json::Value;
use smartnat_k8s::trimmed::Trim;

use super::workload::LABEL;
use crate::text::excerpt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    /// The name of its egress. Empty once the pod is terminating or has failed.
    pub egress: String,
    /// Why it is not ready.
    pub trouble: Option<String>,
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
            egress: if is_ending {
                String::new()
            } else {
                text(&metadata["labels"][LABEL])
            },
            trouble: (!is_ready).then(|| trouble.unwrap_or_else(|| "it is starting".into())),
        }
    }
}
