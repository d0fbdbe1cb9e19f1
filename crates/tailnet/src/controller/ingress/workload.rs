//! The Deployment of an ingress, and the configuration of its pod.

use std::time::Duration;

use k8s_openapi::api::core::v1::Container;
use serde_json::{Value, json};
use smartnat_api::tailnet;
use smartnat_core::edge::ANY_HOST;
use smartnat_core::tailnet::ingress::{Backend, BackendTls, Config, Expose, Http};

use super::claims::Grant;
use super::names::Named;
use super::{record, tls};
use crate::controller::options::Options;
use crate::controller::pod_spec::{self, Role, read_only_mount, variable};
use crate::controller::tailscaled::Files;
use crate::controller::verdict::Verdict;
use crate::controller::{deployment, pod};
use crate::resource::Ingress;
use crate::{EDGE_METRICS_PORT, EDGE_USER, STATE_FOLDER, TLS_FOLDER};

const DEFAULT_HEAD_TIMEOUT: Duration = Duration::from_secs(30);

/// Without a grant, it exposes nothing.
pub fn config(ingress: &Ingress, grant: Option<&Grant>) -> Config {
    let served = grant.iter().flat_map(|it| it.names.served());
    Config {
        uid: ingress.uid.clone(),
        namespace: ingress.key.namespace.to_string(),
        exposes: served.map(|it| expose(ingress, it)).collect(),
    }
}

pub fn expose(ingress: &Ingress, named: &Named) -> Expose {
    let (expose, backend) = (named.expose, &named.expose.backend);
    let timeouts = expose.timeouts.clone().unwrap_or_default();
    let milliseconds = |it: Duration| u32::try_from(it.as_millis()).ok().filter(|it| *it > 0);
    let http = expose.is_http.then(|| Http {
        hosts: match named.name {
            Some(_) => named.hosts().collect(),
            None => vec![ANY_HOST.into()],
        },
        head_timeout_ms: milliseconds(timeouts.backend_request.unwrap_or(DEFAULT_HEAD_TIMEOUT)),
        deadline_ms: timeouts.request.and_then(milliseconds),
        tls: backend.tls.as_ref().map(|it| BackendTls {
            server_name: it.server_name.clone(),
            secret: tls::authority_name(&it.authority),
        }),
    });
    Expose {
        name: expose.name.clone(),
        protocol: expose.protocol,
        port: expose.port,
        backend: Backend {
            namespace: (backend.namespace.clone())
                .unwrap_or_else(|| ingress.key.namespace.to_string()),
            service: backend.service.clone(),
            port: backend.port,
        },
        http,
    }
}

/// The edge runs also without an HTTP expose, so that adding one cuts no connection.
pub fn deployment(
    options: &Options,
    tailnet: &tailnet::Spec,
    (ingress, grant): (&Ingress, &Grant),
    files: &Files,
) -> Result<Value, Verdict> {
    let name = record::name(ingress);
    let role = Role {
        command: "tailnet-ingress",
        account: "smartnat-ingress",
        variables: vec![
            variable("SMARTNAT_OBJECT_NAMESPACE", &ingress.key.namespace),
            variable("SMARTNAT_OBJECT_NAME", &ingress.key.name),
            variable("SMARTNAT_CONFIG_MAP", &name),
        ],
        image: None,
        resources: grant.resources.as_ref(),
        secret: &name,
        state: "mem:",
    };
    let mut pod = pod_spec::render(options, tailnet, role)?;
    let link = format!("{STATE_FOLDER}/edge");
    let edge = Container {
        image: pod.containers[0].image.clone(),
        args: pod_spec::strings(["edge"]),
        env: Some(vec![
            pod_spec::from_field("POD_IP", "status.podIP"),
            variable(
                "SMARTNAT_EDGE_LISTEN",
                &format!("[$(POD_IP)]:{EDGE_METRICS_PORT}"),
            ),
            variable("SMARTNAT_STATE_DIR", STATE_FOLDER),
            variable(
                "SMARTNAT_CONFIG",
                &format!("{TLS_FOLDER}/{}", tls::EDGE_FILE),
            ),
            variable("SMARTNAT_EDGE_WORKERS", "2"),
            // The tunnel ends with the pod, so nothing could drain.
            variable("SMARTNAT_EDGE_DRAIN_TIMEOUT", "1s"),
        ]),
        volume_mounts: Some(vec![
            read_only_mount("edge", &link),
            read_only_mount("tls", TLS_FOLDER),
        ]),
        ..pod_spec::sidecar(&pod, "edge", EDGE_USER.into())
    };
    (pod.containers[0].volume_mounts.get_or_insert_default()).extend([
        pod_spec::mount("edge", &link),
        read_only_mount("tls", TLS_FOLDER),
    ]);
    pod.containers.push(edge);
    pod.volumes.get_or_insert_default().extend([
        pod_spec::empty_volume("edge"),
        pod_spec::secret_volume("tls", &tls::copy_name(ingress)),
    ]);
    pod.termination_grace_period_seconds = Some(5);
    let labels = [(pod::LABEL.into(), name.clone())].into();
    let identity = files.hash(&grant.tag);
    let mut object = json!(deployment::new(&name, ("ingress", labels), identity, pod));
    deployment::customise(&tailnet.proxy.kube_spec, &mut object, None)?;
    Ok(object)
}
