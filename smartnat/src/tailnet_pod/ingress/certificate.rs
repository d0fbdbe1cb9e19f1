//! Whether the edge can end TLS for an expose.

use k8s_openapi::jiff::Timestamp;
use smartnat_core::edge::EdgeState;
use smartnat_core::plan::ObjectRef;
use smartnat_core::tailnet::ingress::Http;

pub fn expiry(edge: &EdgeState) -> Option<Timestamp> {
    edge.hosts.values().find_map(|it| it.not_after)
}

pub fn check(edge: Option<&EdgeState>, object: &ObjectRef, http: &Http) -> Result<(), String> {
    let edge = edge.ok_or("the edge is not running; see the log of the container edge")?;
    match edge.faults.get(object) {
        Some(fault) if fault.reason == "SecretNotFound" => {
            let what = if http.tls.is_some() {
                "certificate and its backend's CA"
            } else {
                "certificate"
            };
            Err(format!("the pod has not got its {what} yet"))
        }
        Some(fault) => Err(fault.message.clone()),
        None => match expiry(edge) {
            Some(end) if end > Timestamp::now() => Ok(()),
            Some(end) => Err(format!("the certificate expired at {end:.0}; renew it")),
            None => Err("the pod has not got its certificate yet".into()),
        },
    }
}
