//! TailnetGateways without any pod: suspension, routes, refusals and deletion.

use smartnat_tests::{Dialect, Exchange, HeadscaleNode, eventually_eq};

use super::*;

/// The names of all that was made for gateways.
fn made(cluster: &Cluster) -> Vec<String> {
    let kinds = "deployments,services,configmaps,secrets,roles,rolebindings";
    let selector = "smartnat.aureacentral.com/owner-kind=TailnetGateway";
    let names = cluster.kubectl(&format!("-n smartnat get {kinds} -l {selector} -o name"));
    names.lines().map(Into::into).collect()
}

/// Registers a node with the gateway's key, and reports it as the pod would.
fn join(cluster: &Cluster, headscale: &Headscale, key: &str) -> HeadscaleNode {
    let node = headscale.state().register(key, "gateway").unwrap();
    let report =
        json!({"state": "Running", "nodeId": node.id.to_string(), "tailnetIps": node.addresses});
    let mut kubectl = cluster.command();
    kubectl.args("patch tngw main --subresource=status --type=merge -p".split(' '));
    kubectl
        .arg(json!({"status": {"pod": report}}).to_string())
        .run();
    wait_until(cluster, MAIN, |it| {
        it["status"]["nodeId"] == report["nodeId"]
    });
    node
}

fn routes(cluster: &Cluster) -> Value {
    let config = get(cluster, "configmap smartnat-gateway-main")["data"]["config.json"].take();
    serde_json::from_str::<Value>(config.as_str().unwrap()).unwrap()["routes"].take()
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn a_gateway_makes_nothing_unasked_and_removes_only_its_own() {
    life_of_gateways();
}

pub fn life_of_gateways() -> Vec<Exchange> {
    let cluster = &crate::cluster::start();
    let headscale = Headscale::start(cluster, Dialect::Rpc);
    let _controller = start_controller(cluster);
    add_applied_office(cluster, &headscale);
    cluster.apply(&GATEWAY.replace("  suspend: true\n", ""));
    wait_for(cluster, MAIN, "Ready", "Suspended");
    wait_for(cluster, OFFICE, "Ready", "Connected");
    assert_eq!(
        (made(cluster).len(), headscale.state().auth_keys.len()),
        (0, 0)
    );

    set(cluster, MAIN, json!({"suspend": false}));
    wait_for(cluster, MAIN, "Ready", "PodNotReady");
    let key = headscale.state().auth_keys[0].clone();
    let asked = ["reusable", "ephemeral", "aclTags"].map(|it| key.request[it].clone());
    assert_eq!(json!(asked), json!([false, false, ["tag:fabric"]]));
    let everything = made(cluster);
    assert_eq!(everything.len(), 8, "{everything:?}");
    let may_read = |secret| {
        let account = "system:serviceaccount:smartnat:smartnat-gateway";
        cluster.try_kubectl(&format!(
            "auth can-i get secret/{secret} -n smartnat --as {account}"
        ))
    };
    eventually("its state may be read", || may_read("gateway-state"));
    assert!(may_read("smartnat-tailnet-office").is_err());
    join(cluster, &headscale, &key.secret);

    // It gets a new key if its own is deleted.

    headscale.state().auth_keys[0].is_deleted = true;
    eventually(
        "a new key is minted, and expired since the node is in",
        || {
            let keys = headscale.state().auth_keys.clone();
            matches!(&keys[..], [_, new] if !new.is_alive())
                .then_some(())
                .ok_or(keys.len())
        },
    );

    // An egress's targets become routes after the quiet period.
    let own = routes(cluster);
    assert_eq!(
        own,
        json!(["10.210.0.0/24", "10.211.0.0/24", "fd00:210::/64"])
    );
    cluster.apply(EGRESS);
    set(
        cluster,
        MAIN,
        json!({"routes": {"advertiseEgressTargets": null}}),
    );
    let all = json!([
        "10.200.0.5/32",
        own[0],
        own[1],
        "2001:db8:200::5/128",
        own[2]
    ]);
    eventually_eq("the routes", all, || routes(cluster));
    wait_for(cluster, BILLING, "Ready", "PodNotReady");
    let approvers = headscale.state().parsed_policy()["autoApprovers"]["routes"].take();
    assert_eq!(
        approvers["10.200.0.5/32"],
        json!(["tag:router", "tag:fabric"])
    );
    cluster.kubectl(&format!("-n smartnat delete --timeout=60s {BILLING}"));

    let second = |secret| {
        let yaml = GATEWAY.replace("{name: main}", "{name: second}");
        cluster.apply(
            &yaml
                .replace("suspend: true", "suspend: false")
                .replace("gateway-state", secret),
        );
        wait_for(cluster, "tngw second", "Ready", "NameConflict")
    };
    assert!(second("smartnat-tailnet-office").contains("a key of the controller's"));

    // A retained gateway leaves all, and its state stays its own.
    cluster.kubectl(&format!("delete --timeout=60s {MAIN}"));
    assert!(second("gateway-state").contains("in use by smartnat-gateway-main"));
    cluster.kubectl("delete tngw second");
    wait_for_a_reconciliation(&headscale);
    assert_eq!(
        (made(cluster), headscale.state().nodes.len()),
        (everything.clone(), 1)
    );

    assert!(headscale.state().parsed_policy()["tagOwners"]["tag:fabric"].is_array());

    // A new gateway takes over the state and the node. It did not make them, so it leaves them.
    let others = everything.iter().filter(|it| *it != "secret/gateway-state");
    let others: Vec<_> = others.map(String::as_str).collect();
    cluster.kubectl(&format!("-n smartnat delete {}", others.join(" ")));
    let own_key = headscale.state().create_auth_key(&["tag:fabric"]);
    let keys = headscale.state().auth_keys.len();
    let fields = "suspend: false\n  deletionPolicy: Delete\n  authKeySecretRef: {name: own-key}";
    cluster.apply(&GATEWAY.replace("suspend: true", fields));
    wait_for(cluster, MAIN, "Ready", "SecretNotFound");
    cluster.kubectl(&format!(
        "-n smartnat create secret generic own-key --from-literal=TS_AUTHKEY={own_key}"
    ));
    wait_for(cluster, MAIN, "Ready", "PodNotReady");
    join(cluster, &headscale, &own_key);
    wait_for(cluster, MAIN, "StaleNodes", "Found");
    cluster.kubectl(&format!("delete --timeout=60s {MAIN}"));
    assert_eq!(made(cluster), ["secret/gateway-state"]);
    assert_eq!(headscale.state().nodes.len(), 2);
    assert_eq!(headscale.state().auth_keys.len(), keys);
    get(cluster, "secret own-key");

    // One that made its node waits for Headscale to remove it, and leaves the stale ones.
    cluster.kubectl("-n smartnat delete secret gateway-state");
    cluster.apply(&GATEWAY.replace("suspend: true", "suspend: false\n  deletionPolicy: Delete"));
    wait_for(cluster, MAIN, "Ready", "PodNotReady");
    let key = headscale.state().auth_keys[keys].secret.clone();
    let node = join(cluster, &headscale, &key);
    headscale.state().is_down = true;
    wait_for(cluster, OFFICE, "ApiReachable", "Unreachable");
    cluster.kubectl(&format!("delete --wait=false {MAIN}"));
    wait_for(cluster, MAIN, "Ready", "Deleting");
    assert!(made(cluster).contains(&"secret/gateway-state".into()));
    headscale.state().is_down = false;
    wait_until_gone(cluster, MAIN);
    assert!(made(cluster).is_empty());
    let state = headscale.state();
    assert!(state.nodes.len() == 2 && state.nodes.iter().all(|it| it.id != node.id));
    assert!(!state.auth_keys[keys].is_alive());
    state.exchanges.clone()
}
