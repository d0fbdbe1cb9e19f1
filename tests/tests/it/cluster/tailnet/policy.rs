//! The generated policy and the hosts file.

use serde_json::json;
use smartnat_tests::{Dialect, Exchange, Headscale};

use super::*;

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn the_policy_is_written_only_when_it_is_sound_and_differs() {
    life_of_a_policy(Dialect::Problem);
}

pub fn life_of_a_policy(dialect: Dialect) -> Vec<Exchange> {
    let cluster = &crate::cluster::start();
    let headscale = Headscale::start(cluster, dialect);
    let writes = || headscale.state().count("PUT /api/v1/policy");
    let mut controller = start_controller(cluster);
    cluster.apply(EGRESS);
    add_office(cluster, &headscale);
    wait_for(cluster, OFFICE, "PolicyApplied", "DryRun");
    wait_for(cluster, BILLING, "TagKnown", "TagUnknown");
    let rendered = get(cluster, "configmap office-policy-rendered")["data"]["policy"].take();
    assert!(rendered.as_str().unwrap().starts_with("// Every rule"));
    let hosts = format!(
        "{} db.office.example.com\n",
        service(cluster, "postgres")[0].ip()
    );
    wait_until(cluster, "configmap office-hosts", |it| {
        it["data"]["hosts"] == hosts
    });

    headscale.state().policy = Some("{}".into());
    headscale.state().is_in_file_mode = true;
    patch(
        cluster,
        OFFICE,
        json!({"spec": {"policy": {"mode": "Apply"}}}),
    );
    wait_for(cluster, OFFICE, "Ready", "FileMode");
    assert_eq!(writes(), 0);

    headscale.state().is_in_file_mode = false;
    wait_for(cluster, BILLING, "TagKnown", "Known");
    let grant = |to, ip| json!({"src": ["tag:egress-billing"], "dst": [to], "ip": [ip]});
    let admins = json!({"src": ["group:admins"], "dst": ["*"], "ip": ["*"]});
    let expected = json!({
        "groups": {"group:admins": ["admin@"], "group:staff": ["staff@"]},
        "tagOwners": {"tag:router": ["group:admins"], "tag:egress-billing": ["group:admins"]},
        "grants": [
            admins,
            grant("10.200.0.5/32", "tcp:5432"),
            grant("10.200.0.5/32", "udp:514"),
            grant("2001:db8:200::5/128", "tcp:5432"),
        ],
        "autoApprovers": {"routes": {
            "10.200.0.5/32": ["tag:router"],
            "2001:db8:200::5/128": ["tag:router"],
        }},
    });
    assert_eq!(headscale.state().parsed_policy(), expected);
    let status = get(cluster, OFFICE)["status"]["policy"].take();
    assert_eq!(
        status["generated"],
        json!({"tags": 1, "grants": 3, "routes": 2})
    );
    assert_eq!(status["appliedHash"], status["renderedHash"]);

    // Nothing of this may reach the server: a new leader, a bad base, or users that collide.
    controller.terminate();
    controller.restart();
    let base = get(cluster, "configmap office-policy")["data"]["policy"].take();
    for (policy, reason, words) in [
        (r#"{"grants": ["#, "BaseInvalid", "line 1"),
        (
            r#"{"groups": {}}"#,
            "BaseAllowsEverything",
            "neither acls nor grants",
        ),
        (r#"{"grants": [], "grnats": []}"#, "Rejected", "grnats"),
    ] {
        set_base(cluster, policy);
        assert!(wait_for(cluster, OFFICE, "PolicyRendered", reason).contains(words));
        wait_for(cluster, OFFICE, "Ready", reason);
    }
    headscale
        .state()
        .users
        .extend(["twin".into(), "twin".into()]);
    set_base(cluster, &base.as_str().unwrap().replace("admin@", "twin@"));
    let tailnet = wait_until(cluster, OFFICE, |it| {
        it["status"]["userConflicts"] == 1 && it.to_string().contains("multiple users found")
    });
    assert!(!tailnet.to_string().contains("twin"));
    set_base(cluster, base.as_str().unwrap());
    wait_for(cluster, OFFICE, "Ready", "Connected");
    assert_eq!(writes(), 1);

    // An edit on the server is undone, but not while the egresses cannot be listed.
    let rights = get(cluster, "clusterrole smartnat-tailnet")["rules"].take();
    let mut blind = rights.clone();
    blind[0]["resources"] = json!(["tailnets"]);
    patch(
        cluster,
        "clusterrole smartnat-tailnet",
        json!({"rules": blind}),
    );
    let account = "system:serviceaccount:smartnat:smartnat-controller";
    eventually("the right is gone", || {
        let answer = cluster.try_kubectl(&format!("auth can-i list tneg -A --as {account}"));
        answer.is_err().then_some(()).ok_or("it is still there")
    });
    headscale.state().policy = Some("{}".into());
    // Nor is a key minted from the cache alone.
    let keys = headscale.state().auth_keys.len();
    (headscale.state().auth_keys.iter_mut()).for_each(|key| key.expire());
    // The first two come while the watch is still open, and the last once it has to start again.
    eventually("the controller declines to write", || {
        let log = controller.log();
        let has_declined = log.contains("cannot confirm the list of egresses")
            && log.contains("no pre-auth key was minted");
        (has_declined || log.contains("cannot reconcile the tailnets"))
            .then_some(())
            .ok_or(log)
    });
    assert_eq!(headscale.state().auth_keys.len(), keys);
    controller.terminate();
    controller.restart();
    crate::cluster::wait_for_log(
        &controller,
        "cannot watch /apis/smartnat.aureacentral.com/v1alpha1/tailnetegresses",
    );
    assert_eq!(writes(), 1);
    patch(
        cluster,
        "clusterrole smartnat-tailnet",
        json!({"rules": rights}),
    );
    wait_for_a_reconciliation(&headscale);
    assert_eq!(headscale.state().parsed_policy(), expected);
    assert_eq!(writes(), 2);

    cluster.kubectl("-n smartnat delete tneg billing");
    patch(cluster, OFFICE, json!({"spec": {"dns": null}}));
    wait_until_gone(cluster, "configmap office-hosts");
    assert_eq!(headscale.state().parsed_policy()["grants"], json!([admins]));
    headscale.state().exchanges.clone()
}
