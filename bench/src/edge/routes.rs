//! Among 5,000 routes: the time until a new one works, and the memory that they take.

use std::fs::{self, File};
use std::io::Write;
use std::iter;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;
use smartnat_tests::edge::{EdgeLab, Ingress, Patch, Visitor, service};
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

/// A name, and what adds the route of a number.
type Way<'a> = (&'a str, &'a (dyn Fn(usize) -> Result<()> + Sync));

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
    let add = |number: usize| write(&format!("new-{number}"), &site(number));
    let append = |number: usize| {
        let mut file = File::options()
            .append(true)
            .open(folder.join("sites-0.yaml"))?;
        Ok(file.write_all(format!("\n---\n{}", to_yaml(&site(number))).as_bytes())?)
    };
    let ways: [Way; _] = [("in a new file", &add), ("appended to a file", &append)];
    let mut lines = measure(lab, &ways, is_quick)?;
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
    let add = |number: usize| writer.apply(site(number).into_iter());
    let add_ingress = |number: usize| writer.apply(iter::once(ingress(number, "site-0")));
    let ways: [Way; _] = [
        ("on a cluster", &add_ingress),
        ("on a cluster, with a new Service", &add),
    ];
    measure(lab, &ways, is_quick)
}

fn measure(mut lab: EdgeLab, ways: &[Way], is_quick: bool) -> Result<Vec<String>> {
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

    let (mut lines, mut numbers) = (Vec::new(), ROUTES..);
    for (name, add) in ways {
        let rounds = numbers.by_ref().take(if is_quick { 3 } else { 7 });
        let times = rounds.map(|number| time_until_served(&visitor, number, add));
        let times = times.collect::<Result<Vec<_>>>()?;
        let took = Spread::over(times.into_iter()).expect("there are rounds");
        lines.push(format!(
            "a new route among {ROUTES}, {name}: {took} ms (goal: under 50)"
        ));
    }
    let ([edge, edge_peak], [agent, agent_peak]) =
        (resident(processes[0])?, resident(processes[1])?);
    lines.push(format!(
        "resident memory with them: the edge {edge} MiB, and {edge_peak} at its peak \
         (goal: under 100); the agent {agent}, and {agent_peak}"
    ));
    Ok(lines)
}

/// In milliseconds, from the first write.
fn time_until_served(
    visitor: &Visitor,
    number: usize,
    add: &(dyn Fn(usize) -> Result<()> + Sync),
) -> Result<f64> {
    let url = format!("https://site-{number}.bench.test/");
    thread::sleep(REST);
    // All sites have the same certificate, so one's connection serves the others too.
    let mut probe = visitor.http1("https://site-0.bench.test/")?;
    ensure!(probe.send(&url)?.status == 404, "{url} works too early");
    let took = thread::scope(|scope| {
        let start = Instant::now();
        let write = scope.spawn(|| add(number));
        while probe.send(&url)?.status != 200 && start.elapsed() < DEADLINE {
            thread::sleep(PROBE_GAP);
        }
        let took = start.elapsed();
        write.join().map_err(|_| anyhow!("the writer panicked"))??;
        anyhow::Ok(took)
    })?;
    ensure!(took < DEADLINE, "{url} did not work in {DEADLINE:?}");
    Ok(took.as_secs_f64() * 1e3)
}

fn shared(lab: &EdgeLab) -> [Value; 2] {
    let secret = lab.ca.issue(&["*.bench.test"]).secret("wildcard");
    [lab.pool.clone(), secret.within("default")]
}

/// An Ingress with a host, a Service and an EndpointSlice of its own.
fn site(number: usize) -> [Value; 3] {
    let name = format!("site-{number}");
    let [service, slice, _] = service(&name, 80, &V4.pods);
    [service, slice, ingress(number, &name)]
}

fn ingress(number: usize, service: &str) -> Value {
    let name = format!("site-{number}");
    let host = format!("{name}.bench.test");
    let ingress = Ingress::new(&name).path(&host, "/", service);
    ingress.tls(&host, "wildcard").object().within("default")
}
