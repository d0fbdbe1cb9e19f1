//! Runs `smartnat cleanup` in a pod on each NAT node.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use smartnat_config::manifest::cleanup::NAME;
use smartnat_k8s::status::uninstall;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{info, warn};

const COMPONENT: &str = "app.kubernetes.io/component";
const PAUSE: Duration = Duration::from_millis(500);

/// Why each node is not clean yet.
pub type Unfinished = BTreeMap<String, String>;

struct Cleanup {
    client: Client,
    pods: Api<DynamicObject>,
    /// The pod to create, without its `nodeName`.
    pod: Value,
    unfinished: Unfinished,
    /// The name of the pod that this cleanup made on each node.
    started: BTreeMap<String, String>,
}

/// With no `nodes`, it cleans those that the template selects.
pub async fn run(client: Client, nodes: &[String], timeout: Duration) -> Result<Unfinished> {
    let deadline = Instant::now() + timeout;
    // Argo CD creates its hooks in no order, so the Job may start before its template and its roles.
    let mut cleanup = loop {
        let start = timeout_at(deadline, Cleanup::new(client.clone(), nodes)).await;
        match start.context("the API server does not answer")? {
            Ok(cleanup) => break cleanup,
            Err(error) if Instant::now() + 8 * PAUSE >= deadline => return Err(error),
            Err(error) => warn!("will retry: {error:#}"),
        }
        sleep(4 * PAUSE).await;
    };
    let _ = timeout_at(deadline, cleanup.finish()).await;
    // A pod that is left could start after the next install, and would detach that install's programs.
    for pod in cleanup.started.values() {
        if let Err(error) = cleanup.pods.delete(pod, &Default::default()).await {
            warn!("cannot delete the pod {pod}: {error}");
        }
    }
    Ok(cleanup.unfinished)
}

impl Cleanup {
    async fn new(client: Client, nodes: &[String]) -> Result<Self> {
        let core = |kind| ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", kind));
        let api = |kind| Api::<DynamicObject>::default_namespaced_with(client.clone(), &core(kind));
        let template = api("PodTemplate").get(NAME).await.with_context(|| {
            format!("cannot read the PodTemplate {NAME}; apply `smartnat manifest --cleanup`")
        })?;
        let mut pod = template.data["template"].clone();
        pod["apiVersion"] = "v1".into();
        pod["kind"] = "Pod".into();
        pod["metadata"]["generateName"] = format!("{NAME}-").into();
        pod["metadata"]["ownerReferences"] = json!([
            {"apiVersion": "v1", "kind": "PodTemplate", "name": NAME, "uid": template.uid()},
        ]);

        let selector = pod["spec"]["nodeSelector"].take();
        let mut nodes = nodes.to_vec();
        if nodes.is_empty() {
            let terms = selector.as_object().into_iter().flatten();
            let terms = terms.map(|(key, it)| format!("{key}={}", it.as_str().unwrap_or_default()));
            let selector = terms.collect::<Vec<_>>().join(",");
            let all = Api::<DynamicObject>::all_with(client.clone(), &core("Node"));
            let listed = all.list(&ListParams::default().labels(&selector)).await;
            let listed = listed.context("cannot list the nodes")?;
            nodes.extend(listed.iter().map(ResourceExt::name_any));
            info!("{} nodes have the labels {selector}", nodes.len());
        }
        let untried = |node| (node, "its pods could not be listed".to_owned());
        Ok(Self {
            pods: api("Pod"),
            client: client.clone(),
            pod,
            unfinished: nodes.into_iter().map(untried).collect(),
            started: BTreeMap::new(),
        })
    }

    async fn finish(&mut self) {
        let ours = ListParams::default().labels("app.kubernetes.io/name=smartnat");
        while !self.unfinished.is_empty() {
            let pods = match self.pods.list(&ours).await {
                Ok(pods) => pods.items,
                Err(error) => {
                    warn!("cannot list the pods, and will retry: {error}");
                    sleep(10 * PAUSE).await;
                    continue;
                }
            };
            for node in self.unfinished.keys().cloned().collect::<Vec<_>>() {
                match self.advance(&node, &pods).await {
                    Ok(()) => {
                        info!("{node} is clean");
                        self.delete_lease(&node).await;
                        self.unfinished.remove(&node)
                    }
                    Err(why) => self.unfinished.insert(node, why),
                };
            }
            sleep(PAUSE).await;
        }
    }

    /// Its agent extended the Lease when it exited, but the node has now stopped forwarding.
    async fn delete_lease(&self, node: &str) {
        let namespace = self.client.default_namespace();
        if let Err(error) = uninstall::delete_leases(&self.client, namespace, Some(node)).await {
            warn!("{node} stays in the statuses until its Lease lapses: {error:#}");
        }
    }

    async fn advance(&mut self, node: &str, pods: &[DynamicObject]) -> Result<(), String> {
        let mut here = pods.iter().filter(|it| it.data["spec"]["nodeName"] == node);
        let is_agent = |pod: &&DynamicObject| {
            pod.labels()
                .get(COMPONENT)
                .is_some_and(|it| it == "agent" || it == "return")
        };
        // An agent's pod must be gone: between two restarts it holds no lock, and would attach again.
        if let Some(agent) = here.clone().find(is_agent) {
            return Err(format!("its agent {} has not ended", agent.name_any()));
        }
        let name = self.started.get(node);
        let Some(pod) = here.find(|pod| pod.metadata.name.as_ref() == name) else {
            let name = self.start(node).await;
            let name = name.map_err(|error| format!("cannot make its pod: {error}"))?;
            self.started.insert(node.to_owned(), name);
            return Err("its pod has not started".into());
        };
        let status = &pod.data["status"];
        if status["phase"] == "Succeeded" {
            return Ok(());
        }
        let state = &status["containerStatuses"][0]["state"];
        let details = [&state["terminated"], &state["waiting"], status];
        let detail = details.iter().find_map(|it| it["message"].as_str());
        let phase = status["phase"].as_str().unwrap_or("Pending");
        Err(format!(
            "its pod is {phase}: {}",
            detail.unwrap_or("no reason given").trim()
        ))
    }

    async fn start(&self, node: &str) -> Result<String> {
        let mut pod = self.pod.clone();
        pod["spec"]["nodeName"] = node.into();
        let pod = serde_json::from_value(pod)?;
        Ok(self
            .pods
            .create(&Default::default(), &pod)
            .await?
            .name_any())
    }
}
