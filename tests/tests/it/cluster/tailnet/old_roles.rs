//! Egress with the present CRDs, under roles that were written when it was the only kind.

use smartnat_tests::Dialect;

use super::*;

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn egress_needs_no_right_that_it_did_not_have() {
    let cluster = &crate::cluster::start();
    let mut rules = get(cluster, "clusterrole smartnat-tailnet")["rules"].take();
    rules[0]["resources"] = json!(["tailnets", "tailnetegresses"]);
    rules.as_array_mut().unwrap().remove(1);
    patch(
        cluster,
        "clusterrole smartnat-tailnet",
        json!({"rules": rules}),
    );
    let mut rules = get(cluster, "role smartnat-tailnet")["rules"].take();
    rules[0]["verbs"] = json!(["get", "list", "create", "update"]);
    rules[2]["verbs"] = json!(["list", "watch", "delete"]);
    rules.as_array_mut().unwrap().pop();
    patch(cluster, "role smartnat-tailnet", json!({"rules": rules}));

    cluster.kubectl("delete clusterrolebinding smartnat-tailnet-tls");
    let headscale = Headscale::start(cluster, Dialect::Rpc);
    let _controller = start_controller(cluster);
    add_applied_office(cluster, &headscale);
    cluster.apply(EGRESS);
    wait_for(cluster, BILLING, "TagKnown", "Known");
    wait_for(cluster, OFFICE, "Ready", "Connected");
    let (secret, egress) = ("secret smartnat-egress-billing", get(cluster, BILLING));
    assert!(get(cluster, secret)["metadata"]["ownerReferences"].is_null());
    cluster.kubectl(&format!("-n smartnat delete --timeout=60s {BILLING}"));
    // This cluster has no garbage collector.
    wait_until(cluster, secret, |it| {
        it["metadata"]["ownerReferences"][0]["uid"] == egress["metadata"]["uid"]
    });
}
