//! The process that runs beside tailscaled in a TailnetEgress's pod.

mod consumers;
mod local_api;
mod probes;
mod rules;
mod serve;

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::Client;
use kube::runtime::watcher::Config;
use nix::mount::{MsFlags, mount};
use nix::sys::statfs::{BPF_FS_MAGIC, statfs};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, watch};
use tokio::time::{MissedTickBehavior, interval, sleep};
use tracing::{info, warn};

use self::local_api::Node;
use self::rules::Rules;
use self::serve::Server;
use smartnat_api::meta::Key;
use smartnat_api::tailnet::status::Report;
use smartnat_api::tailnet::{self, egress};
use smartnat_api::values;
use smartnat_dataplane::{self as dataplane, Dataplane};
use smartnat_k8s::source as kubernetes;
use smartnat_tailnet::resource::{self, Custom, Egress, Failure};
use smartnat_tailnet::watch::Watched;
use smartnat_tailnet::{READY_PORT, SOCKET};

const MANAGER: &str = "smartnat-egress";
const RETRY: Duration = Duration::from_secs(2);

#[derive(clap::Args, Debug)]
#[group(skip)]
pub struct Options {
    /// The TailnetEgress to serve, in the pod's namespace
    #[arg(long, env = "SMARTNAT_EGRESS_NAME", value_parser = values::name)]
    name: String,

    /// This pod's name
    #[arg(long, env = "SMARTNAT_POD_NAME", value_name = "NAME")]
    pod_name: String,

    /// This pod's addresses
    #[arg(long, env = "SMARTNAT_POD_IPS", value_name = "IP,...")]
    #[arg(required = true, value_delimiter = ',', value_parser = values::address)]
    pod_ips: Vec<IpAddr>,

    /// tailscaled's socket
    #[arg(long, env = "SMARTNAT_TAILSCALED_SOCKET", value_name = "FILE", default_value = SOCKET)]
    tailscaled_socket: PathBuf,

    /// How often each TCP target is dialled; 0s is never
    #[arg(long, env = "SMARTNAT_PROBE_INTERVAL", value_name = "DURATION")]
    #[arg(default_value = "5m", value_parser = tailnet::interval)]
    probe_interval: Duration,

    /// How often counters in status are refreshed
    #[arg(long, env = "SMARTNAT_STATUS_INTERVAL", value_name = "DURATION")]
    #[arg(default_value = "30s", value_parser = values::duration)]
    status_interval: Duration,

    #[command(flatten, next_help_heading = "Dataplane")]
    dataplane: dataplane::Options,
}

/// Runs until SIGTERM.
pub async fn run(options: &Options, pin_dir: &Path) -> Result<()> {
    ensure!(
        std::env::var_os("KUBERNETES_SERVICE_HOST").is_some(),
        "this command takes over the routing of its network namespace, so it runs only in the pod \
         that the controller makes; create a TailnetEgress instead"
    );
    let mut stop = signal(SignalKind::terminate()).context("cannot handle signals")?;
    let mut rules = Rules::open(&options.pod_ips)?;
    rules.cover(&[], &[]).await?;
    mount_bpffs(pin_dir)?;
    let dataplane = Dataplane::start(options.dataplane.clone(), pin_dir).await?;
    let mut state = dataplane.state();

    let client = kubernetes::client(None).await?;
    let key = Key::new(client.default_namespace(), &options.name);
    let changed = Arc::new(Notify::new());
    let api = resource::api(&client, &key.namespace, &egress::Spec::resource());
    let only_ours = Config::default().fields(&format!("metadata.name={}", key.name));
    let egresses = Watched::<Egress>::start(api, only_ours, &changed);
    let (sender, mut node) = watch::channel(Node::down("not asked yet".into()));
    tokio::spawn(local_api::follow(options.tailscaled_socket.clone(), sender));
    let (reports, unsent) = watch::channel(None);
    tokio::spawn(publish(client.clone(), key.clone(), unsent));

    let mut server = Server::new(options, client, dataplane, rules, changed.clone());
    let mut counters_due = interval(options.status_interval);
    counters_due.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut last_error = None;
    loop {
        let mut error = egresses.error();
        if let Some(listed) = egresses.objects() {
            let node = node.borrow_and_update().clone();
            match server.sync(listed.get(&key), &node).await {
                Ok(Some(report)) => {
                    if reports.borrow().is_none() {
                        announce_ready(options.pod_ips[0]).await?;
                    }
                    let stored = listed.get(&key).and_then(|it| it.status.pod.as_ref());
                    reports.send_if_modified(|sent| {
                        sent.replace(report.clone()) != Some(report) || stored.is_none()
                    });
                }
                Ok(None) => {}
                Err(failure) => error = Some(format!("{failure:#}")),
            }
        }
        if let Some(new) = error.as_ref().filter(|_| error != last_error) {
            warn!("{new}");
        }
        last_error = error;
        tokio::select! {
            _ = stop.recv() => return Ok(()),
            () = changed.notified() => {}
            Ok(()) = node.changed() => {}
            alive = state.changed() => alive.ok().context("the dataplane has stopped")?,
            _ = counters_due.tick() => server.read_counters().await,
            () = sleep(RETRY), if last_error.is_some() => {}
        }
    }
}

/// One that ends with the container, so that a pod leaves nothing on its node.
fn mount_bpffs(folder: &Path) -> Result<()> {
    let shown = folder.display();
    fs::create_dir_all(folder).with_context(|| format!("cannot create {shown}"))?;
    if statfs(folder).is_ok_and(|found| found.filesystem_type() == BPF_FS_MAGIC) {
        return Ok(());
    }
    mount(
        Some("bpf"),
        folder,
        Some("bpf"),
        MsFlags::empty(),
        Some("mode=700"),
    )
    .with_context(|| {
        format!("cannot mount a BPF file system on {shown}; it takes SYS_ADMIN, and no AppArmor")
    })
}

/// The readiness probe is a connection to this port.
async fn announce_ready(address: IpAddr) -> Result<()> {
    let listener = TcpListener::bind((address, READY_PORT)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {READY_PORT}"))?;
    info!("the first sync is done");
    tokio::spawn(async move {
        loop {
            if listener.accept().await.is_err() {
                sleep(RETRY).await;
            }
        }
    });
    Ok(())
}

/// Away from the loop, which must follow consumers while the API server is slow.
async fn publish(client: Client, key: Key, mut reports: watch::Receiver<Option<Report>>) {
    while reports.changed().await.is_ok() {
        let status = serde_json::json!({"pod": *reports.borrow_and_update()});
        match resource::write_status::<egress::Spec>(&client, &key, None, MANAGER, status).await {
            Ok(()) | Err(Failure { code: 404, .. }) => {}
            Err(failure) => {
                warn!("cannot write the status, and will retry: {failure}");
                reports.mark_changed();
                sleep(RETRY).await;
            }
        }
    }
}
