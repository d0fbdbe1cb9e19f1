//! The tailnet controller takes over the release's keys, policy and workloads.

use serde_json::{Value, json};
use smartnat_tests::{Agent, Cluster, Dialect, Headscale, Netns, eventually};

use super::api;
use super::objects::find;
use crate::compat::build::each_release;
use crate::compat::compare::json::without;

/// An egress's pod is replaced only if its Deployment changes, so its connections go on too.
#[test]
#[ignore = "needs root, Kubernetes and the release; run cargo xtask test compat"]
fn no_key_is_minted_and_no_object_changes() {
    each_release(|release, current| {
        let cluster = Cluster::start();
        api::install(&cluster, release);
        let headscale = Headscale::start(&cluster, Dialect::Rpc);
        let key = headscale.state().create_api_key();
        let secret = "-n smartnat create secret generic headscale --from-literal=apiKey";
        cluster.kubectl(&format!("{secret}={key}"));
        let tailnet = (release.read("examples/tailnet/tailnet.yaml"))
            .replace("https://headscale.example.com", &headscale.url)
            .replace("mode: DryRun", "mode: Apply");
        assert!(tailnet.contains(&headscale.url) && tailnet.contains("mode: Apply"));
        cluster.apply(&tailnet);
        cluster.apply(&release.read("examples/tailnet/egress.yaml"));

        let mut controller = api::join(Agent::new(&Netns::new()), &cluster, release, "controller")
            .flag("--tailnet-interval", "1s")
            .flag("--image", "localhost/smartnat:lab")
            .start();
        let mut earlier = Vec::new();
        let released = eventually("the release has settled", || {
            let now = after_a_pass(&cluster, &headscale);
            let has_workload = now.iter().any(|item| item["kind"] == "Deployment");
            let is_settled = std::mem::replace(&mut earlier, now.clone()) == now;
            (has_workload && is_settled).then_some(now).ok_or("not yet")
        });
        let tailnet = find(&json!(released), "Tailnet", "office").to_string();
        assert!(tailnet.contains("Connected"), "{tailnet}");
        let written = || {
            let state = headscale.state();
            let policies = state.count("PUT /api/v1/policy");
            [state.api_keys.len(), state.auth_keys.len(), policies]
        };
        let (before, leader) = (written(), api::leader(&cluster));
        assert!(!before.contains(&0), "{before:?}");

        assert!(controller.terminate().success());
        api::start_on_released_crds(&mut controller, release, current);
        api::wait_for_another_leader(&cluster, &leader);
        let now = after_a_pass(&cluster, &headscale);
        api::assert_kept("the new controller", &released, &now);
        assert_eq!(written(), before, "API keys, auth keys and policies");
    });
}

/// The objects, once the controller has reconciled the Tailnet from start to end.
fn after_a_pass(cluster: &Cluster, headscale: &Headscale) -> Vec<Value> {
    let passes = || headscale.state().count("GET /api/v1/policy");
    let before = passes();
    eventually("two passes have begun", || {
        (passes() >= before + 2).then_some(()).ok_or(before)
    });
    let kinds = "tailnets,tailnetegresses,deployments,services,networkpolicies,configmaps,secrets";
    let list = cluster.get(&format!("{kinds},events -n smartnat --show-managed-fields"));
    let mut list = without(list, &["resourceVersion", "time", "message"]);
    // A Secret's owner moves from a reference to labels, which changes nothing that a pod sees.
    for item in list["items"].as_array_mut().unwrap() {
        if item["kind"] == "Secret" {
            *item = without(item.take(), &["ownerReferences", "labels", "fieldsV1"]);
        }
    }
    serde_json::from_value(list["items"].take()).unwrap()
}
