//! What the takeovers on a cluster have in common.

use serde_json::Value;
use smartnat_tests::{Agent, Cluster, eventually};

use crate::compat::build::Build;
use crate::compat::compare::json::changed;
use crate::compat::compare::{assert_compatible, crd};

pub const LEADER: &str = "smartnat-leader";

/// Applies a build's CRDs and RBAC.
pub fn install(cluster: &Cluster, build: &Build) {
    cluster.install_crds_of(&build.binary);
    cluster.apply(&build.read("examples/rbac.yaml"));
}

/// Makes `agent` a released process with only the rights of its role.
pub fn join(agent: Agent, cluster: &Cluster, release: &Build, role: &str) -> Agent {
    let account = if role == "agent" { role } else { "controller" };
    let kubeconfig = cluster.kubeconfig_of("smartnat", &format!("smartnat-{account}"));
    (agent.with_binary(&release.binary).cluster(cluster))
        .flag("--kubeconfig", kubeconfig)
        .flag("--role", role)
        .flag("--node-name", role)
        .flag("--status-interval", "1s")
}

/// Starts the current build while the release's CRDs are installed, and waits for its first sync.
/// It is ready then, unless they lack one of its fields.
pub fn start_on_released_crds(agent: &mut Agent, release: &Build, current: &Build) {
    let crds_differ = !crd::breaks(&current.items("crds"), &release.items("crds")).is_empty();
    agent.binary.clone_from(&current.binary);
    let released_log = agent.log();
    agent.spawn();
    // `/readyz` names an older CRD also before the first sync, so only the log tells of the sync.
    wait_for_log_after(agent, &released_log, "first sync is done");
    eventually("the new process is up", || match agent.get("/readyz") {
        Ok((200, _)) => Ok(()),
        Ok((503, why)) if crds_differ && why.contains("smartnat crds") => Ok(()),
        other => Err(other),
    });
}

/// The log holds all of an agent's starts, so this skips what it held `earlier`.
#[track_caller]
pub fn wait_for_log_after(agent: &Agent, earlier: &str, text: &str) {
    eventually(&format!("the new process logs {text}"), || {
        let log = agent.log().split_off(earlier.len());
        log.contains(text).then_some(()).ok_or(log)
    });
}

pub fn leader(cluster: &Cluster) -> Value {
    cluster.get(&format!("lease {LEADER} -n smartnat"))["spec"]["holderIdentity"].take()
}

#[track_caller]
pub fn wait_for_another_leader(cluster: &Cluster, earlier: &Value) {
    eventually("a new process leads", || match leader(cluster) {
        now if now == *earlier || now.is_null() => Err(now),
        _ => Ok(()),
    });
}

/// The same objects, values and field owners. A change of a condition would show as another
/// `lastTransitionTime`, and as one more Event.
#[track_caller]
pub fn assert_kept(after: &str, released: &[Value], now: &[Value]) {
    let breaks = changed("", &released.into(), &now.into());
    assert_compatible(&format!("after {after}"), &breaks);
    let [released, now] = [released, now].map(|items| {
        let summary = |item: &Value| {
            let (kind, metadata) = (&item["kind"], &item["metadata"]);
            let managers = metadata["managedFields"].as_array().map_or(0, Vec::len);
            format!("{kind} {}, {managers} managers", metadata["name"])
        };
        items.iter().map(summary).collect::<Vec<_>>()
    });
    assert_eq!(now, released, "after {after}");
}
