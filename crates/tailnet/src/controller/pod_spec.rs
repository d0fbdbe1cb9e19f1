//! What every pod has: smartnat and tailscaled.

use k8s_openapi::api::core::v1::{
    AppArmorProfile, Capabilities, ConfigMapProjection, Container, DownwardAPIProjection,
    DownwardAPIVolumeFile, EmptyDirVolumeSource, EnvVar, EnvVarSource, HostPathVolumeSource,
    LocalObjectReference, ObjectFieldSelector, PodSpec, Probe, ProjectedVolumeSource,
    ResourceRequirements, SeccompProfile, SecretVolumeSource, SecurityContext,
    ServiceAccountTokenProjection, TCPSocketAction, Volume, VolumeMount, VolumeProjection,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use smartnat_api::tailnet::{self, Proxy};

use super::options::Options;
use super::reason::Reason;
use super::tailscaled::{self, AUTHORITY, CONFIG_FOLDER};
use super::verdict::Verdict;
use crate::{READY_PORT, SOCKET, STATE_FOLDER};

const SOCKET_FOLDER: &str = "/var/run/tailscale";
pub const ACCOUNT_FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const TUN: &str = "/dev/net/tun";

/// What differs by kind.
pub struct Role<'a> {
    /// smartnat's command.
    pub command: &'static str,
    pub account: &'static str,
    /// They tell smartnat which object to serve.
    pub variables: Vec<EnvVar>,
    pub image: Option<&'a String>,
    pub resources: Option<&'a ResourceRequirements>,
    /// The Secret with tailscaled's configuration.
    pub secret: &'a str,
    /// tailscaled's `--state`.
    pub state: &'a str,
}

/// The containers are smartnat's and tailscaled's, in this order.
pub fn render(options: &Options, tailnet: &tailnet::Spec, role: Role) -> Result<PodSpec, Verdict> {
    let proxy = &tailnet.proxy;
    let images = [role.image, proxy.image.as_ref(), options.image.as_ref()];
    let image = images.into_iter().flatten().find(|it| !it.is_empty());
    let image = image.ok_or_else(|| {
        let message = "no image is known for the pod; set the Tailnet's spec.proxy.image, or give \
                       the controller --image";
        Verdict::no(Reason::Invalid, message)
    })?;
    let mut daemon = daemon(proxy, role.state);
    if tailscaled::authority(options, tailnet).is_some() {
        let file = format!("{CONFIG_FOLDER}/{AUTHORITY}");
        daemon.env = Some(vec![variable("SSL_CERT_FILE", &file)]);
    }
    let resources = role.resources.or(proxy.resources.as_ref());
    let containers = [smartnat(image, &role, proxy), daemon].map(|container| Container {
        resources: Some(resources.cloned().unwrap_or_default()),
        ..container
    });
    let pull_secrets = (proxy.image_pull_secrets.as_ref()).unwrap_or(&options.image_pull_secrets);
    let pull_secrets = (pull_secrets.iter().filter(|it| !it.is_empty()))
        .map(|name| LocalObjectReference { name: name.clone() });
    Ok(PodSpec {
        service_account_name: Some(role.account.into()),
        automount_service_account_token: Some(false),
        enable_service_links: Some(false),
        node_selector: Some([("kubernetes.io/os".into(), "linux".into())].into()),
        image_pull_secrets: Some(pull_secrets.collect()),
        containers: containers.into(),
        volumes: Some(volumes(role.secret)),
        ..PodSpec::default()
    })
}

/// A container without privilege, with the resources of the pod's others.
pub fn sidecar(pod: &PodSpec, name: &str, user: i64) -> Container {
    Container {
        name: name.into(),
        resources: pod.containers[0].resources.clone(),
        security_context: Some(SecurityContext {
            run_as_non_root: Some(true),
            run_as_user: Some(user),
            run_as_group: Some(user),
            allow_privilege_escalation: Some(false),
            read_only_root_filesystem: Some(true),
            ..root_with([])
        }),
        ..Container::default()
    }
}

pub fn variable(name: &str, value: &str) -> EnvVar {
    EnvVar {
        name: name.into(),
        value: Some(value.into()),
        value_from: None,
    }
}

pub fn from_field(name: &str, path: &str) -> EnvVar {
    EnvVar {
        name: name.into(),
        value: None,
        value_from: Some(EnvVarSource {
            field_ref: Some(field(path)),
            ..EnvVarSource::default()
        }),
    }
}

pub fn empty_volume(name: &str) -> Volume {
    Volume {
        empty_dir: Some(EmptyDirVolumeSource::default()),
        ..volume(name)
    }
}

pub fn secret_volume(name: &str, secret: &str) -> Volume {
    Volume {
        secret: Some(SecretVolumeSource {
            secret_name: Some(secret.into()),
            ..SecretVolumeSource::default()
        }),
        ..volume(name)
    }
}

pub fn volume(name: &str) -> Volume {
    Volume {
        name: name.into(),
        ..Volume::default()
    }
}

fn smartnat(image: &str, role: &Role, proxy: &Proxy) -> Container {
    let probe_interval = format!("{}s", proxy.probe_interval.as_secs());
    let own = [
        from_field("SMARTNAT_POD_NAME", "metadata.name"),
        from_field("SMARTNAT_POD_IPS", "status.podIPs"),
    ];
    let settings = [
        variable("SMARTNAT_PIN_DIR", "/run/smartnat/bpf"),
        variable("SMARTNAT_MAX_FLOWS", "65536"),
        variable("SMARTNAT_TUNNEL_MTU", &proxy.mtu.to_string()),
        variable("SMARTNAT_PROBE_INTERVAL", &probe_interval),
    ];
    Container {
        name: "smartnat".into(),
        image: Some(image.into()),
        args: strings([role.command]),
        env: Some([&own[..], &role.variables, &settings].concat()),
        readiness_probe: Some(Probe {
            tcp_socket: Some(TCPSocketAction {
                port: IntOrString::Int(READY_PORT.into()),
                host: None,
            }),
            period_seconds: Some(2),
            timeout_seconds: Some(5),
            ..Probe::default()
        }),
        security_context: Some(SecurityContext {
            read_only_root_filesystem: Some(true),
            app_armor_profile: Some(AppArmorProfile {
                type_: "Unconfined".into(),
                localhost_profile: None,
            }),
            ..root_with(["BPF", "NET_ADMIN", "PERFMON", "SYS_ADMIN"])
        }),
        volume_mounts: Some(vec![
            mount("socket", SOCKET_FOLDER),
            mount("run", STATE_FOLDER),
            read_only_mount("account", ACCOUNT_FOLDER),
        ]),
        ..Container::default()
    }
}

fn daemon(proxy: &Proxy, state: &str) -> Container {
    Container {
        name: "tailscaled".into(),
        image: Some(proxy.tailscale_image.clone()),
        command: strings(["tailscaled"]),
        args: strings([
            "--tun=tailscale0",
            &format!("--socket={SOCKET}"),
            &format!("--state={state}"),
            "--port=0",
            "--no-logs-no-support",
            &format!("--config={CONFIG_FOLDER}/config.json"),
        ]),
        security_context: Some(SecurityContext {
            allow_privilege_escalation: Some(false),
            ..root_with(["NET_ADMIN", "NET_RAW"])
        }),
        volume_mounts: Some(vec![
            mount("socket", SOCKET_FOLDER),
            read_only_mount("config", CONFIG_FOLDER),
            mount("tun", TUN),
        ]),
        ..Container::default()
    }
}

fn volumes(secret: &str) -> Vec<Volume> {
    let account = Volume {
        projected: Some(service_account()),
        ..volume("account")
    };
    let tun = Volume {
        host_path: Some(HostPathVolumeSource {
            path: TUN.into(),
            type_: Some("CharDevice".into()),
        }),
        ..volume("tun")
    };
    vec![
        empty_volume("socket"),
        empty_volume("run"),
        secret_volume("config", secret),
        account,
        tun,
    ]
}

/// What `automountServiceAccountToken` would mount, which would give it to tailscaled too.
fn service_account() -> ProjectedVolumeSource {
    let token = VolumeProjection {
        service_account_token: Some(ServiceAccountTokenProjection {
            path: "token".into(),
            ..ServiceAccountTokenProjection::default()
        }),
        ..VolumeProjection::default()
    };
    let authority = VolumeProjection {
        config_map: Some(ConfigMapProjection {
            name: "kube-root-ca.crt".into(),
            ..ConfigMapProjection::default()
        }),
        ..VolumeProjection::default()
    };
    let namespace = VolumeProjection {
        downward_api: Some(DownwardAPIProjection {
            items: Some(vec![DownwardAPIVolumeFile {
                path: "namespace".into(),
                field_ref: Some(field("metadata.namespace")),
                ..DownwardAPIVolumeFile::default()
            }]),
        }),
        ..VolumeProjection::default()
    };
    ProjectedVolumeSource {
        sources: Some(vec![token, authority, namespace]),
        default_mode: None,
    }
}

fn root_with<const N: usize>(capabilities: [&str; N]) -> SecurityContext {
    SecurityContext {
        run_as_user: Some(0),
        capabilities: Some(Capabilities {
            drop: strings(["ALL"]),
            add: strings(capabilities),
        }),
        seccomp_profile: Some(SeccompProfile {
            type_: "RuntimeDefault".into(),
            localhost_profile: None,
        }),
        ..SecurityContext::default()
    }
}

pub fn mount(name: &str, path: &str) -> VolumeMount {
    VolumeMount {
        name: name.into(),
        mount_path: path.into(),
        ..VolumeMount::default()
    }
}

pub fn read_only_mount(name: &str, path: &str) -> VolumeMount {
    VolumeMount {
        read_only: Some(true),
        ..mount(name, path)
    }
}

fn field(path: &str) -> ObjectFieldSelector {
    ObjectFieldSelector {
        field_path: path.into(),
        api_version: None,
    }
}

pub fn strings<const N: usize>(items: [&str; N]) -> Option<Vec<String>> {
    Some(items.map(Into::into).into())
}
