//! The agent against a real API server.

mod api;
mod backends;
mod balancers;
mod bgp;
mod conflicts;
mod floating;
mod install;
mod kube_proxy;
mod liveness;
mod mappings;
mod nodes;
mod outage;
mod soak;
mod tailnet;
mod traffic;
mod uninstall;

use serde_json::Value;
use smartnat_tests::{
    Agent, App, Cluster, ClusterPool, Lab, PooledCluster, Protocol, V4, eventually,
};

const RBAC: &str = include_str!("../../../../examples/rbac.yaml");

/// With the CRDs, and the accounts of the example.
pub fn start() -> PooledCluster {
    static POOL: ClusterPool = ClusterPool::new(|cluster| {
        cluster.install_crds();
        cluster.apply(RBAC);
    });
    POOL.get()
}

/// Gives an agent no more rights than the example grants its role.
pub fn join(agent: Agent, cluster: &Cluster, name: &str, role: &str) -> Agent {
    let account = match role {
        "agent" => "smartnat-agent",
        _ => "smartnat-controller",
    };
    agent
        .cluster(cluster)
        .flag("--kubeconfig", cluster.kubeconfig_of("smartnat", account))
        .flag("--node-name", name)
        .flag("--role", role)
        .flag("--status-interval", "1s")
        .flag("--lease-duration", "4s")
}

pub fn start_agent(lab: &Lab, cluster: &Cluster) -> Agent {
    join(lab.agent(), cluster, "nat-1", "all").start()
}

/// `name` may be followed by `-n NAMESPACE`.
#[track_caller]
fn wait_for_status(cluster: &Cluster, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
    eventually(&format!("Mapping {name} has the expected status"), || {
        let status = cluster.get(&format!("mapping {name}"))["status"].take();
        if holds(&status) {
            Ok(status)
        } else {
            Err(status.to_string())
        }
    })
}

/// Waits for this reason at the current generation, and returns the status.
#[track_caller]
fn wait_for_reason(cluster: &Cluster, name: &str, reason: &str) -> Value {
    let generation = cluster.get(&format!("mapping {name}"))["metadata"]["generation"].take();
    wait_for_status(cluster, name, |status| {
        let ready = &status["conditions"][0];
        ready["reason"] == reason && ready["observedGeneration"] == generation
    })
}

/// Returns once the agent has programmed every change that it had seen before this call. It
/// applies a marker Mapping, so it works once in a test.
#[track_caller]
pub fn wait_until_programmed(cluster: &Cluster) {
    let marker = App::new("marker").addresses([V4.other_public]);
    cluster.apply(&marker.port(Protocol::Udp, 1, 1).yaml());
    wait_for_reason(cluster, "marker", "Programmed");
}

#[track_caller]
fn wait_for_log(agent: &Agent, text: &str) {
    eventually(&format!("the agent logs {text}"), || {
        let log = agent.log();
        log.contains(text).then_some(()).ok_or(log)
    });
}
