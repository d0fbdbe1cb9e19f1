//! The life of the keys, from the bootstrap Secret to deletion.

use serde_json::json;
use smartnat_tests::{Cluster, Dialect, Exchange, Headscale, Run, eventually};

use super::*;

const SECRET: &str = "secret smartnat-egress-billing";

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn keys_are_minted_rotated_kept_secret_and_expired() {
    life_of_keys();
}

pub fn life_of_keys() -> Vec<Exchange> {
    let cluster = &crate::cluster::start();
    let [headscale, impostor] = [(); 2].map(|()| Headscale::start_secure(cluster, Dialect::Rpc));
    let controller = controller(cluster)
        .env("SSL_CERT_FILE", headscale.certificate())
        .start();
    add_tailnet(cluster, "office", &impostor.url, "hskey-api-mistyped");
    cluster.apply(EGRESS);
    // The server stores this as 500m, which must not look like a change.
    patch(
        cluster,
        BILLING,
        json!({"spec": {"resources": {"limits": {"cpu": "0.5"}}}}),
    );
    assert!(wait_for(cluster, OFFICE, "ApiReachable", "Unreachable").contains("certificate"));
    assert!(impostor.state().exchanges.is_empty());
    patch(cluster, OFFICE, json!({"spec": {"apiUrl": headscale.url}}));
    assert!(wait_for(cluster, OFFICE, "ApiKeyValid", "Unauthorized").contains("apiSecretRef"));
    wait_for(cluster, BILLING, "Ready", "TailnetNotReady");

    let key = headscale.state().create_api_key();
    set_key(cluster, "office", &key);
    let bootstrap = get(cluster, "secret office");
    wait_for(cluster, OFFICE, "Ready", "Connected");
    wait_for(cluster, BILLING, "Ready", "PodNotReady");
    assert_eq!(get(cluster, OFFICE)["status"]["version"], "v0.29.2");
    wait_for_a_reconciliation(&headscale);
    let first = headscale.state().auth_keys[0].clone();
    assert_eq!(auth_key(cluster), first.secret);
    let asked = ["reusable", "ephemeral", "aclTags"].map(|it| first.request[it].clone());
    assert_eq!(json!(asked), json!([true, true, ["tag:egress-billing"]]));
    let minted = || {
        let state = headscale.state();
        [state.api_keys.len(), state.auth_keys.len()]
    };
    assert_eq!(minted(), [2, 1]);
    let own_node = headscale.state().register(&first.secret, "egress-billing");

    // The working key outlives the bootstrap key, and a rotation leaves the pod alone.
    let deployment =
        || get(cluster, "deployment smartnat-egress-billing")["metadata"]["generation"].take();
    cluster.kubectl("-n smartnat annotate deployment smartnat-egress-billing example.com/kept=yes");
    let annotated = deployment();
    headscale.state().api_keys[0].expire();
    let lifetimes = |it| json!({"spec": {"apiKeyLifetime": it, "authKeyLifetime": it}});
    patch(cluster, OFFICE, lifetimes("30s"));
    eventually("both keys are replaced", || match minted() {
        [api, auth] if api >= 3 && auth >= 2 => Ok(()),
        other => Err(other),
    });
    patch(cluster, OFFICE, lifetimes("1h"));
    wait_for(cluster, OFFICE, "ApiKeyValid", "Valid");
    wait_for_a_reconciliation(&headscale);
    assert!(!headscale.state().api_keys[1].is_alive());
    assert!(headscale.state().auth_keys[0].is_alive());
    assert_ne!(auth_key(cluster), first.secret);
    assert_eq!(deployment(), annotated);
    assert_eq!(get(cluster, "secret office"), bootstrap);

    // Keys that somebody revokes are replaced, and so is the key for an earlier tag.
    let key = headscale.state().create_api_key();
    set_key(cluster, "office", &key);
    headscale
        .state()
        .auth_keys
        .iter_mut()
        .for_each(|key| key.expire());
    wait_for_a_reconciliation(&headscale);
    let replaced = auth_key(cluster);
    assert!(headscale.state().register(&replaced, "second").is_ok());
    patch(cluster, BILLING, json!({"spec": {"tag": "tag:other"}}));
    wait_until(cluster, BILLING, |it| it["status"]["tag"] == "tag:other");
    wait_for_a_reconciliation(&headscale);
    assert!(headscale.state().register(&replaced, "third").is_err());
    assert_eq!(deployment(), annotated.as_u64().unwrap() + 1);

    // Deletion stops the pod at once, and waits for Headscale to remove only what is its own.
    let mut stranger = own_node.unwrap();
    (stranger.id, stranger.key) = (99, None);
    headscale.state().nodes.push(stranger);
    headscale.state().is_down = true;
    cluster.kubectl("-n smartnat delete --wait=false tailnet/office tneg/billing");
    assert!(wait_for(cluster, BILLING, "Ready", "Deleting").contains("cannot reach Headscale"));
    wait_for(cluster, OFFICE, "Ready", "Deleting");
    wait_until_gone(cluster, "deployments,services");
    let visible = "tailnets,tneg,events,configmaps,networkpolicies";
    let visible = cluster.kubectl(&format!("get -A -o json {visible}"));
    headscale.state().is_down = false;
    wait_until_gone(cluster, "tailnets,tneg");

    let state = headscale.state();
    assert_eq!(state.nodes.iter().map(|it| it.id).collect::<Vec<_>>(), [99]);
    assert!(!state.auth_keys.iter().any(|key| key.is_alive()));
    // Only the second bootstrap key is left.
    assert_eq!(
        state.api_keys.iter().filter(|key| key.is_alive()).count(),
        1
    );
    let visible = visible + &controller.log();
    assert!(visible.contains("minted an API key") && visible.contains("\"Event\""));
    for key in state.api_keys.iter().chain(&state.auth_keys) {
        let (prefix, rest) = key.secret.split_at(key.secret.len() - 64);
        assert!(!visible.contains(&prefix[10..]) && !visible.contains(rest));
    }
    state.exchanges.clone()
}

fn auth_key(cluster: &Cluster) -> String {
    let mut kubectl = cluster.command();
    kubectl
        .args(["-n", "smartnat", "get"])
        .args(SECRET.split(' '));
    kubectl
        .arg("--template={{.data.authkey | base64decode}}")
        .run()
}
