//! Among 5,000 routes: the time until a new one works, and the memory that they take.

use std::fs;
use std::iter;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;
use smartnat_tests::edge::{EdgeLab, Ingress, Patch, service};
use smartnat_tests::{Cluster, Folder, Lab, Mode, V4, eventually, to_yaml};

use super::idle;
use crate::footprint::resident;
use crate::report::Spread;
use crate::rounds::progress;
use crate::updates::{Writer, settle};

pub const FILES: &str = "edge-routes";
pub const CLUSTER: &str = "edge-cluster";

const ROUTES: usize = 5000;
const ROUTES_PER_FILE: usize = 100;
const REST: Duration = Duration::from_millis(1500);
const PROBE_GAP: Duration = Duration::from_micros(500);
const DEADLINE: Duration = Duration::from_secs(30);

pub fn from_files(is_quick: bool) -> Result<Vec<String>> {
    progress(&format!("{FILES}: {ROUTES} routes"));
    let folder = Folder::scratch();
    let write = |name: &str, objects: &[Value]| {
        fs::write(folder.join(".draft"), to_yaml(objects))?;
        anyhow::Ok(fs::rename(
            folder.join(".draft"),
            folder.join(format!("{name}.yaml")),
        )?)
    };
    let mut lab = EdgeLab::new(Lab::new(Mode::Auto));
    lab.agent.set_flag("--config", &*folder);
    lab.edge.set_flag("--config", &*folder);
    write("shared", &shared(&lab))?;
    for first in (0..ROUTES).step_by(ROUTES_PER_FILE) {
        let objects: Vec<_> = (first..first + ROUTES_PER_FILE).flat_map(site).collect();
        write(&format!("sites-{first}"), &objects)?;
    }
    let add = |name: &str, ingress| write(name, &[ingress]);
    let mut lines = measure(lab, "from files", is_quick, add)?;
    progress(&format!("{FILES}: idle connections"));
    lines.push(idle::measure(is_quick)?);
    Ok(lines)
}

pub fn on_cluster(is_quick: bool) -> Result<Vec<String>> {
    progress(&format!("{CLUSTER}: {ROUTES} routes"));
    let (cluster, net) = (Cluster::start(), Lab::new(Mode::Auto));
    cluster.install_crds();
    let agent = net.agent().cluster(&cluster);
    let mut lab = EdgeLab::with_agent(net, agent);
    lab.edge.set_flag("--kubeconfig", cluster.kubeconfig());
    let writer = Writer::new(&cluster)?;
    writer.apply(shared(&lab).into_iter().chain((0..ROUTES).flat_map(site)))?;
    let add = |_: &str, ingress| writer.apply(iter::once(ingress));
    measure(lab, "on a cluster", is_quick, add)
}

fn measure(
    mut lab: EdgeLab,
    source: &str,
    is_quick: bool,
    add: impl Fn(&str, Value) -> Result<()> + Sync,
) -> Result<Vec<String>> {
    lab.edge.set_flag("--access-log", "off");
    let mut lab = lab.started();
    let processes = [lab.edge.process().id(), lab.agent.process().id()];
    let visitor = lab.visitor();
    for number in (0..ROUTES).step_by(ROUTES_PER_FILE).chain([ROUTES - 1]) {
        let url = format!("https://site-{number}.bench.test/");
        eventually(&format!("{url} works"), || match visitor.try_send(&url) {
            Ok(reply) if reply.status == 200 => Ok(()),
            other => Err(format!("{other:?}")),
        });
    }
    processes.into_iter().try_for_each(settle)?;

    let mut times = Vec::new();
    for round in 0..if is_quick { 3 } else { 7 } {
        let name = format!("new-{round}");
        let host = format!("{name}.bench.test");
        let ingress = Ingress::new(&name).path(&host, "/", "site-0").object();
        let url = format!("http://{host}/");
        thread::sleep(REST);
        let mut probe = visitor.http1(&url)?;
        ensure!(probe.send(&url)?.status == 404, "{host} works too early");
        let took = thread::scope(|scope| {
            let start = Instant::now();
            let write = scope.spawn(|| add(&name, ingress.within("default")));
            while probe.send(&url)?.status != 200 && start.elapsed() < DEADLINE {
                thread::sleep(PROBE_GAP);
            }
            let took = start.elapsed();
            write.join().map_err(|_| anyhow!("the writer panicked"))??;
            anyhow::Ok(took)
        })?;
        ensure!(took < DEADLINE, "{host} did not work in {DEADLINE:?}");
        times.push(took.as_secs_f64() * 1e3);
    }
    let took = Spread::over(times.into_iter()).expect("there are rounds");
    let ([edge, edge_peak], [agent, agent_peak]) =
        (resident(processes[0])?, resident(processes[1])?);
    Ok(vec![
        format!("a new route among {ROUTES} {source}: {took} ms (goal: under 50)"),
        format!(
            "resident memory with them: the edge {edge} MiB, and {edge_peak} at its peak \
             (goal: under 100); the agent {agent}, and {agent_peak}"
        ),
    ])
}

fn shared(lab: &EdgeLab) -> [Value; 2] {
    let secret = lab.ca.issue(&["*.bench.test"]).secret("wildcard");
    [lab.pool.clone(), secret.within("default")]
}

/// An Ingress with a host, a Service and an EndpointSlice of its own.
fn site(number: usize) -> [Value; 3] {
    let name = format!("site-{number}");
    let host = format!("{name}.bench.test");
    let [service, slice, _] = service(&name, 80, &V4.pods);
    let ingress = Ingress::new(&name).path(&host, "/", &name);
    let ingress = ingress.tls(&host, "wildcard").object();
    [service, slice, ingress.within("default")]
}
