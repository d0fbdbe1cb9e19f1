//! The controller's loop.
//!
//! Everything is reconciled when a spec or a pod's identity changes, and at each interval, since
//! Headscale cannot be watched. Other changes only update statuses.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use futures::future::join_all;
use k8s_openapi::api::core::v1;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::core::ApiResource;
use serde_json::{Value, json};
use smartnat_api::tailnet::{self as api, Spec};
use smartnat_core::plan::ObjectRef;
use smartnat_k8s::status::writer::Writer;
use smartnat_k8s::watch::{Cache, Watch};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use super::context::Context;
use super::members::{Listed, Members};
use super::options::Options;
use super::pod::{self, Pod};
use super::resources::Resources;
use super::statuses::Statuses;
use super::store::Store;
use super::tailnet::{TailnetReconciler, admit};
use super::{egress, gateway, ingress, orphans};
use crate::resource::{self, Egress, Resource, Tailnet};

/// How many intervals a pod may be off the tailnet while Headscale answers.
const LOGIN_INTERVALS: u32 = 8;
/// After a reconciliation. A short interval has a shorter one.
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// For metrics: whether each object is ready, and the reason. It is empty unless this process leads.
pub type Readiness = watch::Sender<BTreeMap<ObjectRef, (bool, String)>>;

struct Controller {
    options: Options,
    client: kube::Client,
    namespace: String,
    tailnets: Resources<Spec>,
    egresses: Resources<api::egress::Spec>,
    ingresses: Resources<api::ingress::Spec>,
    sites: Resources<api::site::Spec>,
    gateways: Resources<api::gateway::Spec>,
    /// The egresses' pods, and those of ingresses and gateways. They have different labels.
    pods: [Cache<Pod>; 2],
    /// By the Tailnet's uid.
    reconcilers: HashMap<String, TailnetReconciler>,
    egress_statuses: Statuses<egress::Findings>,
    ingress_statuses: Statuses<ingress::Findings>,
    gateway_statuses: Statuses<gateway::Findings>,
    readiness: Readiness,
}

/// Run this for one term of leadership. It does not end by itself.
pub async fn run(mut options: Options, writer: Writer, namespace: String, readiness: Readiness) {
    options.authority = env::var_os("SSL_CERT_FILE").and_then(|it| fs::read_to_string(it).ok());
    let (client, changed) = (writer.client.clone(), Arc::new(Notify::new()));
    let (tailnets, tailnet_watch) = Resources::new(writer.clone(), changed.clone());
    let (egresses, egress_watch) = Resources::new(writer.clone(), changed.clone());
    let (ingresses, ingress_watch) = Resources::new(writer.clone(), changed.clone());
    let (sites, site_watch) = Resources::new(writer.clone(), changed.clone());
    let (gateways, gateway_watch) = Resources::new(writer, changed.clone());
    let [(egress_pods, egress_pod_watch), (pods, pod_watch)] =
        [pod::EGRESS_LABEL, pod::LABEL].map(|label| {
            let pods = Watch::new(&client, ApiResource::erase::<v1::Pod>(&()));
            Cache::new(pods.namespace(&namespace).labels(label), changed.clone())
        });
    let login_timeout = options.tailnet_interval * LOGIN_INTERVALS;
    let controller = Controller {
        egress_statuses: Statuses::new(&client, &namespace, login_timeout),
        ingress_statuses: Statuses::new(&client, &namespace, login_timeout),
        gateway_statuses: Statuses::new(&client, &namespace, login_timeout),
        options,
        client,
        namespace,
        tailnets,
        egresses,
        ingresses,
        sites,
        gateways,
        pods: [egress_pods, pods],
        reconcilers: HashMap::new(),
        readiness,
    };
    tokio::join!(
        tailnet_watch,
        egress_watch,
        ingress_watch,
        site_watch,
        gateway_watch,
        egress_pod_watch,
        pod_watch,
        controller.run(&changed),
    );
}

impl Controller {
    async fn run(mut self, changed: &Notify) {
        let (mut due, mut last_fingerprint, mut last_error) = (Instant::now(), None, None);
        loop {
            let errors = [self.tailnets.error(), self.egresses.error()].into_iter();
            let mut error = (errors.chain(self.pods.iter().map(Cache::error)).flatten()).next();
            let cached = (
                self.tailnets.cached(),
                self.egresses.cached(),
                self.cached_pods(),
            );
            if let (Some(tailnets), Some(egresses), Some(pods)) = cached {
                let fingerprint = self.fingerprint(&tailnets, &egresses);
                let is_due = !fingerprint.is_empty() && due <= Instant::now();
                if Some(&fingerprint) != last_fingerprint.as_ref() || is_due {
                    let failure = self.reconcile(&tailnets, &egresses, &pods).await.err();
                    // So that an object that keeps changing does not keep Headscale busy.
                    sleep(MAX_PAUSE.min(self.options.tailnet_interval / 15)).await;
                    error = failure.or(error);
                    due = Instant::now() + self.options.tailnet_interval;
                } else {
                    (self.egress_statuses.update_all(&self.egresses, &pods)).await;
                    (self.ingress_statuses.update_all(&self.ingresses, &pods)).await;
                    (self.gateway_statuses.update_all(&self.gateways, &pods)).await;
                }
                last_fingerprint = Some(fingerprint);
                self.export_readiness();
            } else if due <= Instant::now() {
                // This interval's reconciliation is made up for once the watches work again.
                last_fingerprint = None;
            }
            match error.as_ref().filter(|_| error != last_error) {
                Some(why) if !self.tailnets.is_listed() => {
                    info!("the tailnet kinds are off until their CRDs and rights are there: {why}");
                }
                Some(why) => warn!("cannot reconcile the tailnets, and will retry: {why}"),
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
    ) -> Result<(), String> {
        let store = Store::load(&self.client, &self.namespace).await;
        let store = store.map_err(|it| it.message)?;
        let listed = self.list(&store).await;
        orphans::sweep(&store, &self.tailnets, tailnets).await;
        orphans::sweep(&store, &self.egresses, egresses).await;

        let context = &Context {
            options: &self.options,
            store,
            tailnets: &self.tailnets,
            egresses: &self.egresses,
            ingresses: &self.ingresses,
            gateways: &self.gateways,
            pods,
        };
        let mut work = Vec::new();
        for (index, tailnet) in tailnets.iter().enumerate() {
            let mut reconciler = self.reconcilers.remove(&tailnet.uid).unwrap_or_default();
            let own = egresses.iter().filter(|it| context.belongs(it, tailnet));
            let members = Members::select(own.collect(), &listed, |it| *it == *tailnet.key.name);
            let spec = admit(tailnet, &tailnets[..index]);
            work.push(async move {
                let outcome = reconciler.reconcile(context, tailnet, spec, &members).await;
                (tailnet, reconciler, outcome)
            });
        }
        let outcomes = join_all(work).await;
        self.reconcilers.clear();
        // Only now, since the Tailnets have just revoked the keys on these records.
        if let Ok(listed) = &listed {
            orphans::sweep(&context.store, &self.ingresses, &listed.ingresses).await;
        }
        let is_orphan = |it: &&Egress| !tailnets.iter().any(|tailnet| context.belongs(it, tailnet));
        let is_missing = |name: &str| tailnets.iter().all(|it| *it.key.name != *name);
        let orphaned = Members::select(
            egresses.iter().filter(is_orphan).collect(),
            &listed,
            is_missing,
        );
        let mut found = orphans::describe(context, &orphaned).await;
        for (tailnet, reconciler, outcome) in outcomes {
            self.reconcilers.insert(tailnet.uid.clone(), reconciler);
            found.append(outcome.found);
            if let Some(status) = outcome.status {
                self.tailnets.write_status(tailnet, &status).await;
            }
        }
        (self
            .egress_statuses
            .replace(&self.egresses, found.egresses, pods))
        .await;
        listed.as_ref().map_err(String::clone)?;
        (self
            .ingress_statuses
            .replace(&self.ingresses, found.ingresses, pods))
        .await;
        (self
            .gateway_statuses
            .replace(&self.gateways, found.gateways, pods))
        .await;
        for (site, status) in found.sites {
            self.sites.write_status(site, &status).await;
        }
        Ok(())
    }

    async fn list(&self, store: &Store) -> Result<Listed, String> {
        let has_objects = |kind| !store.labelled::<v1::ConfigMap>(kind).is_empty();
        let listed = Listed {
            ingresses: self
                .ingresses
                .list_optional(has_objects("TailnetIngress"))
                .await?,
            sites: self.sites.list_optional(false).await?,
            gateways: self
                .gateways
                .list_optional(has_objects("TailnetGateway"))
                .await?,
        };
        if !listed.gateways.is_empty() {
            store.list::<Role>().await.map_err(|it| it.message)?;
            store.list::<RoleBinding>().await.map_err(|it| it.message)?;
        }
        Ok(listed)
    }

    fn cached_pods(&self) -> Option<Vec<Pod>> {
        let [first, second] = [self.pods[0].objects()?, self.pods[1].objects()?];
        Some(first.values().chain(second.values()).cloned().collect())
    }

    /// The fields whose change triggers a reconciliation. Counters are not among them.
    fn fingerprint(&self, tailnets: &[Tailnet], egresses: &[Egress]) -> Vec<Value> {
        fn of<S: resource::Spec>(it: &Resource<S>, more: Value) -> Value {
            json!([
                it.uid,
                it.generation,
                it.report().map(|it| &it.node_id),
                more
            ])
        }
        let mut all: Vec<_> = tailnets.iter().map(|it| of(it, Value::Null)).collect();
        all.extend(egresses.iter().map(|it| {
            let targets = it.status.pod.iter().flat_map(|it| &it.targets);
            of(it, targets.map(|it| it.present).collect())
        }));
        all.extend((self.ingresses.cached().iter().flatten()).map(|it| of(it, Value::Null)));
        all.extend((self.sites.cached().iter().flatten()).map(|it| of(it, Value::Null)));
        all.extend(self.gateways.cached().iter().flatten().map(|it| {
            let report = it.status.pod.as_ref();
            of(it, json!(report.map(|it| (&it.config_hash, &it.split_dns))))
        }));
        all
    }

    fn export_readiness(&self) {
        fn of<S: resource::Spec>(kind: &Resources<S>) -> Vec<(ObjectRef, (bool, String))> {
            let objects = kind.cached().into_iter().flatten();
            let series = objects.filter_map(|it| {
                // A gateway that is suspended or stopped is as its owner wants it.
                let is_wanted = |reason: &str| !["Suspended", "Stopped"].contains(&reason);
                let ready = it.ready().filter(|it| is_wanted(&it.reason))?;
                let object = ObjectRef {
                    kind: Resource::<S>::api_resource().kind.as_str().into(),
                    namespace: it.key.namespace.clone(),
                    name: it.key.name.clone(),
                };
                Some((object, (ready.status == "True", ready.reason.clone())))
            });
            series.collect()
        }
        let kinds = [
            of(&self.tailnets),
            of(&self.egresses),
            of(&self.ingresses),
            of(&self.sites),
            of(&self.gateways),
        ];
        (self.readiness).send_replace(kinds.into_iter().flatten().collect());
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        self.readiness.send_replace(BTreeMap::new());
    }
}
