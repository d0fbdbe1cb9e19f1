//! On a cluster: first with the release's CRDs and RBAC, and then with the new ones.

use serde_json::{Value, json};
use smartnat_tests::{Agent, Cluster, Lab, Mode, eventually};

use super::objects::{self, DELETED, find};
use super::site::{Site, Stop, VOLATILE};
use crate::compat::build::{Build, each_release};
use crate::compat::compare::json::{changed, without};
use crate::compat::compare::{assert_compatible, crd};

const RBAC: &str = "examples/rbac.yaml";
const LEADER: &str = "smartnat-leader";

/// As in the chart. For a while, the new agent works with the released controller.
#[test]
#[ignore = "needs root, Kubernetes and the release; run cargo xtask test compat"]
fn from_a_stopped_agent_and_controller_in_xdp() {
    each_release(|release, current| take_over(release, current, Mode::Xdp, Stop::Terminate, true));
}

#[test]
#[ignore = "needs root, Kubernetes and the release; run cargo xtask test compat"]
fn from_one_killed_process_in_tc() {
    each_release(|release, current| take_over(release, current, Mode::Tc, Stop::Kill, false));
}

fn take_over(release: &Build, current: &Build, mode: Mode, stop: Stop, has_controller: bool) {
    let (lab, cluster) = (Lab::new(mode), Cluster::start());
    cluster.install_crds_of(&release.binary);
    cluster.apply(&release.read(RBAC));
    let join = |agent: Agent, role: &str| {
        let account = if role == "agent" { role } else { "controller" };
        let kubeconfig = cluster.kubeconfig_of("smartnat", &format!("smartnat-{account}"));
        let agent = agent.cluster(&cluster).flag("--kubeconfig", kubeconfig);
        let agent = agent.flag("--role", role).flag("--node-name", role);
        // A running controller must not expire the node's Lease while its agent restarts.
        let lease = if has_controller { "15s" } else { "4s" };
        let agent = agent
            .with_binary(&release.binary)
            .flag("--lease-duration", lease);
        let agent = agent.flag("--status-interval", "1s");
        agent.flag("--max-flows", "8192").start()
    };
    let mut controller = has_controller.then(|| {
        let process = Agent::new(&lab.pods[1]).env("SNCTRLR_DEBUG_ENABLED", "true");
        join(process, "controller")
    });
    let agent = join(lab.agent(), if has_controller { "agent" } else { "all" });

    let settle = |is_second| {
        eventually("the release has settled", || {
            objects::check(&everything(&cluster), is_second)
        });
    };
    cluster.apply(&objects::first());
    settle(false);
    cluster.kubectl(&format!("delete tcpendpoint {DELETED}"));
    cluster.apply(&objects::second());
    settle(true);
    let mut site = Site::start(lab, agent);
    let released = stored(&cluster, &site);

    // An agent whose CRDs lack one of its fields works, but is not ready.
    let crds_differ = !crd::breaks(&current.items("crds"), &release.items("crds")).is_empty();
    let start = |agent: &mut Agent| {
        agent.spawn();
        eventually("the new process has synced", || {
            match agent.get("/readyz") {
                Ok((200, _)) => Ok(()),
                Ok((503, why)) if crds_differ && why.contains("smartnat crds") => Ok(()),
                other => Err(other),
            }
        });
    };
    let leader = holder(&cluster);
    site.hand_over(stop, current, start);
    if let Some(controller) = &mut controller {
        assert_kept("the new agent", &released, &stored(&cluster, &site));
        stop.apply(controller);
        controller.binary.clone_from(&current.binary);
        let released_log = controller.log();
        start(controller);
        for log in [&released_log, &controller.log()[released_log.len()..]] {
            assert!(log.contains("DEBUG"), "the variable has no effect: {log}");
        }
    }
    eventually("a new process leads", || match holder(&cluster) {
        now if now == leader || now.is_null() => Err(now),
        _ => Ok(()),
    });
    assert_kept("the new leader", &released, &stored(&cluster, &site));

    cluster.install_crds_of(&current.binary);
    cluster.apply(&current.read(RBAC));
    // The restart lists every object again, through the new schemas.
    site.hand_over(Stop::Terminate, current, Agent::restart);
    assert_kept("the new CRDs", &released, &stored(&cluster, &site));

    site.finish();
    for process in controller.iter().chain([&site.agent]) {
        assert!(!process.log().contains("forbidden"), "{}", process.log());
    }
}

/// The category `smartnat` has the project's own kinds.
fn everything(cluster: &Cluster) -> Value {
    let what = "smartnat,services,leases,events.events.k8s.io -A --show-managed-fields";
    cluster.get(what)["items"].take()
}

fn holder(cluster: &Cluster) -> Value {
    cluster.get(&format!("lease {LEADER} -n smartnat"))["spec"]["holderIdentity"].take()
}

/// What smartnat has stored, less what follows the clock or the traffic. Returns only after the
/// running agent and the running leader have both written.
fn stored(cluster: &Cluster, site: &Site) -> Vec<Value> {
    let counted = site.counters()["packetsIn"].as_u64();
    let mut items = eventually("the counters in the status are refreshed", || {
        let items = everything(cluster);
        let total = find(&items, "Mapping", "streams")["status"]["counters"]["packetsIn"].as_u64();
        (total > counted).then_some(items).ok_or(total)
    });
    let items = items.as_array_mut().unwrap();
    items.retain(|item| match item["kind"].as_str().unwrap() {
        "Event" => (item["reportingController"].as_str()).is_some_and(|it| it.contains("smartnat")),
        _ => item["metadata"]["namespace"] != "kube-system",
    });
    for kind in ["PortReservation", "Lease", "Event"] {
        assert!(items.iter().any(|item| item["kind"] == kind), "no {kind}");
    }
    let stable = |item: &mut Value| {
        if item["metadata"]["name"] == LEADER {
            item["spec"] = json!({});
        }
        let item = without(item.take(), &["resourceVersion", "renewTime", "time"]);
        without(item, &VOLATILE)
    };
    items.iter_mut().map(stable).collect()
}

/// A change of Ready would show as another `lastTransitionTime`, and as one more Event.
#[track_caller]
fn assert_kept(after: &str, released: &[Value], now: &[Value]) {
    let breaks = changed("", &released.into(), &now.into());
    assert_compatible(&format!("after {after}"), &breaks);
    let owners = |items: &[Value]| -> Vec<_> {
        let owners = |item: &Value| {
            let managers = item["metadata"]["managedFields"].as_array().unwrap().len();
            format!(
                "{} {}, {managers} managers",
                item["kind"], item["metadata"]["name"]
            )
        };
        items.iter().map(owners).collect()
    };
    assert_eq!(owners(now), owners(released), "after {after}");
}
