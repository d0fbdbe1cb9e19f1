//! The controller's loop.
//!
//! Everything is reconciled when a spec or a pod's identity changes, and at each interval, since
//! Headscale cannot be watched. Other changes only update the egresses' status.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::join_all;
use k8s_openapi::api::core::v1;
use kube::core::ApiResource;
use serde_json::{Value, json};
use smartnat_api::tailnet::{Spec, egress};
use smartnat_k8s::client::Failure;
use smartnat_k8s::status::writer::Writer;
use smartnat_k8s::watch::{Cache, Watch};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use super::context::Context;
use super::egress::Findings;
use super::egress_status::EgressStatuses;
use super::options::Options;
use super::pod::Pod;
use super::reason::Reason;
use super::resources::Resources;
use super::store::Store;
use super::tailnet::TailnetReconciler;
use super::verdict::Verdict;
use super::workload;
use crate::resource::{Egress, Tailnet};

/// How many intervals a pod may be off the tailnet while Headscale answers.
const LOGIN_INTERVALS: u32 = 8;

struct Controller {
    options: Options,
    client: kube::Client,
    namespace: String,
    tailnets: Resources<Spec>,
    egresses: Resources<egress::Spec>,
    pods: Cache<Pod>,
    /// By the Tailnet's uid.
    reconcilers: HashMap<String, TailnetReconciler>,
    statuses: EgressStatuses,
}

/// Run this for one term of leadership. It does not end by itself.
pub async fn run(options: Options, writer: Writer, namespace: String) {
    let (client, changed) = (writer.client.clone(), Arc::new(Notify::new()));
    let (tailnets, tailnet_watch) = Resources::new(writer.clone(), changed.clone());
    let (egresses, egress_watch) = Resources::new(writer, changed.clone());
    let pods = Watch::new(&client, ApiResource::erase::<v1::Pod>(&()));
    let pods = pods.namespace(&namespace).labels(workload::LABEL);
    let (pods, pod_watch) = Cache::new(pods, changed.clone());
    let login_timeout = options.tailnet_interval * LOGIN_INTERVALS;
    let controller = Controller {
        statuses: EgressStatuses::new(client.clone(), login_timeout),
        options,
        client,
        namespace,
        tailnets,
        egresses,
        pods,
        reconcilers: HashMap::new(),
    };
    tokio::select! {
        () = tailnet_watch => {}
        () = egress_watch => {}
        () = pod_watch => {}
        () = controller.run(&changed) => {}
    }
}

impl Controller {
    async fn run(mut self, changed: &Notify) {
        let (mut due, mut last_fingerprint, mut last_error) = (Instant::now(), None, None);
        loop {
            let errors = [
                self.tailnets.error(),
                self.egresses.error(),
                self.pods.error(),
            ];
            let mut error = errors.into_iter().flatten().next();
            let cached = (self.tailnets.cached(), self.egresses.cached());
            if let ((Some(tailnets), Some(egresses)), Some(pods)) = (cached, self.pods.objects()) {
                let pods: Vec<_> = pods.values().cloned().collect();
                let fingerprint = Some(fingerprint(&tailnets, &egresses));
                if tailnets.is_empty() && egresses.is_empty() {
                    self.reconcilers.clear();
                } else if fingerprint != last_fingerprint || due <= Instant::now() {
                    let failure = self.reconcile(&tailnets, &egresses, &pods).await.err();
                    error = failure.map(|it| it.message).or(error);
                    due = Instant::now() + self.options.tailnet_interval;
                } else {
                    for egress in &egresses {
                        self.statuses.update(&self.egresses, egress, &pods).await;
                    }
                }
                last_fingerprint = fingerprint;
            } else if due <= Instant::now() {
                // This interval's reconciliation is made up for once the watches work again.
                last_fingerprint = None;
            }
            match error.as_ref().filter(|_| error != last_error) {
                Some(why) if !self.tailnets.is_listed() => {
                    info!("tailnet egress is off until its CRDs and rights are there: {why}");
                }
                Some(why) => warn!("cannot tend the tailnets, and will retry: {why}"),
                None => {}
            }
            last_error = error;
            if due <= Instant::now() {
                due = Instant::now() + self.options.tailnet_interval;
            }
            tokio::select! {
                () = changed.notified() => {}
                () = sleep_until(due) => {}
            }
        }
    }

    /// Both kinds are sorted oldest first.
    async fn reconcile(
        &mut self,
        tailnets: &[Tailnet],
        egresses: &[Egress],
        pods: &[Pod],
    ) -> Result<(), Failure> {
        let context = &Context {
            options: &self.options,
            store: Store::load(&self.client, &self.namespace).await?,
            tailnets: &self.tailnets,
            egresses: &self.egresses,
        };
        let mut work = Vec::new();
        for (index, tailnet) in tailnets.iter().enumerate() {
            let mut reconciler = self.reconcilers.remove(&tailnet.uid).unwrap_or_default();
            let own = egresses.iter().filter(|it| context.belongs(it, tailnet));
            let (own, spec) = (own.collect::<Vec<_>>(), admit(tailnet, &tailnets[..index]));
            work.push(async move {
                let outcome = reconciler.reconcile(context, tailnet, spec, &own).await;
                (tailnet, reconciler, outcome)
            });
        }
        let outcomes = join_all(work).await;
        self.reconcilers.clear();
        let mut found = Vec::new();
        for (tailnet, reconciler, outcome) in outcomes {
            self.reconcilers.insert(tailnet.uid.clone(), reconciler);
            found.extend(outcome.egresses);
            if let Some(status) = outcome.status {
                self.tailnets.write_status(tailnet, &status).await;
            }
        }

        let is_orphan = |it: &&Egress| !tailnets.iter().any(|tailnet| context.belongs(it, tailnet));
        for egress in egresses.iter().filter(is_orphan) {
            if !egress.is_deleted || self.egresses.set_finalizer(egress, false).await.is_err() {
                let why = why_orphaned(context, egress);
                found.push((egress, Findings::untouched(egress, Some(why))));
            }
        }
        (self.statuses).retain(|uid| found.iter().any(|(it, _)| it.uid == uid));
        for (egress, findings) in found {
            self.statuses.set_findings(egress, findings);
            self.statuses.update(&self.egresses, egress, pods).await;
        }
        Ok(())
    }
}

fn why_orphaned(context: &Context, egress: &Egress) -> Verdict {
    match context.is_allowed(egress) {
        true => Verdict::no(
            Reason::TailnetNotFound,
            format!(
                "spec.tailnetRef.name: there is no Tailnet {}; create it",
                egress.tailnet
            ),
        ),
        false => Verdict::no(
            Reason::NamespaceNotAllowed,
            format!(
                "only egresses in namespace {} are honoured; create it there, with this namespace \
                 in spec.consumerNamespaces",
                context.store.namespace
            ),
        ),
    }
}

/// Two Tailnets on one server would share its tags and overwrite each other's policy. The older one
/// keeps the server even while its spec is invalid.
fn admit<'a>(tailnet: &'a Tailnet, older: &[Tailnet]) -> Result<&'a Spec, Verdict> {
    let spec = tailnet.spec.as_ref();
    let spec = spec.map_err(|errors| Verdict::no(Reason::Invalid, errors))?;
    let is_same = |it: &&Tailnet| {
        let has_api = |it: &Spec| canonical(&it.api_url) == canonical(&spec.api_url);
        canonical(&it.server) == canonical(&spec.server) || it.spec.as_ref().is_ok_and(has_api)
    };
    match older.iter().find(is_same) {
        None => Ok(spec),
        Some(other) => Err(Verdict::no(
            Reason::ServerConflict,
            format!(
                "spec.server: Tailnet {} has this server; use that one",
                other.key
            ),
        )),
    }
}

fn canonical(url: &str) -> String {
    let url = url.to_ascii_lowercase() + "/";
    let default_port = if url.starts_with("https:") {
        ":443/"
    } else {
        ":80/"
    };
    url.replacen(default_port, "/", 1)
}

/// The fields whose change triggers a reconciliation. Counters are not among them.
fn fingerprint(tailnets: &[Tailnet], egresses: &[Egress]) -> Value {
    let egresses = egresses.iter().map(|it| {
        let report = it.status.pod.as_ref().map(|report| {
            let routes: Vec<_> = report.targets.iter().map(|it| it.present).collect();
            (&report.node_id, routes)
        });
        json!([it.uid, it.generation, report])
    });
    let tailnets = tailnets.iter().map(|it| json!([it.uid, it.generation]));
    tailnets.chain(egresses).collect()
}
