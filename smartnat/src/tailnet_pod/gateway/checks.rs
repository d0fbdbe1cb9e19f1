//! The gateway's talk with tailscaled and the DNS servers. Each has a task, since any may be slow.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hyper::Method;
use ipnet::IpNet;
use serde_json::json;
use smartnat_core::tailnet::gateway::Config;
use smartnat_tailnet::text::excerpt;
use tokio::sync::watch;
use tokio::time::timeout;

use super::dns;
use crate::tailnet_pod::local_api::{call, list};
use crate::tailnet_pod::pod::Pod;

const PAUSE: Duration = Duration::from_secs(1);
const CLUSTER_PAUSE: Duration = Duration::from_secs(10);
const MAX_SERVERS: usize = 8;

/// The latest result of each. It is `None` until the first.
pub struct Checks {
    pub routes: watch::Receiver<Option<Result<(), String>>>,
    pub split_dns: watch::Receiver<Option<Option<Vec<String>>>>,
    pub serial: watch::Receiver<Option<Result<u32, String>>>,
    pub cluster_dns: watch::Receiver<Option<Result<(), String>>>,
}

pub type Configs = watch::Sender<Option<Arc<Config>>>;

impl Checks {
    pub fn start(pod: &Pod, configs: &Configs) -> Self {
        let [first, second] = [(); 2].map(|()| pod.options.tailscaled_socket.clone());
        Self {
            routes: repeat(pod, configs, ("routes", PAUSE), move |config| {
                let socket = first.clone();
                async move {
                    (advertise(&socket, &config.routes).await)
                        .map_err(|why| format!("cannot give tailscaled its routes: {why:#}"))
                }
            }),
            split_dns: repeat(pod, configs, ("split DNS", PAUSE), move |config| {
                let socket = second.clone();
                async move { split_dns(&socket, &config.zone).await }
            }),
            serial: repeat(pod, configs, ("zone", PAUSE), |config| async move {
                dns::served(&config.zone).await
            }),
            cluster_dns: repeat(
                pod,
                configs,
                ("cluster DNS", CLUSTER_PAUSE),
                |config| async move { dns::is_forwarded(&config.zone).await },
            ),
        }
    }
}

/// Runs `check` after each pause, and for each new configuration.
fn repeat<T: PartialEq + Send + Sync + 'static, F: Future<Output = T> + Send>(
    pod: &Pod,
    configs: &Configs,
    (name, pause): (&str, Duration),
    check: impl Fn(Arc<Config>) -> F + Send + 'static,
) -> watch::Receiver<Option<T>> {
    let (results, receiver) = watch::channel(None);
    let (mut configs, changed) = (configs.subscribe(), pod.changed.clone());
    pod.supervisor.spawn(name, async move {
        loop {
            let config = configs.borrow_and_update().clone();
            if let Some(config) = config {
                let new = Some(check(config).await);
                if results.send_replace(new) != *results.borrow() {
                    changed.notify_one();
                }
            }
            if let Ok(Err(_)) = timeout(pause, configs.changed()).await {
                return;
            }
        }
    });
    receiver
}

async fn advertise(socket: &Path, routes: &BTreeSet<IpNet>) -> Result<()> {
    let preferences = call(socket, Method::GET, "prefs", None).await?;
    if BTreeSet::from_iter(list(&preferences["AdvertiseRoutes"])) != *routes {
        let change = json!({"AdvertiseRoutes": routes, "AdvertiseRoutesSet": true});
        call(socket, Method::PATCH, "prefs", Some(change)).await?;
    }
    Ok(())
}

/// The servers of the longest suffix of the zone that Headscale has told the node of.
async fn split_dns(socket: &Path, zone: &str) -> Option<Vec<String>> {
    let settings = call(socket, Method::GET, "dns-config", None).await.ok()?;
    let routes = settings["Routes"].as_object().into_iter().flatten();
    let routes = routes.map(|(suffix, it)| (suffix.trim_end_matches('.').to_lowercase(), it));
    let covering = routes.filter(|(suffix, _)| format!(".{zone}").ends_with(&format!(".{suffix}")));
    let servers = covering.max_by_key(|(suffix, _)| suffix.len());
    let servers = servers.and_then(|it| it.1.as_array()).into_iter().flatten();
    let addresses = servers.filter_map(|it| it["Addr"].as_str());
    Some(addresses.take(MAX_SERVERS).map(excerpt).collect())
}
