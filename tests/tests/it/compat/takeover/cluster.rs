//! On a cluster: first with the release's CRDs and RBAC, and then with the new ones.

use serde_json::{Value, json};
use smartnat_tests::{Agent, Cluster, Lab, Mode, eventually};

use super::api::{self, LEADER, assert_kept};
use super::objects::{self, DELETED, find};
use super::site::{Site, Stop, VOLATILE};
use crate::compat::build::{Build, each_release};
use crate::compat::compare::json::without;

const NODE_ANNOTATION: &str = "/metadata/annotations/smartnat.aureacentral.com~1node";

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
    api::install(&cluster, release);
    let join = |agent: Agent, role: &str| {
        // A running controller must not expire the node's Lease while its agent restarts.
        let lease = if role == "agent" { "60s" } else { "4s" };
        let agent = api::join(agent, &cluster, release, role).flag("--lease-duration", lease);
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

    let start = |agent: &mut Agent| api::start_on_released_crds(agent, release, current);
    let leader = api::leader(&cluster);
    site.hand_over(stop, current, start);
    if let Some(controller) = &mut controller {
        assert_kept("the new agent", &released, &stored(&cluster, &site));
        stop.apply(controller);
        let released_log = controller.log();
        start(controller);
        assert!(
            released_log.contains("DEBUG"),
            "the variable has no effect: {released_log}"
        );
        api::wait_for_log_after(controller, &released_log, "DEBUG");
    }
    api::wait_for_another_leader(&cluster, &leader);
    assert_kept("the new leader", &released, &stored(&cluster, &site));

    api::install(&cluster, current);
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
        // This annotation is JSON, and may gain keys as any object may.
        if let Some(node) = item.pointer_mut(NODE_ANNOTATION) {
            *node = serde_json::from_str(node.as_str().unwrap()).unwrap();
        }
        let item = without(item.take(), &["resourceVersion", "renewTime", "time"]);
        without(item, &VOLATILE)
    };
    items.iter_mut().map(stable).collect()
}
