//! An L4 expose of a TailnetIngress, beside the bare tunnel, on a real kubelet.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result};
use serde_json::json;
use smartnat_tests::{
    Agent, Dialect, Headscale, Kubelets, Netns, Owner, Peer, eventually, tailscale_image, to_yaml,
};

use crate::report::Spread;
use crate::rounds::{Runner, Sample, in_turn, progress};
use crate::tunnel_load::{self, PORT, Server};

pub const NAME: &str = "tailnet";

const RBAC: &str = include_str!("../../examples/rbac.yaml");
const TAILNET: &str = include_str!("../../examples/tailnet/tailnet.yaml");
const SMARTNAT_IMAGE: &str = "localhost/smartnat:lab";
const TAILSCALE_IMAGE: &str = "localhost/tailscale:lab";
/// The default of `proxy.mtu`, and the size that the bare tunnel takes.
const MTUS: [u16; 2] = [1200, 1280];
const IDLE: Duration = Duration::from_secs(10);
/// The unit of `/proc/stat`.
const TICK: Duration = Duration::from_millis(10);

struct Transfer<'a> {
    name: &'static str,
    client: &'a Netns,
    server: SocketAddr,
    /// The bytes up and down.
    bytes: [u64; 2],
    /// The CPUs that the cluster uses without traffic.
    idle: f64,
}

pub fn measure(is_quick: bool) -> Result<Vec<String>> {
    progress(&format!("{NAME}: starting a cluster"));
    let lab = Kubelets::start(1);
    let cluster = &lab.cluster;
    cluster.install_crds();
    cluster.apply(RBAC);
    lab.import(&Kubelets::smartnat(SMARTNAT_IMAGE));
    let double = env::current_exe()?.with_file_name("lab-tailscaled");
    lab.import(&tailscale_image(TAILSCALE_IMAGE, double));
    let headscale = Headscale::start(cluster, Dialect::Rpc);
    let controller = Agent::new(&Netns::new()).cluster(cluster);
    let _controller = (controller.flag("--role", "controller"))
        .flag(
            "--kubeconfig",
            cluster.kubeconfig_of("smartnat", "smartnat-controller"),
        )
        .flag("--image", SMARTNAT_IMAGE)
        .start();
    let key = headscale.state().create_api_key();
    cluster.kubectl(&format!(
        "-n smartnat create secret generic headscale --from-literal=apiKey={key}"
    ));
    let proxy = format!(
        "  proxy: {{tailscaleImage: {TAILSCALE_IMAGE}, mtu: {}}}\n  dns:",
        MTUS[1]
    );
    let tailnet = (TAILNET.replace("https://headscale.example.com", &headscale.url))
        .replace("mode: DryRun", "mode: Apply");
    cluster.apply(&tailnet.replace("  dns:", &proxy));

    let [exposed, bare] = ["exposed", "bare"].map(|it| lab.run_pod(it, it, &lab.nodes[0]));
    let _servers = [Server::start(&exposed)?, Server::start(&bare)?];
    cluster.kubectl(&format!("expose pod exposed --port {PORT}"));
    cluster.apply(&to_yaml(&[json!({
        "apiVersion": "smartnat.aureacentral.com/v1alpha1",
        "kind": "TailnetIngress",
        "metadata": {"name": "bench"},
        "spec": {
            "tailnetRef": {"name": "office"},
            "allowFrom": ["group:admins"],
            "exposes": [{"name": "bulk", "port": PORT, "backend": {"service": "exposed", "port": PORT}}],
        },
    })]));
    let pod_address = lab.ready_pod("bare")["status"]["podIP"].take();
    let pod_address = serde_json::from_value(pod_address)?;
    let bare = Peer::join_from(&bare, pod_address, &headscale, "bare", Owner::User("staff"));
    let client = Peer::join(cluster, &headscale, "client", Owner::User("admin"));

    let (rounds, bytes) = if is_quick {
        (3, 250_000_000)
    } else {
        (7, 1_000_000_000)
    };
    let mut lines = vec![format!(
        "{NAME}: the machine's CPU time for a gigabyte, in ms; the goal is 110 percent of the bare tunnel's"
    )];
    let mut earlier = None;
    for mtu in MTUS.into_iter().rev() {
        cluster.kubectl(&format!(
            r#"patch tailnet office --type=merge -p {{"spec":{{"proxy":{{"mtu":{mtu}}}}}}}"#
        ));
        // Each pod is a new node.
        let address: IpAddr = eventually("the ingress is ready", || {
            let status = cluster.get("tning bench")["status"].take();
            let address = serde_json::from_value(status["tailnetIps"][0].clone()).ok();
            let is_ready = status["conditions"][0]["status"] == "True" && address != earlier;
            address.filter(|_| is_ready).ok_or(status)
        });
        earlier = Some(address);
        let servers = [("expose", address), ("bare", bare.addresses[0])]
            .map(|(name, it)| (name, (it, PORT).into()));
        for (_, server) in servers {
            eventually("the server answers", || {
                client
                    .netns
                    .enter(|| tunnel_load::exchange(server, 1 << 24, 1 << 24))
            });
        }
        let before = busy()?;
        thread::sleep(IDLE);
        let idle = (busy()? - before).as_secs_f64() / IDLE.as_secs_f64();
        for (way, bytes) in [("up", [bytes, 0]), ("down", [0, bytes])] {
            let runners = servers.map(|(name, server)| Transfer {
                name,
                client: &client.netns,
                server,
                bytes,
                idle,
            });
            let series = in_turn(NAME, rounds, runners)?;
            // Each round is compared with its neighbour, since the machine's speed drifts.
            let pairs = series[0].samples.iter().zip(&series[1].samples);
            let share = Spread::over(pairs.map(|(ours, bare)| 100.0 * ours.cost / bare.cost));
            let (share, [ours, bare]) =
                (share.context("no round")?, series.map(|it| Spread::of(&it)));
            lines.push(format!(
                "  mtu {mtu}, {way:<4}  expose {ours}, bare {bare}: {share} percent"
            ));
        }
    }
    Ok(lines)
}

impl Runner for Transfer<'_> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn round(&mut self) -> Result<Sample> {
        let ([up, down], before, start) = (self.bytes, busy()?, Instant::now());
        (self.client).enter(|| tunnel_load::exchange(self.server, up, down))?;
        let seconds = (busy()? - before).as_secs_f64() - self.idle * start.elapsed().as_secs_f64();
        Ok(Sample::of(seconds * 1e12 / (up + down) as f64))
    }
}

/// Of all CPUs. The programs run in softirqs, which no one process is charged for.
fn busy() -> Result<Duration> {
    let stat = fs::read_to_string("/proc/stat")?;
    let fields = stat.lines().next().context("/proc/stat is empty")?;
    let ticks: Vec<u64> = fields
        .split_whitespace()
        .filter_map(|it| it.parse().ok())
        .collect();
    let [user, nice, system, _idle, _iowait, irq, softirq, ..] = ticks[..] else {
        anyhow::bail!("/proc/stat has too few fields");
    };
    Ok(TICK.mul_f64((user + nice + system + irq + softirq) as f64))
}
