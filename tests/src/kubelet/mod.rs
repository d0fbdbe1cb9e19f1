//! A whole cluster: real nodes that run real pods, in both families.
//!
//! ```text
//!                       node1  10.77.1.2, pods in 10.244.1.0/24 and fd00:244:1::/64
//! cluster.netns routes <
//!                       node2  10.77.2.2, pods in 10.244.2.0/24 and fd00:244:2::/64
//! ```
//!
//! A node has no default route, so a test may give it a link to an outside of its own. There is no
//! DNS and no registry. The `kubernetes` Service works from the start; others need
//! [`Node::start_kube_proxy`].

mod cgroup;
mod images;
mod node;

use std::env;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
pub use smartnat_packaging::Image;

pub use self::images::{coredns_image, tailscale_image};
pub use self::node::Node;
use crate::{Cluster, Folder, Netns, Process, Run, binary, eventually, to_yaml};

const KUBERNETES_SERVICE: &str = "table ip lab {
    chain prerouting {
        type nat hook prerouting priority dstnat
        ip daddr 10.96.0.1 tcp dport 443 dnat to 10.77.0.1:6443
    }
}";

/// Needs what `cargo xtask test cluster` puts on `PATH`.
pub struct Kubelets {
    pub nodes: Vec<Node>,
    _controllers: [Process; 2],
    pub cluster: Cluster,
    files: Folder,
}

impl Kubelets {
    /// On every node. It has a shell and the usual tools, and by default it sleeps.
    pub const BUSYBOX: &str = "localhost/busybox:lab";

    /// Returns when every node is ready. There are no CRDs yet.
    pub fn start(nodes: u8) -> Self {
        Self::start_on_links(&Vec::from_iter(1..=nodes))
    }

    /// Each node is on its own link, which has its number, or on an earlier node's. A shared link is the
    /// router's bridge `linkN`, and its nodes have the addresses from 2 on.
    pub fn start_on_links(links: &[u8]) -> Self {
        let (cluster, files) = (Cluster::start(), Folder::scratch());
        cluster.netns.forward();
        cluster.netns.nft(KUBERNETES_SERVICE);
        let control = |program: &str, flags: &[String]| {
            let mut command = cluster.netns.command(program);
            command.arg("--kubeconfig").arg(cluster.kubeconfig());
            command.args(["--leader-elect=false", "--secure-port=0"]);
            command.args(flags);
            Process::spawn(command, &files.join(format!("{program}.log")))
        };
        let manager = [
            format!("--root-ca-file={}", cluster.certificate().display()),
            format!("--flex-volume-plugin-dir={}/flex", files.display()),
            "--controller-start-interval=0".into(),
        ];
        let mut lab = Self {
            _controllers: [
                control("kube-controller-manager", &manager),
                control("kube-scheduler", &[]),
            ],
            nodes: (1..=links.len() as u8)
                .map(|i| Node::start(&cluster, i, links))
                .collect(),
            cluster,
            files,
        };
        lab.import(&Self::busybox(Self::BUSYBOX, &["sleep", "86400"]));
        for node in &mut lab.nodes {
            node.wait_ready(&lab.cluster);
        }
        eventually("the default account exists", || {
            lab.cluster.try_kubectl("get serviceaccount default")
        });
        lab
    }

    /// An image with a shell and the usual tools, to add programs and files to.
    pub fn busybox(name: &str, entrypoint: &[&str]) -> Image {
        let busybox = Self::which("busybox");
        let applets = Command::new(&busybox).arg("--list").run();
        let image = Image::new(name, entrypoint).and_then(|it| it.program("busybox", &busybox));
        let mut applets = applets.lines().filter(|&applet| applet != "busybox");
        image
            .and_then(|image| applets.try_fold(image, |it, applet| it.alias(applet, "busybox")))
            .expect("make a busybox image")
    }

    /// The product's image, with the binary under test.
    pub fn smartnat(name: &str) -> Image {
        Image::smartnat(name, &binary()).expect("make the smartnat image")
    }

    /// Finds a program for [`Image::program`].
    pub fn which(program: &str) -> PathBuf {
        let path = env::var_os("PATH").unwrap_or_default();
        let mut places = env::split_paths(&path).map(|folder| folder.join(program));
        places
            .find(|place| place.is_file())
            .unwrap_or_else(|| panic!("{program} is not on PATH; run `cargo xtask test`"))
    }

    /// Gives every node the image. A pod finds it unless its pull policy is `Always`.
    pub fn import(&self, image: &Image) {
        let archive = self.files.join("image.tar");
        image.write(&archive).expect("write the image");
        for node in &self.nodes {
            node.import(&archive);
        }
    }

    /// Runs a sleeping pod in `default` with the label `app`, and returns its network, in which a
    /// test can start an [`Echo`](crate::Echo) or a client.
    pub fn run_pod(&self, name: &str, app: &str, node: &Node) -> Netns {
        self.cluster.apply(&to_yaml(&[json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "labels": {"app": app}},
            "spec": {
                "nodeName": node.name,
                "terminationGracePeriodSeconds": 0,
                "containers": [{"name": "main", "image": Self::BUSYBOX}],
            },
        })]));
        self.network_of(name)
    }

    /// Waits until the pod is ready, and returns it. `name` may be followed by `-n NAMESPACE`.
    #[track_caller]
    pub fn ready_pod(&self, name: &str) -> Value {
        eventually(&format!("pod {name} is ready"), || {
            let pod = self
                .cluster
                .try_kubectl(&format!("get pod {name} -o json"))?;
            let pod: Value = serde_json::from_str(&pod).expect("kubectl's JSON");
            match is_ready(&pod) {
                true => Ok(pod),
                false => Err(pod["status"].to_string()),
            }
        })
    }

    /// The network of a pod that has one of its own, once it is ready.
    #[track_caller]
    pub fn network_of(&self, name: &str) -> Netns {
        let pod = self.ready_pod(name);
        let address = pod["status"]["podIP"].as_str().expect("a pod's address");
        let address: IpAddr = address.parse().expect("an address");
        let found = self.nodes.iter().find_map(|node| node.network_of(address));
        found.unwrap_or_else(|| panic!("no pod's network has {address}"))
    }
}

impl Drop for Kubelets {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        for query in ["get pods -A -o wide", "get events -A"] {
            let (Ok(text) | Err(text)) = self.cluster.try_kubectl(query);
            eprintln!("---- kubectl {query} ----\n{text}");
        }
        self.nodes.iter().for_each(Node::show_pod_logs);
    }
}

fn is_ready(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
}
