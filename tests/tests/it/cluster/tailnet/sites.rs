//! TailnetSites: conflicts, auto-approvers, and approvals that are replayed.

use smartnat_tests::{Dialect, Exchange, Owner, eventually_eq};

use super::*;

const WAREHOUSE: &str = "tns warehouse";

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn only_the_older_of_two_sites_is_rendered_and_approved() {
    life_of_sites();
}

pub fn life_of_sites() -> Vec<Exchange> {
    let cluster = &crate::cluster::start();
    let headscale = Headscale::start(cluster, Dialect::Rpc);
    headscale.state().auto_approves = false;
    let routes = [
        ("10.201.0.0/24", false),
        ("10.201.1.0/24", false),
        ("172.20.0.0/16", true),
    ];
    let router = (headscale.state()).add_node("router", Owner::Tags(&["tag:router"]), &routes);
    headscale.state().node(router.id).stays_online = true;
    let approved = |id| {
        let routes = headscale.state().node(id).approved.clone();
        let mut routes: Vec<_> = routes.iter().map(ToString::to_string).collect();
        routes.sort();
        routes.join(" ")
    };
    let controller = start_controller(cluster);
    add_office(cluster, &headscale);
    cluster.apply(SITE);
    let site = |name, prefix, tag| {
        let spec = json!({
            "tailnetRef": {"name": "office"},
            "owner": "others",
            "prefixes": [prefix],
            "advertisedBy": {"tags": [tag]},
        });
        cluster.apply(&object("TailnetSite", None, name, spec));
    };
    // Of two that are made within one second, the first by name counts as older.
    site("younger", "10.201.0.0/23", "tag:router");
    site("cluster", "10.244.7.0/24", "tag:router");
    site("mistyped", "10.202.0.0/24", "tag:ruoter");
    let conflict = wait_for(cluster, "tns younger", "Ready", "RouteConflict");
    assert!(
        conflict.contains("warehouse") && conflict.contains("logistics"),
        "{conflict}"
    );
    assert_eq!(
        condition(&get(cluster, "tns younger"), "RouteConflict")["status"],
        "True"
    );
    wait_for(cluster, "tns cluster", "RouteConflict", "ReservedNetwork");
    assert!(wait_for(cluster, "tns mistyped", "Ready", "Rejected").contains("tag:ruoter"));

    // A dry run approves nothing.
    wait_for(cluster, WAREHOUSE, "Approved", "NotApproved");
    wait_for_a_reconciliation(&headscale);
    assert_eq!(approved(router.id), "172.20.0.0/16");

    set(cluster, OFFICE, json!({"policy": {"mode": "Apply"}}));
    eventually_eq("the approved routes", "10.201.0.0/24 172.20.0.0/16", || {
        approved(router.id)
    });
    assert_eq!(
        headscale.state().parsed_policy()["autoApprovers"]["routes"],
        json!({"10.201.0.0/24": ["tag:router"], "2001:db8:201::/64": ["tag:router"]})
    );
    wait_for(cluster, OFFICE, "Ready", "Connected");
    assert!(wait_for(cluster, WAREHOUSE, "Ready", "NotAdvertised").contains("2001:db8:201::/64"));

    let all = [
        "10.201.0.0/24",
        "10.201.1.0/24",
        "172.20.0.0/16",
        "2001:db8:201::/64",
    ];
    headscale.state().advertise(router.id, &all);
    let laptop =
        (headscale.state()).add_node("laptop", Owner::User("staff"), &[("10.201.0.0/25", false)]);
    wait_for(cluster, WAREHOUSE, "Ready", "Programmed");
    wait_for(cluster, WAREHOUSE, "UnmanagedOverlap", "Found");
    assert_eq!(
        get(cluster, WAREHOUSE)["status"]["routesApproved"],
        json!(["10.201.0.0/24", "2001:db8:201::/64"])
    );
    let approvals =
        || (headscale.state()).count(&format!("POST /api/v1/node/{}/approve_routes", router.id));
    wait_for_a_reconciliation(&headscale);
    assert_eq!((approvals(), approved(laptop.id)), (2, String::new()));
    let series = r#"kind="TailnetSite",name="younger",namespace="",reason="RouteConflict"} 0"#;
    let metrics = controller.get("/metrics").unwrap().1;
    assert!(metrics.contains(series), "{metrics}");

    headscale.state().node(router.id).stays_online = false;
    wait_for(cluster, WAREHOUSE, "Ready", "RouterOffline");

    // A mistake in the older site opens nothing for the younger.
    set(cluster, WAREHOUSE, json!({"onwer": "logistics"}));
    wait_for(cluster, WAREHOUSE, "Ready", "Invalid");
    wait_for_a_reconciliation(&headscale);
    assert!(wait_for(cluster, "tns younger", "Ready", "RouteConflict").contains("invalid"));
    assert_eq!(approvals(), 2);

    cluster.kubectl(&format!("delete {WAREHOUSE}"));
    wait_for(cluster, "tns younger", "RouteConflict", "NoConflict");
    eventually("the younger's routes are approved", || {
        let routes = approved(router.id);
        routes.contains("10.201.1.0/24").then_some(()).ok_or(routes)
    });
    headscale.state().exchanges.clone()
}
