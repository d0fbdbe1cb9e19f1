//! The chart and `smartnat manifest`.

use smartnat_tests::{Client, Echo, Kubelets, Protocol};

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn pods_on_two_nodes_reach_each_other() {
    let mut lab = Kubelets::start(2);
    lab.nodes[0].start_kube_proxy(&lab.cluster);
    lab.import(&Kubelets::smartnat("localhost/smartnat:lab"));
    let [a, b] = [0, 1].map(|i| lab.run_pod(&format!("pod{i}"), "web", &lab.nodes[i]));
    let _server = Echo::start(&b, "b", 80);
    for family in 0..2 {
        let [from, to] = ["pod0", "pod1"].map(|pod| {
            let pod = lab.ready_pod(pod);
            let address = pod["status"]["podIPs"][family]["ip"].as_str();
            address.unwrap().parse().unwrap()
        });
        let answer = Client::new(&a, from).ask(Protocol::Tcp, (to, 80));
        assert_eq!(answer.unwrap(), "b");
    }
    lab.cluster
        .kubectl("exec pod1 -- nc -w 9 10.96.0.1 443 -e true");
    let run = "run version --image localhost/smartnat:lab --restart Never --attach -- --version";
    assert!(lab.cluster.kubectl(run).starts_with("smartnat "));
}
