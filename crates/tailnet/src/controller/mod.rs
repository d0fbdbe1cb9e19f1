//! The leader's work on Tailnets and egresses.
//!
//! A pass reads everything afresh from the API server and from Headscale, so that no policy comes
//! from a partial view. Watches only start a pass early, and bring the pods' reports in between.

mod api_key;
mod claims;
mod describe;
mod egress;
mod hosts;
mod identity;
mod lifetime;
mod policy;
mod publish;
mod server;
mod session;
mod store;
mod verdict;
mod workload;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use kube::Client;
use kube::runtime::watcher::Config;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use self::describe::Pod;
use self::egress::Findings;
use self::publish::Publisher;
use self::session::Session;
use self::store::Store;
use self::verdict::Verdict;
use super::resource::{self, Custom, Egress, Failure, Tailnet};
use super::watch::Watched;
use smartnat_api::tailnet::{self, Spec};
use smartnat_api::values;

/// In intervals.
const LOGIN_PATIENCE: u32 = 8;

#[derive(clap::Args, Clone, Debug)]
#[group(skip)]
pub struct Options {
    /// The image with smartnat for the pods of TailnetEgresses
    #[arg(long, env = "SMARTNAT_IMAGE")]
    image: Option<String>,

    /// Secrets to pull those pods' images with
    #[arg(long, env = "SMARTNAT_IMAGE_PULL_SECRETS", value_name = "NAME,...")]
    #[arg(value_delimiter = ',')]
    image_pull_secrets: Vec<String>,

    /// How often each Headscale server, its Secret and its base policy are read
    #[arg(long, env = "SMARTNAT_TAILNET_INTERVAL", value_name = "DURATION")]
    #[arg(default_value = "15s", value_parser = values::duration)]
    tailnet_interval: Duration,
}

pub struct Controller {
    options: Options,
    namespace: String,
    publisher: Publisher,
    /// By uid.
    sessions: HashMap<String, Session>,
}

impl Controller {
    pub fn new(options: &Options, client: &Client, namespace: &str, instance: &str) -> Self {
        Self {
            options: options.clone(),
            namespace: namespace.to_owned(),
            publisher: Publisher {
                client: client.clone(),
                instance: instance.to_owned(),
                patience: options.tailnet_interval * LOGIN_PATIENCE,
                egresses: HashMap::new(),
            },
            sessions: HashMap::new(),
        }
    }

    /// Works whenever this process is the leader.
    pub async fn run(mut self, mut is_leader: watch::Receiver<bool>) {
        while is_leader.wait_for(|it| *it).await.is_ok() {
            self.publisher.egresses.clear();
            let deposed = async { is_leader.wait_for(|it| !*it).await.is_ok() };
            tokio::select! {
                () = self.lead() => {}
                _ = deposed => {}
            }
        }
    }

    async fn lead(&mut self) {
        let (client, changed) = (self.publisher.client.clone(), Arc::new(Notify::new()));
        let api = resource::api(&client, "", &Spec::resource());
        let tailnets = Watched::<Tailnet>::start(api, Config::default(), &changed);
        let api = resource::api(&client, "", &tailnet::egress::Spec::resource());
        let egresses = Watched::<Egress>::start(api, Config::default(), &changed);
        let api = resource::api(&client, &self.namespace, &resource::pods());
        let pods = Watched::<Pod>::start(api, Config::default().labels(workload::LABEL), &changed);

        let (mut due, mut last_gist, mut last_error) = (Instant::now(), Value::Null, None);
        loop {
            let mut error = tailnets.error().or(egresses.error()).or(pods.error());
            if let (Some(tailnets), Some(egresses), Some(pods)) =
                (tailnets.objects(), egresses.objects(), pods.objects())
            {
                let pods: Vec<_> = pods.values().cloned().collect();
                let gist = gist(tailnets.values(), egresses.values());
                if tailnets.is_empty() && egresses.is_empty() {
                    self.sessions.clear();
                } else if gist != last_gist || due <= Instant::now() {
                    let failure = self.pass(&pods).await.err();
                    error = failure.map(|it| it.message).or(error);
                    due = Instant::now() + self.options.tailnet_interval;
                } else {
                    for egress in egresses.values() {
                        self.publisher.egress(egress, &pods).await;
                    }
                }
                last_gist = gist;
            }
            match error.as_ref().filter(|_| error != last_error) {
                Some(why) if tailnets.objects().is_none() => {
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

    async fn pass(&mut self, pods: &[Pod]) -> Result<(), Failure> {
        let client = self.publisher.client.clone();
        let (tailnets, egresses) = (Tailnet::list(&client).await?, Egress::list(&client).await?);
        let store = Store::load(&client, &self.namespace).await?;
        let is_local = |egress: &Egress| *egress.key.namespace == self.namespace;
        let belongs = |it: &Egress, to: &Tailnet| is_local(it) && it.tailnet == *to.key.name;

        let mut work = Vec::new();
        for (index, tailnet) in tailnets.iter().enumerate() {
            let mut session = self.sessions.remove(&tailnet.uid).unwrap_or_default();
            let own: Vec<_> = egresses.iter().filter(|it| belongs(it, tailnet)).collect();
            let (setting, spec) = ((&self.options, &store), admit(tailnet, &tailnets[..index]));
            work.push(async move {
                let outcome = session.sync(setting, (tailnet, spec), &own).await;
                (tailnet, session, outcome)
            });
        }
        let outcomes = join_all(work).await;
        self.sessions.clear();
        let mut found = Vec::new();
        for (tailnet, session, outcome) in outcomes {
            self.sessions.insert(tailnet.uid.clone(), session);
            found.extend(outcome.egresses);
            if let Some(status) = outcome.status {
                self.publisher.tailnet(tailnet, &status).await;
            }
        }

        let is_stray = |it: &&Egress| !tailnets.iter().any(|tailnet| belongs(it, tailnet));
        for egress in egresses.iter().filter(is_stray) {
            if egress.is_deleted && egress.hold(&client, false).await.is_ok() {
                continue;
            }
            let why = match is_local(egress) {
                true => Verdict::no(
                    "TailnetNotFound",
                    format!(
                        "spec.tailnetRef.name: there is no Tailnet {}; create it",
                        egress.tailnet
                    ),
                ),
                false => Verdict::no(
                    "NamespaceNotAllowed",
                    format!(
                        "only egresses in namespace {} are honoured; create it there, with this \
                         namespace in spec.consumerNamespaces",
                        self.namespace
                    ),
                ),
            };
            found.push((egress, Findings::untouched(egress, Some(why))));
        }
        (self.publisher.egresses).retain(|uid, _| found.iter().any(|(it, _)| it.uid == *uid));
        for (egress, findings) in found {
            self.publisher.learn(egress, findings);
            self.publisher.egress(egress, pods).await;
        }
        Ok(())
    }
}

/// Two Tailnets on one server would share its tags and overwrite each other's policy. The older one
/// keeps the server also while its spec has a mistake.
fn admit<'a>(tailnet: &'a Tailnet, older: &[Tailnet]) -> Result<&'a Spec, Verdict> {
    let spec = tailnet.spec.as_ref();
    let spec = spec.map_err(|mistakes| Verdict::no("Invalid", mistakes))?;
    let is_same = |it: &&Tailnet| {
        let has_api = |it: &Spec| canonical(&it.api_url) == canonical(&spec.api_url);
        canonical(&it.server) == canonical(&spec.server) || it.spec.as_ref().is_ok_and(has_api)
    };
    match older.iter().find(is_same) {
        None => Ok(spec),
        Some(other) => Err(Verdict::no(
            "ServerConflict",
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

/// All that calls for a pass when it changes. Counters do not.
fn gist<'a>(
    tailnets: impl Iterator<Item = &'a Tailnet>,
    egresses: impl Iterator<Item = &'a Egress>,
) -> Value {
    let egresses = egresses.map(|it| {
        let report = it.status.pod.as_ref().map(|report| {
            let routes: Vec<_> = report.targets.iter().map(|it| it.present).collect();
            (&report.node_id, routes)
        });
        json!([it.uid, it.generation, report])
    });
    let tailnets = tailnets.map(|it| json!([it.uid, it.generation]));
    tailnets.chain(egresses).collect()
}
