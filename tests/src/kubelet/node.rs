//! One node: kubelet, containerd and runc, in namespaces of their own.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::cgroup::Cgroup;
use super::{Kubelets, is_ready};
use crate::{Cluster, Folder, Netns, Process, Run, eventually, to_yaml};

const ENTER: &str = r#"echo $$ >"$0/cgroup.procs" && exec unshare --mount --uts --ipc --cgroup \
    --pid --fork --kill-child --mount-proc sh init.sh "$@""#;

pub struct Node {
    /// `node1`, `node2` and so on.
    pub name: String,
    /// Its IPv4 and IPv6 address, on [`Cluster::DEVICE`].
    pub addresses: [IpAddr; 2],
    pub netns: Netns,
    // Dropped in this order: the cgroup is empty only once the processes are gone.
    kube_proxy: Option<Process>,
    init: Process,
    _cgroup: Cgroup,
    files: Folder,
}

impl Node {
    /// `number` counts from 1, in the order of the calls.
    pub(super) fn start(cluster: &Cluster, number: u8, links: &[u8]) -> Self {
        let (netns, files, cgroup) = (Netns::new(), Folder::scratch(), Cgroup::new());
        let name = format!("node{number}");
        let pods = [
            format!("10.244.{number}.0/24"),
            format!("fd00:244:{number}::/64"),
        ];
        let addresses = link(cluster, &netns, (number, links), &pods);
        for (file, text) in [
            ("init.sh", include_str!("init.sh").to_owned()),
            ("containerd.toml", containerd_config(&files)),
            ("kubelet.yaml", to_yaml(&[kubelet_config()])),
            ("lab.conflist", cni_config(&pods).to_string()),
        ] {
            fs::write(files.join(file), text).expect("write the node's configuration");
        }

        let mut command = netns.command("sh");
        command.current_dir(&*files).args(["-c", ENTER]);
        command.arg(&cgroup.0).arg(&name);
        command.arg(format!("{},{}", addresses[0], addresses[1]));
        command.arg(cluster.kubeconfig());
        // It would make them report to the machine's systemd.
        command.env_remove("NOTIFY_SOCKET");
        let mut init = Process::spawn(command, &files.join(format!("{name}.log")));
        // Until the node has mounted its own /run, `ctr` would reach the machine's containerd.
        let marker = format!("/proc/{}/root/run/root_maxbytes", init.id());
        init.wait_until("the node has its mounts", || fs::metadata(&marker));
        Self {
            name,
            addresses,
            netns,
            kube_proxy: None,
            init,
            _cgroup: cgroup,
            files,
        }
    }

    /// A command that sees the node's network, mounts and processes.
    pub fn command(&self, program: &str) -> Command {
        let namespaces = format!("/proc/{}/ns", self.init.id());
        let mut command = self.netns.command("nsenter");
        command.arg(format!("--mount={namespaces}/mnt"));
        command.arg(format!("--pid={namespaces}/pid_for_children"));
        command.arg(program);
        command
    }

    /// Where this process finds one of the node's absolute paths.
    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.init.id()).into()
    }

    /// Makes ClusterIPs work on this node and in its pods.
    pub fn start_kube_proxy(&mut self, cluster: &Cluster) {
        let mut command = self.netns.command("kube-proxy");
        command.arg("--kubeconfig").arg(cluster.kubeconfig());
        command.args(["--proxy-mode=nftables", "--hostname-override", &self.name]);
        // These keep it from changing anything outside the namespace.
        command.args(["--conntrack-max-per-core=0", "--oom-score-adj=0"]);
        let proxy = Process::spawn(command, &self.files.join("kube-proxy.log"));
        let proxy = self.kube_proxy.insert(proxy);
        proxy.wait_until("kube-proxy has written its rules", || {
            let rules = self.netns.run("nft list ruleset");
            rules.contains("10.96.0.1 ").then_some(()).ok_or(rules)
        });
    }

    /// Loads an image archive.
    pub fn import(&self, archive: &Path) {
        eventually("containerd listens", || {
            fs::metadata(self.path("/run/containerd/containerd.sock"))
        });
        let mut ctr = self.command("ctr");
        ctr.env_remove("CONTAINERD_ADDRESS");
        ctr.args(["--namespace=k8s.io", "images", "import"]);
        ctr.arg(archive).run();
    }

    pub(super) fn wait_ready(&mut self, cluster: &Cluster) {
        let query = format!("get node {} -o json", self.name);
        self.init.wait_until("the node is ready", || {
            let node = cluster.try_kubectl(&query)?;
            let node: Value = serde_json::from_str(&node).expect("kubectl's JSON");
            match is_ready(&node) && node["spec"]["taints"].is_null() {
                true => Ok(()),
                false => Err(node["status"]["conditions"].to_string()),
            }
        });
    }

    pub(super) fn network_of(&self, address: IpAddr) -> Option<Netns> {
        let entries = fs::read_dir(self.path("/run/netns")).ok()?.flatten();
        let mut networks = entries.filter_map(|entry| Netns::open(&entry.path()).ok());
        networks.find(|it| it.ip("address show").contains(&format!(" {address}/")))
    }

    pub(super) fn show_pod_logs(&self) {
        let mut tail = self.command("sh");
        let logs = tail.args(["-c", "tail -v -n 40 /var/log/pods/*/*/*.log"]);
        eprintln!("{}", String::from_utf8_lossy(&logs.outcome().stdout));
    }
}

/// Routes between the node, its pods and the rest of the cluster. Returns the node's addresses.
fn link(
    cluster: &Cluster,
    netns: &Netns,
    (number, links): (u8, &[u8]),
    pods: &[String; 2],
) -> [IpAddr; 2] {
    netns.forward();
    cluster.connect(netns);
    let (earlier, own) = (
        &links[..usize::from(number) - 1],
        links[usize::from(number) - 1],
    );
    let host = 2 + earlier.iter().filter(|it| **it == own).count() as u8;
    let v4 = |host| IpAddr::from(Ipv4Addr::new(10, 77, own, host));
    let v6 = |host: u8| {
        IpAddr::from(Ipv6Addr::new(
            0xfd00,
            0x77,
            own.into(),
            0,
            0,
            0,
            0,
            host.into(),
        ))
    };
    let (router, mut device) = (&cluster.netns, format!("node{number}"));
    if links.iter().filter(|it| **it == own).count() > 1 {
        let port = std::mem::replace(&mut device, format!("link{own}"));
        router.ip(&format!("address flush dev {port} scope global"));
        if own == number {
            router.ip(&format!(
                "link add {device} up address 02:00:00:00:77:{own:02x} type bridge"
            ));
            router.add_address(&device, v4(1), 24);
        }
        router.ip(&format!("link set {port} master {device}"));
        netns.ip(&format!(
            "address flush dev {} scope global",
            Cluster::DEVICE
        ));
        netns.add_address(Cluster::DEVICE, v4(host), 24);
    }
    if own == number {
        router.add_address(&device, v6(1), 64);
    }
    netns.add_address(Cluster::DEVICE, v6(host), 64);
    router.ip(&format!("route add {} via {}", pods[0], v4(host)));
    router.ip(&format!("route add {} via {}", pods[1], v6(host)));
    netns.ip(&format!("route add 10.0.0.0/8 via {}", v4(1)));
    netns.ip(&format!("route add fd00::/16 via {}", v6(1)));
    [v4(host), v6(host)]
}

fn containerd_config(files: &Path) -> String {
    let plugin = Kubelets::which("host-local");
    let plugins = plugin.parent().expect("a program is in a folder");
    format!(
        r#"version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd-opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{}"
disable_apparmor = true
disable_cgroup = true
restrict_oom_score_adj = true
cni = {{bin_dir = {plugins:?}, conf_dir = {files:?}}}
"#,
        Kubelets::BUSYBOX
    )
}

fn kubelet_config() -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "evictionHard": {"memory.available": "0%"},
        "failSwapOn": false,
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": false,
        "makeIPTablesUtilChains": false,
        "nodeStatusUpdateFrequency": "2s",
        "oomScoreAdj": 0,
        // It then fails rather than writes a setting of the machine.
        "protectKernelDefaults": true,
        "resolvConf": "",
        "volumePluginDir": "/var/lib/kubelet/volumeplugins",
    })
}

fn cni_config([v4, v6]: &[String; 2]) -> Value {
    json!({
        "cniVersion": "1.0.0",
        "name": "lab",
        "plugins": [{"type": "ptp", "ipam": {
            "type": "host-local",
            "ranges": [[{"subnet": v4}], [{"subnet": v6}]],
            "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}],
        }}],
    })
}
