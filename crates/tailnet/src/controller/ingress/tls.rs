//! Copies an ingress's certificate and its backends' authorities to a Secret that its pod mounts.
//!
//! So the pod reads no Secret through the API, and its edge has no account.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use serde_json::{Value, json};
use smartnat_api::secret::{CA_CERTIFICATE, TLS_CERTIFICATE, TLS_KEY};
use smartnat_api::tailnet::ingress::Entry;
use smartnat_core::tailnet::ingress::{CERTIFICATE, SECRETS};
use smartnat_k8s::client::{Failure, request};

use super::certificate;
use super::claims::Grant;
use super::record::{self, Record};
use crate::controller::context::Scope;
use crate::controller::reason::Reason;
use crate::controller::store::{Kind, secret, secret_entry};
use crate::controller::verdict::Verdict;
use crate::resource::Ingress;
use crate::text::sha256;

/// The entry that the edge reads.
pub const EDGE_FILE: &str = "secrets.yaml";

/// The controller lists all copies at each interval. These are for the certificate with its key, and
/// for all CA bundles together.
const MAX_CERTIFICATE_BYTES: usize = 32 << 10;
const MAX_AUTHORITY_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Tls {
    /// In the tenant's namespace.
    pub secret_name: Option<String>,
    /// Why there is no certificate.
    pub fault: Option<Verdict>,
    /// Why a backend has no authorities.
    pub unverifiable: BTreeMap<Entry, Verdict>,
}

pub fn copy_name(ingress: &Ingress) -> String {
    format!("{}-tls", record::name(ingress))
}

/// Names the authorities in the pod.
pub fn authority_name(entry: &Entry) -> String {
    format!(
        "ca-{}",
        &sha256(&format!("{}/{}", entry.name, entry.key))[..16]
    )
}

/// What is missing is left out of the copy, which closes its exposes. If the API server cannot be
/// asked, the copy stays as it is.
pub async fn copy(
    scope: &Scope<'_>,
    (ingress, grant): (&Ingress, &Grant<'_>),
    record: &mut Record,
    tls: &mut Tls,
) -> Result<(), Verdict> {
    let (store, owner, name) = (&scope.context.store, ingress.as_owner(), copy_name(ingress));
    store.secret(&owner, &name).await?;
    let (mut documents, mut files) = (Vec::new(), Vec::new());
    if let Some((name, missing)) = source(scope, (ingress, grant), record, tls).await? {
        let found = get::<Secret>(scope, ingress, &name).await?;
        let pair = [TLS_CERTIFICATE, TLS_KEY].map(|key| secret_entry(found.as_ref()?, key));
        match pair {
            [Some(chain), Some(key)] if chain.len() + key.len() > MAX_CERTIFICATE_BYTES => {
                let most = MAX_CERTIFICATE_BYTES >> 10;
                let message =
                    format!("Secret {name} holds over {most} KiB; keep only the chain and its key");
                tls.fault = Some(Verdict::no(Reason::InvalidCertificate, message));
            }
            [Some(chain), Some(key)] => {
                documents.push(document(
                    CERTIFICATE,
                    &[(TLS_CERTIFICATE, chain), (TLS_KEY, key)],
                ));
            }
            _ => drop(tls.fault.get_or_insert(missing)),
        }
        tls.secret_name = Some(name);
    }
    let mut room = MAX_AUTHORITY_BYTES;
    let backends = grant.names.served().flat_map(|it| &it.expose.backend.tls);
    for entry in backends.map(|it| &it.authority).collect::<BTreeSet<_>>() {
        let found = get::<ConfigMap>(scope, ingress, &entry.name).await?;
        let Some(pem) = found.and_then(|it| it.data?.remove(&entry.key)) else {
            let Entry { key, name } = entry;
            let message =
                format!("there is no entry {key} in a ConfigMap {name}; put the CA there");
            (tls.unverifiable).insert(
                entry.clone(),
                Verdict::no(Reason::AuthorityNotFound, message),
            );
            continue;
        };
        let Some(rest) = room.checked_sub(pem.len()) else {
            let most = MAX_AUTHORITY_BYTES >> 10;
            let message = format!(
                "the CA bundles exceed {most} KiB; give only the backends' own authorities"
            );
            (tls.unverifiable).insert(entry.clone(), Verdict::no(Reason::LimitExceeded, message));
            continue;
        };
        room = rest;
        let name = authority_name(entry);
        documents.push(document(&name, &[(CA_CERTIFICATE, pem.clone())]));
        files.push((format!("{name}.pem"), pem));
    }
    let list = json!({"apiVersion": "v1", "kind": "List", "items": documents}).to_string();
    let hash = sha256(&list);
    let files = files.iter().map(|(name, pem)| (name.as_str(), pem.clone()));
    let entries: Vec<_> = files.chain([(EDGE_FILE, list)]).collect();
    store.ensure(&owner, &secret(&name, &entries)).await?;
    (scope.context.refresh_files(&record::name(ingress), &hash)).await;
    Ok(())
}

/// The Secret that should have the certificate, and what to say if it has none.
async fn source(
    scope: &Scope<'_>,
    (ingress, grant): (&Ingress, &Grant<'_>),
    record: &mut Record,
    tls: &mut Tls,
) -> Result<Option<(String, Verdict)>, Verdict> {
    let (client, own, names) = (
        &scope.context.store.client,
        &grant.spec.tls,
        grant.names.all(),
    );
    let has_http = grant.names.served().any(|it| it.expose.is_http);
    let issuer = own
        .issuer
        .as_ref()
        .or(scope.tailnet.default_issuer.as_ref());
    let issuer = issuer.filter(|_| has_http && own.secret_name.is_none());
    if let Some(issuer) = issuer.filter(|_| !names.is_empty()) {
        record.has_certificate = true;
        let missing = certificate::ensure(client, ingress, issuer, &names).await;
        tls.fault = missing.clone().err();
        let missing = missing.unwrap_or_else(|no| no);
        return Ok(Some((certificate::secret_name(ingress), missing)));
    }
    if record.has_certificate {
        certificate::remove(client, ingress).await?;
        record.has_certificate = false;
    }
    tls.fault = match (&own.secret_name, issuer) {
        _ if !has_http => None,
        (Some(name), _) => {
            let message = format!(
                "spec.tls.secretName: there is no Secret {name} with {TLS_CERTIFICATE} and \
                 {TLS_KEY}; create it"
            );
            return Ok(Some((
                name.clone(),
                Verdict::no(Reason::SecretNotFound, message),
            )));
        }
        (None, Some(_)) => Some(Verdict::no(
            Reason::InvalidDNSName,
            "an issuer needs the Tailnet's dns.ingressNameTemplate; ask its admin",
        )),
        (None, None) => Some(Verdict::no(
            Reason::NoCertificate,
            "an HTTP expose needs one; give spec.tls.secretName or spec.tls.issuerRef",
        )),
    };
    Ok(None)
}

async fn get<K: Kind + Clone + std::fmt::Debug>(
    scope: &Scope<'_>,
    ingress: &Ingress,
    name: &str,
) -> Result<Option<K>, Verdict> {
    let api = Api::<K>::namespaced(scope.context.store.client.clone(), &ingress.key.namespace);
    request(api.get_opt(name))
        .await
        .map_err(|failure: Failure| {
            Verdict::no(
                Reason::NotWritten,
                format!("cannot read {} {name}: {failure}", K::KIND),
            )
        })
}

/// The data is in base64, so that any text stays text in the edge's file.
fn document(name: &str, entries: &[(&str, String)]) -> Value {
    let mut document = secret(name, entries);
    document.metadata.namespace = Some(SECRETS.into());
    json!(document)
}
