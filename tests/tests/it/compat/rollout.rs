//! A cluster that is being upgraded: its chart, and its agents of two releases.

use std::net::{IpAddr, Ipv4Addr};

use serde_json::json;
use smartnat_tests::*;

use super::build::{Build, each_release};
use super::takeover::api;

const PLAIN: IpAddr = IpAddr::V4(Ipv4Addr::new(203, 0, 113, 100));
const PORT: u16 = 9000;

#[test]
#[ignore = "needs root, Kubernetes, Helm and the release; run cargo xtask test compat"]
fn an_upgrade_with_the_released_values_makes_one_key_and_leaves_a_users_alone() {
    each_release(|release, current| {
        let cluster = Cluster::start();
        let helm = |build: &Build, flags: &str| {
            let mut helm = cluster.helm();
            helm.args(["upgrade", "--install", "-n", "edge", "smartnat"]);
            helm.arg(build.path("charts/smartnat"));
            helm.args(flags.split(' ')).run()
        };
        let key = || cluster.get("secret smartnat-peer-key -n edge")["data"]["key"].take();
        let delete = || cluster.kubectl("-n edge delete secret smartnat-peer-key");
        let create = || {
            let secret = "secret generic smartnat-peer-key --from-literal=key=mine";
            cluster.kubectl(&format!("-n edge create {secret}"))
        };
        helm(release, "--create-namespace --set agent.port=9000");
        create();
        let notes = helm(current, "--reuse-values");
        assert!(!notes.contains("smartnat-peer-key"), "{notes}");
        assert_eq!(key(), "bWluZQ==");
        let agent = cluster.get("daemonset smartnat-agent -n edge").to_string();
        for expected in ["]:9000", "]:7950", "smartnat-peer-key"] {
            assert!(agent.contains(expected), "{expected} is not in {agent}");
        }

        delete();
        let notes = helm(current, "--reuse-values");
        assert!(notes.contains("`helm upgrade` keeps it"), "{notes}");
        let made = key();
        assert_eq!(made.as_str().map(str::len), Some(64));
        helm(current, "--set failover.existingSecret=smartnat-peer-key");
        assert_eq!(key(), made);

        // A change of key, after which the Secret has lost Helm's marks.
        delete();
        create();
        helm(current, "--reset-values");
        assert_eq!(key(), "bWluZQ==");
    });
}

#[test]
#[ignore = "needs root, Kubernetes and the release; run cargo xtask test compat"]
fn a_released_agent_serves_on_beside_one_that_announces() {
    each_release(|release, current| {
        let (mut lab, cluster) = (FailoverLab::new(Layout::nodes(2)), Cluster::start());
        api::install(&cluster, release);
        lab.use_cluster(&cluster);
        let kubeconfig = cluster.kubeconfig_of("smartnat", "smartnat-controller");
        for node in &mut lab.nodes {
            node.agent.set_flag("--kubeconfig", &kubeconfig);
            node.agent.set_flag("--lease-duration", "4s");
        }
        // The chart gives the new settings as variables, which a release ignores.
        let old = &mut lab.nodes[0];
        let flags = old.agent.args.clone();
        let is_known = |pair: &&[std::ffi::OsString]| !pair[0].to_string_lossy().contains("--peer");
        old.agent.args = flags
            .chunks(2)
            .filter(is_known)
            .flatten()
            .cloned()
            .collect();
        old.agent.binary.clone_from(&release.binary);
        old.netns.add_address(Lab::OUTSIDE, PLAIN, 32);
        old.agent.restart();

        let _servers = lab.ends.serve(PORT);
        let pool = object("AddressPool", "plain", json!({"addresses": [PLAIN]}));
        let plain = App::new("plain").addresses([PLAIN]).ports(PORT, PORT);
        cluster.apply(&(to_yaml(&[pool]) + &plain.yaml()));
        let client = lab.ends.from(V4.allowed);
        let wait_until_ready = |name: &str| {
            eventually(&format!("{name} is ready"), || {
                let ready =
                    cluster.get(&format!("mapping {name}"))["status"]["conditions"][0].clone();
                (ready["status"] == "True")
                    .then_some(ready.clone())
                    .ok_or(ready)
            })
        };
        let ready = wait_until_ready("plain");
        let stream = client.tcp((PLAIN, PORT)).unwrap();
        let check = |when: &str| {
            stream.echo(when.as_bytes()).expect(when);
            client.ask(Protocol::Udp, (PLAIN, PORT)).expect(when);
            let since = wait_until_ready("plain")["lastTransitionTime"].take();
            assert_eq!(since, ready["lastTransitionTime"], "{when}");
        };

        api::install(&cluster, current);
        lab.nodes[1].agent.restart();
        let web = App::new("web").ports(PORT, PORT);
        cluster.apply(&(to_yaml(&[FailoverLab::pool("Layer2")]) + &web.yaml()));
        let announced = FAMILIES.map(|family| {
            eventually_eq("who answers", [1], || lab.answering(family.public));
            eventually("the new agent has a source address", || {
                let sources = lab.sources(1);
                (sources.len() == 2).then_some(()).ok_or(sources)
            });
            let client = lab.ends.from(family.allowed);
            eventually("the new agent serves", || client.tcp((family.public, PORT)))
        });
        check("while the release leads");

        let leader = api::leader(&cluster);
        assert!(lab.nodes[0].agent.terminate().success());
        api::wait_for_another_leader(&cluster, &leader);
        lab.nodes[0].agent.restart();
        wait_until_ready("web");
        check("while the new one leads");

        let old = &mut lab.nodes[0].agent;
        assert!(old.terminate().success());
        (old.args, old.binary) = (flags, current.binary.clone());
        old.restart();
        lab.settle();
        lab.wait_for_flows("web", announced.len());
        check("after the rollout");
        lab.power_off(1);
        for stream in &announced {
            stream.echo(b"opened during the rollout").unwrap();
        }
        stream.echo(b"at the end").unwrap();
    });
}
