//! The tailnet kinds. Only `real` runs Headscale and tailscaled; the others use the lab's doubles.

mod doubles;
mod gateway_pod;
mod gateways;
mod idle;
mod ingress_pod;
mod keys;
mod old_roles;
mod optional_kind;
mod pods;
mod policy;
mod real;
mod refusals;
mod sites;
mod swagger;
mod tenants;

use std::net::SocketAddr;

use serde_json::{Value, json};
use smartnat_tests::edge::Identity;
use smartnat_tests::{
    Agent, Client, Cluster, Headscale, Kubelets, Netns, Run, eventually, outside, to_yaml,
};

const TAILNET: &str = include_str!("../../../../../examples/tailnet/tailnet.yaml");
const EGRESS: &str = include_str!("../../../../../examples/tailnet/egress.yaml");
const INGRESS: &str = include_str!("../../../../../examples/tailnet/ingress.yaml");
const SITE: &str = include_str!("../../../../../examples/tailnet/site.yaml");
const GATEWAY: &str = include_str!("../../../../../examples/tailnet/gateway.yaml");
const COREDNS_IMAGE: &str = "localhost/coredns:lab";
const SMARTNAT_IMAGE: &str = "localhost/smartnat:lab";
const TAILSCALE_IMAGE: &str = "localhost/tailscale:lab";

const OFFICE: &str = "tailnet office";
const BILLING: &str = "tneg billing";
const ORDERS: &str = "tning orders -n shop";
const MAIN: &str = "tngw main";

fn start_controller(cluster: &Cluster) -> Agent {
    controller(cluster).start()
}

fn controller(cluster: &Cluster) -> Agent {
    let controller = super::join(Agent::new(&Netns::new()), cluster, "leader", "controller");
    let controller = controller.flag("--tailnet-interval", "1s");
    let controller = controller.flag("--lease-duration", "60s");
    (controller.env("SMARTNAT_IMAGE", SMARTNAT_IMAGE)).env("SMARTNAT_LOG", "smartnat=trace")
}

/// The example's Tailnet under this name, with a Secret of the same name.
fn add_tailnet(cluster: &Cluster, name: &str, url: &str, key: &str) {
    set_key(cluster, name, key);
    let yaml = TAILNET.replace("{name: headscale}", "{name: office}");
    cluster.apply(
        &yaml
            .replace("office", name)
            .replace("https://headscale.example.com", url),
    );
}

fn add_office(cluster: &Cluster, headscale: &Headscale) {
    let key = headscale.state().create_api_key();
    add_tailnet(cluster, "office", &headscale.url, &key);
}

/// The same, with a policy that is applied and pods that run the lab's tailscaled.
fn add_applied_office(cluster: &Cluster, headscale: &Headscale) {
    add_office(cluster, headscale);
    apply_office(cluster, Vec::new());
}

/// Has the policy applied. The pods get these variables, and report every 2 s.
fn apply_office(cluster: &Cluster, mut env: Vec<Value>) {
    env.push(json!({"name": "SMARTNAT_STATUS_INTERVAL", "value": "2s"}));
    let proxy =
        json!({"tailscaleImage": TAILSCALE_IMAGE, "kubeSpec": {"deployment": {"env": env}}});
    set(
        cluster,
        OFFICE,
        json!({"policy": {"mode": "Apply"}, "proxy": proxy}),
    );
}

fn object(kind: &str, namespace: Option<&str>, name: &str, spec: Value) -> String {
    to_yaml(&[json!({
        "apiVersion": "smartnat.aureacentral.com/v1alpha1",
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace},
        "spec": spec,
    })])
}

/// Merges these fields into the spec.
#[track_caller]
fn set(cluster: &Cluster, what: &str, spec: Value) {
    patch(cluster, what, json!({"spec": spec}));
}

/// Runs smartnat in the pod of an object. Returns whether it succeeded, and what it printed.
fn in_pod(cluster: &Cluster, what: &str, arguments: &str) -> (bool, String) {
    let pod = pod_name(cluster, what);
    let line = format!("-n smartnat exec {pod} -c smartnat -- smartnat {arguments}");
    let output = cluster.command().args(line.split(' ')).outcome();
    let text = [output.stdout, output.stderr].concat();
    (
        output.status.success(),
        String::from_utf8_lossy(&text).into(),
    )
}

fn pod_name(cluster: &Cluster, what: &str) -> String {
    let object = get(cluster, what);
    object["status"]["pod"]["name"].as_str().unwrap().to_owned()
}

/// What Prometheus would get from a port of an object's pod.
fn scrape(cluster: &Cluster, what: &str, port: u16) -> String {
    let pod = pod_name(cluster, what);
    cluster.kubectl(&format!(
        "get --raw /api/v1/namespaces/smartnat/pods/{pod}:{port}/proxy/metrics"
    ))
}

/// A Service in front of a [`Consumer`]. Each port comes with its protocol and the pod's port.
fn add_service(cluster: &Cluster, namespace: &str, name: &str, ports: &[(u16, &str, u16)]) {
    let ports = ports.iter().map(|(port, protocol, target)| {
        json!({"name": format!("p{port}"), "port": port, "protocol": protocol, "targetPort": target})
    });
    cluster.apply(&to_yaml(&[json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "selector": {"run": "app"},
            "ipFamilyPolicy": "PreferDualStack",
            "ports": ports.collect::<Value>(),
        },
    })]));
}

fn add_certificate(cluster: &Cluster, name: &str, identity: &Identity) {
    let mut secret = identity.secret(name);
    secret["metadata"]["namespace"] = "shop".into();
    cluster.apply(&to_yaml(&[secret]));
}

fn set_key(cluster: &Cluster, name: &str, key: &str) {
    cluster.apply(&to_yaml(&[json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "namespace": "smartnat"},
        "stringData": {"apiKey": format!("{key}\n")},
    })]));
}

/// One whose consumers are in the namespace of its own name.
fn egress(name: &str, tailnet: &str, targets: Value) -> Value {
    json!({
        "apiVersion": "smartnat.aureacentral.com/v1alpha1",
        "kind": "TailnetEgress",
        "metadata": {"name": name, "namespace": "smartnat"},
        "spec": {"tailnetRef": {"name": tailnet}, "consumerNamespaces": [name], "targets": targets},
    })
}

/// `what` is a kind and a name in the controller's namespace.
#[track_caller]
fn get(cluster: &Cluster, what: &str) -> Value {
    cluster.get(&format!("-n smartnat {what}"))
}

#[track_caller]
fn patch(cluster: &Cluster, what: &str, patch: Value) {
    let mut kubectl = cluster.command();
    kubectl
        .args(["-n", "smartnat", "patch", "--type=merge"])
        .args(what.split(' '));
    kubectl.arg("-p").arg(patch.to_string()).run();
}

#[track_caller]
fn set_base(cluster: &Cluster, policy: &str) {
    patch(
        cluster,
        "configmap office-policy",
        json!({"data": {"policy": policy}}),
    );
}

#[track_caller]
fn wait_until(cluster: &Cluster, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    eventually(&format!("{what} is as expected"), || {
        let text = cluster.try_kubectl(&format!("-n smartnat get {what} -o json"))?;
        let object: Value = serde_json::from_str(&text).unwrap();
        let shown = format!("{} {}", object["status"], object["data"]["hosts"]);
        holds(&object).then_some(object).ok_or(shown)
    })
}

#[track_caller]
fn wait_until_gone(cluster: &Cluster, what: &str) {
    eventually(&format!("{what} is gone"), || {
        let found = cluster.kubectl(&format!("-n smartnat get {what} --ignore-not-found"));
        found.is_empty().then_some(()).ok_or(found)
    });
}

fn entry<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    let mut entries = list.as_array().into_iter().flatten();
    entries.find(|it| it[key] == value).unwrap_or(&Value::Null)
}

fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    entry(&object["status"]["conditions"], "type", kind)
}

/// Waits until a condition has this reason at the current generation, and returns its message.
#[track_caller]
fn wait_for(cluster: &Cluster, what: &str, kind: &str, reason: &str) -> String {
    let object = wait_until(cluster, what, |object| {
        let found = condition(object, kind);
        found["reason"] == reason && found["observedGeneration"] == object["metadata"]["generation"]
    });
    condition(&object, kind)["message"]
        .as_str()
        .unwrap()
        .to_owned()
}

/// Waits until the controller has been over the Tailnet from start to end.
fn wait_for_a_reconciliation(headscale: &Headscale) {
    let begun = || headscale.state().count("GET /api/v1/policy");
    let before = begun();
    eventually("two reconciliations have begun", || {
        (begun() >= before + 2).then_some(()).ok_or(before)
    });
}

/// One node with kube-proxy, smartnat's image, the CRDs and the accounts.
fn start_node() -> Kubelets {
    let mut lab = Kubelets::start(1);
    lab.nodes[0].start_kube_proxy(&lab.cluster);
    lab.cluster.install_crds();
    lab.cluster.apply(super::RBAC);
    lab.import(&Kubelets::smartnat(SMARTNAT_IMAGE));
    lab
}

/// A pod named `app`, in a namespace of its own.
struct Consumer {
    netns: Netns,
    addresses: [std::net::IpAddr; 2],
}

impl Consumer {
    fn start(lab: &Kubelets, namespace: &str) -> Self {
        let cluster = &lab.cluster;
        cluster.kubectl(&format!("create namespace {namespace}"));
        let run = format!("-n {namespace} run app --image {}", Kubelets::BUSYBOX);
        eventually("its account exists", || cluster.try_kubectl(&run));
        let name = format!("app -n {namespace}");
        let pod = lab.ready_pod(&name);
        let address = |i: usize| {
            pod["status"]["podIPs"][i]["ip"]
                .as_str()
                .unwrap()
                .parse()
                .unwrap()
        };
        Self {
            netns: lab.network_of(&name),
            addresses: [0, 1].map(address),
        }
    }

    fn toward(&self, server: SocketAddr) -> Client {
        Client::new(&self.netns, self.addresses[usize::from(server.is_ipv6())])
    }
}

/// A Service's addresses, with its port.
fn service(cluster: &Cluster, name: &str) -> Vec<SocketAddr> {
    let spec = get(cluster, &format!("service {name}"))["spec"].take();
    let port = spec["ports"][0]["port"]
        .as_u64()
        .unwrap()
        .try_into()
        .unwrap();
    let addresses = spec["clusterIPs"].as_array().unwrap().iter();
    addresses
        .map(|it| SocketAddr::new(it.as_str().unwrap().parse().unwrap(), port))
        .collect()
}
