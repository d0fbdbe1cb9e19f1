//! The life of an install on two real nodes.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use aya::maps::{MapInfo, loaded_maps};
use aya::programs::links::{FdLink, PinnedLink};
use aya::programs::{ProgramInfo, loaded_links, loaded_programs};
use serde_json::{Value, json};
use smartnat_common::LAYOUT;
use smartnat_tests::{
    Cluster, FAMILIES, Kubelets, Lab, Protocol, Run, Traffic, V4, binary, eventually,
    eventually_eq, smartnat, to_yaml,
};

use super::{CHART, failover};
use crate::cluster::wait_for_reason;

const EXAMPLE: &str = include_str!("../../../../../examples/mapping.yaml");
const PINS: &str = "/sys/fs/bpf/smartnat";
/// Half are TCP.
const STREAMS: usize = 200;

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn install_upgrade_and_uninstall_on_two_nodes() {
    let site = Kubelets::start(2);
    let cluster = &site.cluster;
    for tag in ["1", "2"] {
        site.import(&Kubelets::smartnat(&format!("localhost/smartnat:{tag}")));
    }
    let pods = [0, 1].map(|i| site.run_pod(&format!("pod{i}"), "web", &site.nodes[i]));
    let lab = Lab::around(&site.nodes[0].netns, pods);
    let helm = |arguments: &str| {
        let arguments = arguments.split(' ').map(|it| it.replace("CHART", CHART));
        cluster.helm().args(arguments).args(["-n", "edge"]).run()
    };

    cluster.kubectl("label node node1 node2 smartnat.aureacentral.com/nat=true");
    // As on a node of kind. The upgrade leaves this value out again, and the mount stays.
    site.nodes[1].command("umount").arg("/sys/fs/bpf").run();
    helm(
        "install smartnat CHART --create-namespace --wait --set-string image.tag=1 \
         --set agent.mountBpffs=true",
    );
    reach_the_example(cluster, &lab);
    cluster.kubectl("delete mapping web");

    for (app, name) in Traffic::apps().iter().zip(["streams", "short"]) {
        let mut service = app.service();
        service["spec"]["selector"] = json!({"app": "web"});
        cluster.apply(&to_yaml(&[service, app.mapping()]));
        wait_for_both_pods(cluster, name);
    }
    let mut traffic = Traffic::start(&lab, STREAMS);
    traffic.wait_for_progress("before the upgrade");
    operate(cluster);
    let (before, links) = (Loaded::on(&site), lasting_links(&site));
    let key = || cluster.get("secret smartnat-peer-key -n edge")["data"]["key"].take();
    let first_key = key();
    helm(
        "upgrade smartnat CHART --wait --set-string image.tag=2 \
         --set-string agent.env[0].name=SMARTNAT_MAX_FLOWS,agent.env[0].value=8192",
    );
    // Helm lets maxUnavailable pods be unready.
    cluster.kubectl("-n edge rollout status daemonset/smartnat-agent --timeout=5m");
    traffic.wait_for_progress("after the upgrade");
    let tally = traffic.stop();
    assert!(tally.faults.is_empty() && tally.gaps == 0, "{tally:#?}");
    drop(traffic);
    let after = Loaded::on(&site);
    assert!(before.programs.is_disjoint(&after.programs), "{after:?}");
    assert_eq!(lasting_links(&site), links);
    assert!(first_key.is_string() && key() == first_key);

    let routes = || site.nodes[1].netns.ip("route show table all dev lo");
    let own_routes = routes();
    let _lan = failover::keep_a_stream(&site);

    helm("uninstall smartnat");
    assert_eq!(routes(), own_routes);
    before.assert_gone(&site);
    after.assert_gone(&site);
    assert_nothing_is_left(cluster);
    cluster.kubectl("delete mapping streams short kept");
    cluster.kubectl("delete addresspool lan");

    // The same without Helm, and cleaning only one node at first.
    let manifest = |flags: &[&str]| {
        let mut command = smartnat();
        command.args(["manifest", "-n", "edge", "--image", "localhost/smartnat:2"]);
        command.args(flags).run()
    };
    let kubectl = |verb: &str, yaml: &str| {
        cluster.command().args([verb, "-f", "-"]).input(yaml).run();
    };
    kubectl("apply", &manifest(&[]));
    cluster.kubectl("-n edge rollout status daemonset/smartnat-agent --timeout=5m");
    reach_the_example(cluster, &lab);
    let loaded = Loaded::on(&site);
    refuse_to_clean_under_an_agent(cluster, &manifest(&["--cleanup"]));
    cluster.kubectl(
        "-n edge delete daemonset,deployment,service,serviceaccount,role,rolebinding,\
         clusterrole,clusterrolebinding -l app.kubernetes.io/name=smartnat",
    );
    for flags in [&["--cleanup", "--node=node2"][..], &["--cleanup"]] {
        assert!(site.nodes[0].path(PINS).exists());
        if flags.len() == 1 {
            start_the_job_first(cluster, &manifest(flags));
        }
        kubectl("apply", &manifest(flags));
        cluster.kubectl("-n edge wait --for=condition=Complete job/smartnat-cleanup --timeout=5m");
        kubectl("delete", &manifest(flags));
        assert!(!site.nodes[1].path(PINS).exists());
    }
    loaded.assert_gone(&site);
    assert_nothing_is_left(cluster);
}

/// The commands work with the pod's few capabilities, and the Services lead to the metrics.
fn operate(cluster: &Cluster) {
    let on_node1 = "-l app.kubernetes.io/component=agent --field-selector spec.nodeName=node1";
    let pod = cluster.kubectl(&format!("-n edge get pods {on_node1} -o name"));
    let explain = format!("explain --from {} tcp://{}:8000", V4.allowed, V4.public);
    for (command, expected) in [
        ("status", "streams"),
        ("doctor", "ext0"),
        (&explain, "FORWARD"),
        ("flows --object streams --limit 1", "default/streams"),
        ("top", "default/streams"),
        ("trace --only drops --count 1 --duration 1m", "SourceDenied"),
    ] {
        let printed = cluster.kubectl(&format!("-n edge exec {pod} -- smartnat {command}"));
        assert!(printed.contains(expected), "{command}: {printed}");
    }
    for service in ["smartnat-agent", "smartnat-controller"] {
        let path = format!("/api/v1/namespaces/edge/services/{service}:http/proxy/metrics");
        let page = eventually("the Service has an endpoint", || {
            cluster.try_kubectl(&format!("get --raw {path}"))
        });
        assert!(page.contains("\nsmartnat_ready 1"), "{page}");
    }
}

/// Runs the Job's command here, with the Job's account and less patience.
fn refuse_to_clean_under_an_agent(cluster: &Cluster, cleanup: &str) {
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(cleanup).unwrap();
    objects.retain(|it| it["kind"] != "Job");
    cluster.apply(&to_yaml(&objects));
    let mut cleanup_nodes = cluster.netns.command(binary());
    cleanup_nodes.env(
        "KUBECONFIG",
        cluster.kubeconfig_of("edge", "smartnat-cleanup"),
    );
    cleanup_nodes.args(["cleanup-nodes", "--node=node1", "--timeout=2s"]);
    eventually("the cleanup gives up on node1", || {
        let output = cleanup_nodes.outcome();
        assert_eq!(output.status.code(), Some(1));
        let error = String::from_utf8_lossy(&output.stderr).into_owned();
        let expected = "node1 may still forward, since its agent smartnat-agent-";
        error.contains(expected).then_some(()).ok_or(error)
    });
}

/// Argo CD creates hooks in any order, so the Job may run before it has any rights.
fn start_the_job_first(cluster: &Cluster, cleanup: &str) {
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(cleanup).unwrap();
    objects.retain(|it| it["kind"] == "Job" || it["kind"] == "ServiceAccount");
    cluster.apply(&to_yaml(&objects));
    eventually("the Job waits for the rest", || {
        let log = cluster.try_kubectl("-n edge logs job/smartnat-cleanup")?;
        log.contains("will retry").then_some(()).ok_or(log)
    });
}

fn reach_the_example(cluster: &Cluster, lab: &Lab) {
    let ports = json!([
        {"name": "http", "port": 80, "targetPort": 8080},
        {"name": "dns", "port": 53, "targetPort": 8080, "protocol": "UDP"},
    ]);
    let spec =
        json!({"selector": {"app": "web"}, "ipFamilyPolicy": "PreferDualStack", "ports": ports});
    let service =
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec});
    let _servers = lab.serve(8080);
    cluster.apply(&service.to_string());
    cluster.apply(EXAMPLE);
    wait_for_both_pods(cluster, "web");
    for family in FAMILIES {
        for (protocol, port) in [(Protocol::Tcp, 8000), (Protocol::Udp, 5353)] {
            let (server, mut answered) = ((family.public, port), BTreeSet::new());
            eventually_eq("the number of pods that answer", 2, || {
                answered.extend(lab.ask(protocol, family.allowed, server));
                answered.len()
            });
            assert!(lab.from(family.denied).is_ignored(protocol, server));
        }
    }
}

fn wait_for_both_pods(cluster: &Cluster, mapping: &str) {
    eventually(&format!("{mapping} has both pods in both families"), || {
        let status = wait_for_reason(cluster, mapping, "Programmed");
        let pods = |address: String| &status["configuredAddresses"][address]["podIPs"];
        let both = FAMILIES
            .iter()
            .all(|it| pods(it.public.to_string())[1] != Value::Null);
        both.then_some(()).ok_or(status.to_string())
    });
}

/// The links on the devices that carry the traffic. Those of a replaced pod go with its veth.
fn lasting_links(site: &Kubelets) -> Vec<Option<u32>> {
    let devices = [
        (0, Lab::OUTSIDE),
        (0, Cluster::DEVICE),
        (1, Cluster::DEVICE),
    ];
    let link = |(node, device): (usize, &str)| {
        let node = &site.nodes[node];
        let pin = |hook| {
            let ifindex = node.netns.ifindex(device);
            node.path(&format!("{PINS}/v{LAYOUT}/links/{hook}-{ifindex}"))
        };
        (!pin("clsact").exists()).then(|| link_id(&pin("tcx")))
    };
    devices.map(link).into()
}

fn link_id(pin: &Path) -> u32 {
    let link = FdLink::from(PinnedLink::from_pin(pin).unwrap());
    link.info().unwrap().id()
}

/// Only the CRDs and their objects stay, and none of those is ready.
fn assert_nothing_is_left(cluster: &Cluster) {
    let kinds =
        "all,secret,podtemplate,serviceaccount,role,rolebinding,clusterrole,clusterrolebinding";
    eventually_eq("what is left in the cluster", "", || {
        cluster.kubectl(&format!(
            "-n edge get {kinds} -l app.kubernetes.io/name=smartnat -o name"
        ))
    });
    assert_eq!(cluster.kubectl("-n edge get leases -o name"), "");
    let reasons = "get mappings -o jsonpath={.items[*].status.conditions[0].reason}";
    let reasons = cluster.kubectl(reasons);
    assert!(
        reasons.split(' ').all(|it| it == "Uninstalled"),
        "{reasons}"
    );
}

/// The kernel's ids of what the nodes have pinned. Before Linux 6.6 a TC filter is no link, but
/// one that stayed would keep its program.
#[derive(Debug, Default, PartialEq)]
struct Loaded {
    programs: BTreeSet<u32>,
    links: BTreeSet<u32>,
    maps: BTreeSet<u32>,
}

impl Loaded {
    fn on(site: &Kubelets) -> Self {
        let mut loaded = Self::default();
        for node in &site.nodes {
            let pins = |folder: &str| -> Vec<PathBuf> {
                let layout = format!("{PINS}/v{LAYOUT}/{folder}");
                let entries = fs::read_dir(node.path(&layout)).unwrap();
                let pins: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
                assert!(!pins.is_empty(), "{} has no {folder}", node.name);
                pins
            };
            for pin in pins("programs") {
                loaded
                    .programs
                    .insert(ProgramInfo::from_pin(pin).unwrap().id());
            }
            for pin in pins("maps") {
                loaded.maps.insert(MapInfo::from_pin(pin).unwrap().id());
            }
            for pin in pins("links").iter().filter(|pin| !pin.is_dir()) {
                loaded.links.insert(link_id(pin));
            }
        }
        loaded
    }

    #[track_caller]
    fn assert_gone(&self, site: &Kubelets) {
        for node in &site.nodes {
            assert!(!node.path(PINS).exists(), "{} has pins", node.name);
        }
        eventually_eq("what the kernel still holds", Self::default(), || Self {
            programs: &self.programs & &loaded_programs().flatten().map(|it| it.id()).collect(),
            links: &self.links & &loaded_links().flatten().map(|it| it.id()).collect(),
            maps: &self.maps & &loaded_maps().flatten().map(|it| it.id()).collect(),
        });
    }
}
