//! A real API server and etcd, with no controllers and no kubelet.

mod etcd;
mod outside;
mod pool;

use std::env;
use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};

use serde_json::{Value, json};

pub use self::outside::outside;
pub use self::pool::{ClusterPool, PooledCluster};
use crate::{Folder, Netns, Process, Run, binary, eventually, smartnat_at, to_yaml};

const API: &str = "10.77.0.1";
const ADMIN_TOKEN: &str = "lab-admin";
/// Go programs that collect garbage less often use more memory and less CPU.
const GOGC: (&str, &str) = ("GOGC", "400");

/// Needs `etcd`, `kube-apiserver`, `kubectl` and `openssl` on `PATH`.
pub struct Cluster {
    api_server: Process,
    _etcd: Process,
    pub netns: Netns,
    links: AtomicU8,
    files: Folder,
}

impl Cluster {
    /// The device that [`Cluster::connect`] adds to a node.
    pub const DEVICE: &str = "mgmt0";

    /// Returns when the API server is ready. It has no CRDs yet.
    pub fn start() -> Self {
        assert!(
            env::var_os("SMARTNAT_TEST_NO_KUBERNETES").is_none(),
            "this suite has no Kubernetes; mark the test with \
             #[ignore = \"needs root and Kubernetes; run cargo xtask test\"]"
        );
        let (netns, files) = (Netns::new(), Folder::scratch());
        netns.ip(&format!("address add {API}/32 dev lo"));
        let tokens = format!("{ADMIN_TOKEN},admin,admin,system:masters\n");
        fs::write(files.join("tokens.csv"), tokens).expect("write the tokens");
        Command::new("openssl")
            .args([
                "ecparam",
                "-name",
                "prime256v1",
                "-genkey",
                "-noout",
                "-out",
            ])
            .arg(files.join("accounts.key"))
            .run();

        let mut cluster = Self {
            _etcd: etcd::start(&netns, &files),
            api_server: spawn_api_server(&netns, &files),
            netns,
            links: AtomicU8::new(0),
            files,
        };
        cluster.write_kubeconfig("admin", "default", ADMIN_TOKEN);
        cluster.wait_ready();
        cluster
    }

    /// Applies what `smartnat crds` prints, and waits until it is served.
    pub fn install_crds(&self) {
        self.install_crds_of(&binary());
    }

    /// Like [`Cluster::install_crds`], with another build of smartnat.
    pub fn install_crds_of(&self, binary: &Path) {
        self.apply(&smartnat_at(binary).arg("crds").run());
        // `kubectl wait` fails outright on an object that has no conditions yet.
        eventually("the CRDs are established", || {
            self.try_kubectl("wait --for=condition=Established crd --all")
        });
    }

    /// Gives `node` a link to the API server, unless it has one.
    pub fn connect(&self, node: &Netns) {
        let device = Self::DEVICE;
        if node.ip("link show").contains(&format!(" {device}@")) {
            return;
        }
        let link = self.links.fetch_add(1, Ordering::Relaxed) + 1;
        let [here, there] = [1, 2].map(|host| Ipv4Addr::new(10, 77, link, host));
        let name = format!("node{link}");
        self.netns.veth(&name, node, device);
        self.netns.add_address(&name, here.into(), 24);
        node.add_address(device, there.into(), 24);
        node.ip(&format!("route add {API} via {here}"));
    }

    /// Removes the links that [`Cluster::connect`] made.
    fn disconnect_all(&mut self) {
        for link in 1..=std::mem::take(self.links.get_mut()) {
            // This fails if the link has already gone with its node.
            let mut ip = self.netns.command("ip");
            ip.args(["link", "delete", &format!("node{link}")])
                .outcome();
        }
    }

    /// The administrator's.
    pub fn kubeconfig(&self) -> PathBuf {
        self.files.join("admin.kubeconfig")
    }

    /// The API server makes its own certificate, and appends the issuer to it.
    pub(crate) fn certificate(&self) -> PathBuf {
        self.files.join("apiserver.crt")
    }

    /// A kubeconfig with only the rights of an existing ServiceAccount.
    pub fn kubeconfig_of(&self, namespace: &str, account: &str) -> PathBuf {
        let token = self.kubectl(&format!("create token {account} --namespace {namespace}"));
        self.write_kubeconfig(&format!("{namespace}.{account}"), namespace, token.trim())
    }

    /// `kubectl` as the administrator, with no arguments yet.
    pub fn command(&self) -> Command {
        let mut command = self.netns.command("kubectl");
        command.env("KUBECONFIG", self.kubeconfig()).envs([GOGC]);
        command.env("KUBECACHEDIR", self.files.join("kubectl"));
        command
    }

    /// `helm` as the administrator, with no arguments yet.
    pub fn helm(&self) -> Command {
        let mut helm = self.netns.command("helm");
        helm.env("KUBECONFIG", self.kubeconfig());
        helm.env("KUBECACHEDIR", self.files.join("kubectl"));
        for home in ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"] {
            helm.env(home, self.files.join("helm"));
        }
        helm
    }

    /// Runs `kubectl` with arguments that are split at spaces, and returns what it printed.
    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        self.command().args(arguments.split_whitespace()).run()
    }

    /// Like [`Cluster::kubectl`], but a failure returns what it complained of.
    pub fn try_kubectl(&self, arguments: &str) -> Result<String, String> {
        verdict(self.command().args(arguments.split_whitespace()))
    }

    /// `kubectl get WHAT -o json`.
    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {what} -o json"))).expect("kubectl's JSON")
    }

    #[track_caller]
    pub fn apply(&self, yaml: &str) {
        if let Err(refusal) = self.try_apply(yaml) {
            panic!("kubectl apply failed: {refusal}");
        }
    }

    /// A server-side apply, since a client-side one confuses TCP and UDP ports of one number.
    pub fn try_apply(&self, yaml: &str) -> Result<String, String> {
        verdict(
            self.command()
                .args(["apply", "--server-side", "-f", "-"])
                .input(yaml),
        )
    }

    /// Kills the API server. etcd keeps the objects.
    pub fn stop_api_server(&mut self) {
        self.api_server.kill();
    }

    pub fn start_api_server(&mut self) {
        self.stop_api_server();
        self.api_server = spawn_api_server(&self.netns, &self.files);
        self.wait_ready();
    }

    fn wait_ready(&mut self) {
        let netns = &self.netns;
        // A connection attempt costs far less CPU than a run of kubectl.
        self.api_server.wait_until("the API server listens", || {
            netns.enter(|| TcpStream::connect((API, 6443)))
        });
        for path in ["/readyz", "/api/v1/namespaces/default"] {
            let mut get = self.command();
            get.args(["get", "--raw", path]);
            self.api_server
                .wait_until("the API server is ready", || verdict(&mut get));
        }
    }

    fn write_kubeconfig(&self, name: &str, namespace: &str, token: &str) -> PathBuf {
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "contexts": [{
                "name": "lab",
                "context": {"cluster": "lab", "user": "lab", "namespace": namespace},
            }],
            "clusters": [{"name": "lab", "cluster": {
                "server": format!("https://{API}:6443"),
                "certificate-authority": self.certificate(),
            }}],
            "users": [{"name": "lab", "user": {"token": token}}],
        });
        let path = self.files.join(format!("{name}.kubeconfig"));
        fs::write(&path, to_yaml(&[config])).expect("write the kubeconfig");
        path
    }
}

fn verdict(command: &mut Command) -> Result<String, String> {
    let output = command.outcome();
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        false => Err(String::from_utf8_lossy(&output.stderr).into_owned()),
    }
}

fn spawn_api_server(netns: &Netns, files: &Folder) -> Process {
    let mut command = netns.command("kube-apiserver");
    command.envs([GOGC]).current_dir(&**files).args([
        &format!("--etcd-servers=http://{}", etcd::ADDRESS),
        &format!("--bind-address={API}"),
        &format!("--advertise-address={API}"),
        "--cert-dir=.",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--allow-privileged",
        "--kubelet-preferred-address-types=InternalIP",
        "--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
    ]);
    Process::spawn(command, &files.join("kube-apiserver.log"))
}
