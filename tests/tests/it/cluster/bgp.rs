//! `announce: BGP` on a real API server, with BIRD as the router.

use smartnat_tests::*;

use super::{RBAC, start, wait_for_log};

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn an_agent_that_may_not_list_bgp_peers_withdraws_no_route() {
    let cluster = start();
    let mut lab = FailoverLab::new(Layout::nodes(1).routed());
    let peering = Peering::of(&lab, V4).bfd(100, 20);
    let router = Router::start(&mut lab, Daemon::Bird, &peering);
    lab.use_cluster(&cluster);
    let account = cluster.kubeconfig_of("smartnat", "smartnat-controller");
    lab.nodes[0].agent.set_flag("--kubeconfig", &account);
    let apps: String = Traffic::apps().iter().map(App::yaml).collect();
    cluster.apply(&(to_yaml(&[peering.object(), FailoverLab::pool("BGP")]) + &apps));
    lab.start_agents();
    router.wait_for(&[0]);
    let mut traffic = lab.traffic(4);
    let mut monitor = router.monitor();

    cluster.apply(&RBAC.replace("addresspools, bgppeers,", "addresspools,"));
    let agent = &mut lab.nodes[0].agent;
    eventually("the right is gone", || {
        let mut list = cluster.command();
        list.args([
            "get",
            "bgppeers",
            "--as=system:serviceaccount:smartnat:smartnat-controller",
        ]);
        (!list.outcome().status.success())
            .then_some(())
            .ok_or("it may list them")
    });
    agent.spawn();
    wait_for_log(agent, "cannot watch bgppeers");
    // Longer than BFD waits, and than the other kinds' lists take.
    for _ in 0..30 {
        assert_eq!(agent.get("/readyz").unwrap().0, 503);
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    assert_eq!(agent.log().matches("cannot watch bgppeers").count(), 1);
    traffic.wait_for_progress("without the right");

    cluster.apply(RBAC);
    lab.nodes[0].agent.wait_ready();
    lab.settle();
    traffic.wait_for_progress("with the right");
    assert_eq!(monitor.changes(), [""; 0]);
    assert_eq!(traffic.stop().faults, [""; 0]);
}
