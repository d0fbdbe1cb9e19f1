//! The Deployment, the NetworkPolicy and the Services of an egress.

use serde_json::{Value, json};

use super::Options;
use super::claims::Grant;
use super::verdict::Verdict;
use crate::resource::Egress;
use crate::{READY_PORT, SOCKET, sha256};
use smartnat_api::tailnet;
use smartnat_api::tailnet::egress::{Host, Target};
use smartnat_config::kube_spec;

pub const CONFIG_FOLDER: &str = "/etc/tailscaled";
/// Its value is the egress's name.
pub const LABEL: &str = "smartnat.aureacentral.com/tailnet-egress";
const ACCOUNT: &str = "smartnat-egress";

pub struct Workload {
    pub deployment: Value,
    pub network_policy: Value,
    /// One for each target, in order.
    pub services: Vec<Value>,
}

/// That of its Secret, Deployment and NetworkPolicy.
pub fn name(egress: &Egress) -> String {
    format!("smartnat-egress-{}", egress.key.name)
}

/// `config` is tailscaled's, which it reads only when it starts.
pub fn render(
    options: &Options,
    tailnet: &tailnet::Spec,
    (egress, grant): (&Egress, &Grant),
    config: &str,
) -> Result<Workload, Verdict> {
    let identity = sha256(&format!("{} {config}", grant.tag));
    let mut labels = selector(egress);
    labels["app.kubernetes.io/name"] = "smartnat".into();
    labels["app.kubernetes.io/component"] = "egress".into();
    let deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name(egress), "labels": labels},
        "spec": {
            "replicas": 1,
            "strategy": {"type": "Recreate"},
            "selector": {"matchLabels": selector(egress)},
            "template": {
                "metadata": {
                    "labels": labels,
                    "annotations": {"smartnat.aureacentral.com/identity": identity},
                },
                "spec": pod(options, &tailnet.proxy, egress, grant)?,
            },
        },
    });
    let mut workload = Workload {
        deployment,
        network_policy: network_policy(egress, grant),
        services: (grant.targets.iter())
            .map(|&(it, port)| service(egress, it, port))
            .collect(),
    };
    workload.adapt(&tailnet.proxy.kube_spec).map_err(|why| {
        Verdict::no(
            "Invalid",
            format!("the Tailnet's spec.proxy.kubeSpec.{why}"),
        )
    })?;
    Ok(workload)
}

impl Workload {
    fn objects(&mut self) -> impl Iterator<Item = &mut Value> {
        [&mut self.deployment, &mut self.network_policy]
            .into_iter()
            .chain(&mut self.services)
    }

    fn names(&mut self) -> Vec<Value> {
        self.objects()
            .map(|it| json!([it["kind"], it["metadata"]["name"]]))
            .collect()
    }

    /// A Tailnet's kubeSpec serves all of its egresses: `service` is for every Service, and an
    /// overlay that names an object is for the egress that has it.
    fn adapt(&mut self, kube_spec: &Value) -> Result<(), String> {
        let (names, mut rest) = (self.names(), kube_spec.clone());
        let settings = rest.as_object_mut().and_then(|it| it.remove("service"));
        for service in &mut self.services {
            kube_spec::apply(&json!({"service": settings}), [service])
                .map_err(|it| it.to_string())?;
        }
        if let Some(overlays) = rest.get_mut("overlays").and_then(Value::as_array_mut) {
            overlays.retain(|it| {
                !it["name"].is_string() || names.iter().any(|own| own[1] == it["name"])
            });
        }
        kube_spec::apply(&rest, self.objects()).map_err(|it| it.to_string())?;
        let spec = &self.deployment["spec"];
        if spec["replicas"].as_u64().is_none_or(|count| count > 1) {
            return Err("deployment.replicaCount: an egress is one node; write 0 or 1".into());
        }
        if spec["template"]["spec"]["hostNetwork"] == true {
            return Err(
                "overlays: the pod would take over its node's routing; remove hostNetwork".into(),
            );
        }
        match self.names() == names {
            true => Ok(()),
            false => Err("overlays: an object's kind and name are fixed; remove that patch".into()),
        }
    }
}

fn selector(egress: &Egress) -> Value {
    json!({LABEL: *egress.key.name})
}

fn pod(
    options: &Options,
    proxy: &tailnet::Proxy,
    egress: &Egress,
    grant: &Grant,
) -> Result<Value, Verdict> {
    let images = [&grant.spec.image, &proxy.image, &options.image];
    let image = images.into_iter().flatten().find(|it| !it.is_empty());
    let image = image.ok_or_else(|| {
        let message = "no image is known for the pod; set the Tailnet's spec.proxy.image, or give \
                       the controller --image";
        Verdict::no("Invalid", message)
    })?;
    let resources = grant.spec.resources.as_ref().or(proxy.resources.as_ref());
    let resources = resources.cloned().unwrap_or_default();
    let secrets = (proxy.image_pull_secrets.as_ref()).unwrap_or(&options.image_pull_secrets);
    let secrets = secrets.iter().filter(|it| !it.is_empty());
    let field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let value = |name, value: &str| json!({"name": name, "value": value});
    let socket = json!({"name": "socket", "mountPath": "/var/run/tailscale"});
    let smartnat = json!({
        "name": "smartnat",
        "image": image,
        "args": ["egress"],
        "env": [
            field("SMARTNAT_POD_NAME", "metadata.name"),
            field("SMARTNAT_POD_IPS", "status.podIPs"),
            value("SMARTNAT_EGRESS_NAME", &egress.key.name),
            value("SMARTNAT_PIN_DIR", "/run/smartnat/bpf"),
            value("SMARTNAT_MAX_FLOWS", "65536"),
            value("SMARTNAT_TUNNEL_MTU", &proxy.mtu.to_string()),
            value("SMARTNAT_PROBE_INTERVAL", &format!("{}s", proxy.probe_interval.as_secs())),
        ],
        "readinessProbe": {"tcpSocket": {"port": READY_PORT}, "periodSeconds": 2, "timeoutSeconds": 5},
        "resources": resources,
        "securityContext": {
            "runAsUser": 0,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"], "add": ["BPF", "NET_ADMIN", "PERFMON", "SYS_ADMIN"]},
            "seccompProfile": {"type": "RuntimeDefault"},
            "appArmorProfile": {"type": "Unconfined"},
        },
        "volumeMounts": [
            socket,
            {"name": "run", "mountPath": "/run/smartnat"},
            {"name": "account", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": true},
        ],
    });
    let tailscaled = json!({
        "name": "tailscaled",
        "image": proxy.tailscale_image,
        "command": ["tailscaled"],
        "args": [
            "--tun=tailscale0",
            format!("--socket={SOCKET}"),
            "--state=mem:",
            "--port=0",
            "--no-logs-no-support",
            format!("--config={CONFIG_FOLDER}/config.json"),
        ],
        "resources": resources,
        "securityContext": {
            "runAsUser": 0,
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN", "NET_RAW"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumeMounts": [
            socket,
            {"name": "config", "mountPath": CONFIG_FOLDER, "readOnly": true},
            {"name": "tun", "mountPath": "/dev/net/tun"},
        ],
    });
    // Mounted by hand, so that tailscaled does not get it.
    let account = json!([
        {"serviceAccountToken": {"path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt"}},
        {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
    ]);
    Ok(json!({
        "serviceAccountName": ACCOUNT,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "imagePullSecrets": secrets.map(|name| json!({"name": name})).collect::<Value>(),
        "containers": [smartnat, tailscaled],
        "volumes": [
            {"name": "socket", "emptyDir": {}},
            {"name": "run", "emptyDir": {}},
            {"name": "config", "secret": {"secretName": name(egress)}},
            {"name": "account", "projected": {"sources": account}},
            {"name": "tun", "hostPath": {"path": "/dev/net/tun", "type": "CharDevice"}},
        ],
    }))
}

fn protocol(target: &Target) -> String {
    target.protocol.to_string().to_uppercase()
}

fn network_policy(egress: &Egress, grant: &Grant) -> Value {
    let namespaces = json!({"matchExpressions": [{
        "key": "kubernetes.io/metadata.name",
        "operator": "In",
        "values": grant.spec.consumer_namespaces,
    }]});
    let ports =
        (grant.targets.iter()).map(|(it, port)| json!({"protocol": protocol(it), "port": port}));
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": name(egress), "labels": selector(egress)},
        "spec": {
            "podSelector": {"matchLabels": selector(egress)},
            "policyTypes": ["Ingress"],
            "ingress": [{"from": [{"namespaceSelector": namespaces}], "ports": ports.collect::<Value>()}],
        },
    })
}

/// Nothing translates between the families, so a Service has its target's.
fn service(egress: &Egress, target: &Target, listen_port: u16) -> Value {
    let mut spec = match target.host {
        Host::Address(address) => json!({
            "ipFamilyPolicy": "SingleStack",
            "ipFamilies": [if address.is_ipv4() { "IPv4" } else { "IPv6" }],
        }),
        Host::Name(_) => json!({"ipFamilyPolicy": "PreferDualStack"}),
    };
    spec["selector"] = selector(egress);
    spec["ports"] =
        json!([{"protocol": protocol(target), "port": target.port, "targetPort": listen_port}]);
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": target.name, "labels": selector(egress)},
        "spec": spec,
    })
}
