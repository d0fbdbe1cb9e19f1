//! The time from a write to the API server until the first connection follows it.
//!
//! The contenders run one after the other, because each would also work on the others' writes.

mod api;
mod measured;

use std::iter;
use std::net::IpAddr;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use serde_json::{Value, json};
use smartnat_tests::{App, Cluster, Folder, Process};

pub use self::api::Writer;
use self::measured::Measured;
use crate::contender::{agent, build_name, check_ready};
use crate::footprint::{cpu_time, resident};
use crate::network::Network;
use crate::report::Spread;
use crate::rounds::{Runner, Sample, Series, in_turn, progress};
use crate::site::{MAPPINGS, Site};

const SITE: Site = Site::TCP;
/// Longer than kube-proxy's `minSyncPeriod`, so that it never holds a write back.
const REST: Duration = Duration::from_millis(1500);
/// With a baseline, a round is the median of this many writes, so an agent's cold first one is left out.
const WRITES_PER_TURN: usize = 3;
const PROBE_GAP: Duration = Duration::from_micros(500);
const DEADLINE: Duration = Duration::from_secs(30);
const START_DEADLINE: Duration = Duration::from_secs(900);

pub struct Stage {
    cluster: Cluster,
    writer: Writer,
    objects: u32,
    writes: u32,
    /// kube-proxy sees the same objects in every case, so it is measured once.
    peer: Option<Series>,
}

#[derive(Clone, Copy)]
enum Edit {
    /// Gives one Service a new pod in place of its two.
    Slice,
    /// Points one Mapping at another Service.
    Mapping,
}

struct Updates<'a> {
    name: &'static str,
    edit: Edit,
    stage: &'a mut Stage,
    network: &'a Network,
}

impl Stage {
    pub fn start() -> Result<Self> {
        let cluster = Cluster::start();
        cluster.install_crds();
        Ok(Self {
            writer: Writer::new(&cluster)?,
            cluster,
            objects: 0,
            writes: 0,
            peer: None,
        })
    }

    /// kube-proxy in the faster of its two modes.
    pub fn fastest_kube_proxy(&mut self, case: &str, rounds: usize) -> Result<Series> {
        if let Some(peer) = &self.peer {
            return Ok(peer.clone());
        }
        self.grow(case, MAPPINGS)?;
        let nftables = self.kube_proxy(case, rounds, "nftables", "proxy nftables")?;
        let iptables = self.kube_proxy(case, rounds, "iptables", "proxy iptables")?;
        let is_faster = Spread::of(&nftables).median < Spread::of(&iptables).median;
        Ok(self
            .peer
            .insert(if is_faster { nftables } else { iptables })
            .clone())
    }

    /// Starts an agent of this build or of the baseline, measures it, and stops it.
    pub fn smartnat(
        &mut self,
        case: &str,
        objects: u32,
        rounds: usize,
        baseline: Option<&Path>,
    ) -> Result<Measured> {
        self.grow(case, objects)?;
        let (name, network) = (build_name(baseline), Network::new()?);
        progress(&format!("{case}: {name} writes each status"));
        let mut agent = agent(&network.node, baseline)
            .cluster(&self.cluster)
            .start();
        let process = agent.process().id();
        settle(process)?;
        check_ready(&agent, objects)?;
        ensure!(agent.get("/metrics")?.0 == 200, "the agent has no metrics");
        let measured = Measured {
            slices: self.series(case, rounds, name, Edit::Slice, &network)?,
            edits: self.series(case, rounds, name, Edit::Mapping, &network)?,
            memory: resident(process)?,
        };
        agent.terminate();
        Ok(measured)
    }

    /// This build and the baseline take turns, each with a new agent for each round.
    pub fn compare(
        &mut self,
        case: &str,
        objects: u32,
        rounds: usize,
        baseline: &Path,
    ) -> Result<[Measured; 2]> {
        let mut turns = [Vec::new(), Vec::new()];
        for _ in 0..rounds {
            for (build, turns) in [None, Some(baseline)].into_iter().zip(&mut turns) {
                turns.push(self.smartnat(case, objects, WRITES_PER_TURN, build)?);
            }
        }
        Ok(turns.map(|turns| Measured::of_turns(&turns)))
    }

    fn grow(&mut self, case: &str, objects: u32) -> Result<()> {
        let numbers = (self.objects..objects).inspect(|number| {
            if number % 100 == 0 {
                progress(&format!("{case}: creating Service {number} of {objects}"));
            }
        });
        self.writer.apply(numbers.flat_map(|number| {
            let app = SITE.app(number);
            let mut service = app.service();
            service["spec"]["externalIPs"] = json!([SITE.public()]);
            [service, slice(&app), app.mapping()]
        }))?;
        self.objects = objects;
        Ok(())
    }

    fn kube_proxy(
        &mut self,
        case: &str,
        rounds: usize,
        mode: &str,
        name: &'static str,
    ) -> Result<Series> {
        // With some thousands, one of its syncs holds a CPU in the kernel for half a minute.
        ensure!(self.objects <= MAPPINGS, "too many Services for kube-proxy");
        let (network, files) = (Network::new()?, Folder::scratch());
        self.cluster.connect(&network.node);
        self.writer.apply(iter::once(
            json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "peer"}}),
        ))?;
        let addresses = json!({"status": {"addresses": [{"type": "InternalIP", "address": SITE.node_inside()}]}});
        self.cluster.kubectl(&format!(
            "patch node peer --subresource status --patch {addresses}"
        ));
        let mut command = network.node.command("kube-proxy");
        command.arg("--kubeconfig").arg(self.cluster.kubeconfig());
        command.args(["--hostname-override=peer", "--proxy-mode", mode]);
        // These keep it from changing anything outside the namespace.
        command.args(["--conntrack-max-per-core=0", "--oom-score-adj=0"]);
        let mut proxy = Process::spawn(command, &files.join("kube-proxy.log"));
        proxy.wait_until("kube-proxy forwards", || {
            network
                .client
                .enter(|| network.ask(SITE.frontend(MAPPINGS - 1)))
        });
        settle(proxy.id())?;
        self.series(case, rounds, name, Edit::Slice, &network)
    }

    fn series(
        &mut self,
        case: &str,
        rounds: usize,
        name: &'static str,
        edit: Edit,
        network: &Network,
    ) -> Result<Series> {
        let [series] = in_turn(
            case,
            rounds,
            [Updates {
                name,
                edit,
                stage: self,
                network,
            }],
        )?;
        Ok(series)
    }
}

impl Runner for Updates<'_> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn round(&mut self) -> Result<Sample> {
        let (number, network) = (self.stage.writes, self.network);
        self.stage.writes += 1;
        let (object, pods) = match self.edit {
            Edit::Slice => {
                let [pod, _] = SITE.backends(u32::from(u16::MAX) / 2 - 1 - number);
                (slice(&SITE.app(number).pods([pod])), [pod; 2])
            }
            Edit::Mapping => {
                let (mut mapping, other) = (SITE.app(number).mapping(), MAPPINGS - 1 - number);
                mapping["spec"]["serviceName"] = Site::name(other).into();
                mapping["spec"]["ports"][0]["servicePort"] = SITE.frontend(other).port().into();
                (mapping, SITE.backends(other))
            }
        };
        let writer = &self.stage.writer;
        thread::sleep(REST);
        network.client.enter(|| {
            thread::scope(|scope| {
                let start = Instant::now();
                let write = scope.spawn(|| writer.apply(iter::once(object)));
                let is_new = |pod: &IpAddr| pods.contains(pod);
                while !network.probe(SITE.frontend(number))?.iter().any(is_new)
                    && start.elapsed() < DEADLINE
                {
                    thread::sleep(PROBE_GAP);
                }
                let took = start.elapsed();
                write.join().map_err(|_| anyhow!("the writer panicked"))??;
                ensure!(
                    took < DEADLINE,
                    "{} did not follow a write in {DEADLINE:?}",
                    self.name
                );
                Ok(Sample::of(took.as_secs_f64() * 1e3))
            })
        })
    }
}

fn slice(app: &App) -> Value {
    let [ipv4, _] = app.slices();
    ipv4
}

/// Waits until the process has used under 2% of a core for two seconds.
pub fn settle(process: u32) -> Result<()> {
    const WINDOW: Duration = Duration::from_secs(2);
    let start = Instant::now();
    loop {
        let before = cpu_time(process)?;
        thread::sleep(WINDOW);
        if cpu_time(process)?.saturating_sub(before) < WINDOW / 50 {
            return Ok(());
        }
        ensure!(
            start.elapsed() < START_DEADLINE,
            "it is still busy after {START_DEADLINE:?}"
        );
    }
}
