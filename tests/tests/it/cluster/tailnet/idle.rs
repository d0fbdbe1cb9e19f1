//! What the controller asks of the API server while nothing changes.

use smartnat_tests::Dialect;

use super::*;

const OWNED: [&str; 7] = [
    "configmaps",
    "deployments",
    "networkpolicies",
    "secrets",
    "services",
    "tailnetegresses",
    "tailnets",
];
const WRITES: [&str; 5] = ["APPLY", "DELETE", "PATCH", "POST", "PUT"];

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn an_idle_controller_writes_nothing_and_does_not_relist_its_kinds() {
    let cluster = &crate::cluster::start();
    let headscale = Headscale::start(cluster, Dialect::Rpc);
    let mut controller = start_controller(cluster);
    let counts = || {
        let metrics = cluster.kubectl("get --raw /metrics");
        let lists = requests(&metrics, &["LIST"], &["tailnets", "tailnetegresses"]);
        (requests(&metrics, &WRITES, &OWNED), lists)
    };
    add_office(cluster, &headscale);
    cluster.apply(EGRESS);
    wait_for(cluster, BILLING, "Ready", "PodNotReady");
    wait_for_a_reconciliation(&headscale);
    let (writes, lists) = counts();
    wait_for_a_reconciliation(&headscale);
    assert_eq!(counts(), (writes, lists));

    controller.terminate();
    controller.restart();
    wait_for_a_reconciliation(&headscale);
    let after_restart = counts();
    assert_eq!(after_restart.0, writes);
    assert!(after_restart.1 > lists);

    cluster.kubectl("-n smartnat delete deployment smartnat-egress-billing");
    wait_for_a_reconciliation(&headscale);
    assert_eq!(counts().0, writes + 2, "one deletion and one creation");
}

fn requests(metrics: &str, verbs: &[&str], resources: &[&str]) -> u64 {
    let has = |line: &str, label, values: &[&str]| {
        (values.iter()).any(|value| line.contains(&format!(",{label}=\"{value}\"")))
    };
    (metrics.lines())
        .filter(|line| line.starts_with("apiserver_request_total{"))
        .filter(|line| has(line, "verb", verbs) && has(line, "resource", resources))
        .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
        .sum()
}
