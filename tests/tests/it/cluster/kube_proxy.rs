//! kube-proxy on the NAT node, with rules for the very same address.

use serde_json::json;
use smartnat_tests::{Folder, Gateway, Lab, Mode, Process, Protocol, V4, to_yaml};

use super::{start, start_agent, wait_for_reason};

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn kube_proxy_on_the_node_neither_hinders_nor_bypasses_a_mapping() {
    for mode in [Mode::Xdp, Mode::Auto] {
        let (lab, cluster, files) = (Lab::new(mode), start(), Folder::scratch());
        let servers = lab.serve(Gateway::POD);
        let _agent = start_agent(&lab, &cluster);
        let app = Gateway::web(&[0]).addresses([V4.public]).pods([V4.pods[0]]);
        let mut service = app.service();
        service["spec"]["externalIPs"] = json!([V4.public]);
        cluster.apply(&(to_yaml(&[service]) + &to_yaml(&app.slices())));
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "nat-1"}});
        cluster.apply(&to_yaml(&[node]));
        let addresses =
            json!({"status": {"addresses": [{"type": "InternalIP", "address": V4.node}]}});
        cluster.kubectl(&format!(
            "patch node nat-1 --subresource=status --type=merge -p {addresses}"
        ));

        let mut command = lab.node.command("kube-proxy");
        command.arg("--kubeconfig").arg(cluster.kubeconfig());
        // The last two keep it from changing anything outside the namespace.
        command.args(["--proxy-mode=nftables", "--hostname-override=nat-1"]);
        command.args(["--conntrack-max-per-core=0", "--oom-score-adj=0"]);
        let mut proxy = Process::spawn(command, &files.join("kube-proxy.log"));
        let intruder = lab.from(V4.denied);
        proxy.wait_until("kube-proxy lets everyone in", || {
            let hasty = intruder
                .clone()
                .timeout(std::time::Duration::from_millis(500));
            hasty.ask(Protocol::Tcp, Gateway::at(V4))
        });

        cluster.apply(&to_yaml(&[app.mapping()]));
        wait_for_reason(&cluster, "web", "Programmed");
        let client = lab.from(V4.allowed);
        client
            .tcp(Gateway::at(V4))
            .unwrap()
            .echo(&vec![1; 1 << 20])
            .unwrap();
        assert_eq!(client.ask(Protocol::Udp, Gateway::at(V4)).unwrap(), "a");
        assert_eq!(servers[0].peers().pop().unwrap().ip(), V4.gateways[0]);
        let before = servers[0].peers().len();
        assert!(
            Protocol::ALL
                .into_iter()
                .all(|protocol| intruder.is_ignored(protocol, Gateway::at(V4)))
        );
        assert_eq!(servers[0].peers().len(), before);
    }
}
