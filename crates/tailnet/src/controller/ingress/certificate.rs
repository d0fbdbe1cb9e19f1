//! The cert-manager Certificate of an ingress, in the tenant's namespace.

use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use smartnat_api::tailnet::Issuer;
use smartnat_k8s::client::{Failure, request};

use crate::controller::reason::Reason;
use crate::controller::verdict::Verdict;
use crate::resource::Ingress;
use crate::text::excerpt;

const GROUP: &str = "cert-manager.io";

pub fn secret_name(ingress: &Ingress) -> String {
    format!("{}-tls", name(ingress))
}

/// Returns what to say while its Secret is missing.
pub async fn ensure(
    client: &Client,
    ingress: &Ingress,
    issuer: &Issuer,
    names: &[String],
) -> Result<Verdict, Verdict> {
    let (api, name, params) = (api(client, ingress), name(ingress), PostParams::default());
    let spec = [
        ("secretName", json!(secret_name(ingress))),
        ("dnsNames", json!(names)),
        (
            "issuerRef",
            json!({"group": GROUP, "kind": issuer.kind, "name": issuer.name}),
        ),
    ];
    let stored = request(api.get_opt(&name)).await.map_err(refused)?;
    let mut object = match &stored {
        Some(it) if is_own(it, ingress) => it.clone(),
        Some(_) => {
            let message = format!("Certificate {name} exists and is not this object's; remove it");
            return Err(Verdict::no(Reason::NameConflict, message));
        }
        None => DynamicObject::new(&name, &resource()).data(json!({})),
    };
    if spec
        .iter()
        .any(|(key, value)| object.data["spec"][key] != *value)
    {
        for (key, value) in spec {
            object.data["spec"][key] = value;
        }
        object.metadata.owner_references = Some(vec![ingress.reference()]);
        let written = match stored {
            Some(_) => request(api.replace(&name, &params, &object)).await,
            None => request(api.create(&params, &object)).await,
        };
        written.map_err(refused)?;
    }
    let conditions = object.data["status"]["conditions"].as_array();
    let ready = (conditions.into_iter().flatten()).find(|it| it["type"] == "Ready");
    let why = ready.and_then(|it| it["message"].as_str());
    let message = format!(
        "Certificate {name}: {}",
        excerpt(why.unwrap_or("cert-manager has not issued it yet"))
    );
    Ok(Verdict::no(Reason::CertificateNotIssued, message))
}

/// Its Secret stays, as cert-manager leaves it.
pub async fn remove(client: &Client, ingress: &Ingress) -> Result<(), Verdict> {
    let (api, name) = (api(client, ingress), name(ingress));
    let stored = request(api.get_opt(&name)).await.map_err(refused)?;
    if stored.is_some_and(|it| is_own(&it, ingress)) {
        (request(api.delete(&name, &DeleteParams::default())).await).map_err(refused)?;
    }
    Ok(())
}

fn name(ingress: &Ingress) -> String {
    format!("{}-tailnet", ingress.key.name)
}

fn is_own(certificate: &DynamicObject, ingress: &Ingress) -> bool {
    (certificate.owner_references().iter()).any(|it| it.uid == ingress.uid)
}

fn resource() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1", "Certificate"))
}

fn api(client: &Client, ingress: &Ingress) -> Api<DynamicObject> {
    Api::namespaced_with(client.clone(), &ingress.key.namespace, &resource())
}

fn refused(failure: Failure) -> Verdict {
    let message = match failure.code {
        404 => "cert-manager is not installed; install it, or give spec.tls.secretName".into(),
        _ => format!("cannot write its Certificate: {failure}"),
    };
    Verdict::no(Reason::CertificateNotIssued, message)
}
