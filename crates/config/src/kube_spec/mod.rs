//! A `kubeSpec`: a user's changes to the Kubernetes objects that smartnat renders.
//!
//! ```yaml
//! deployment: {podAnnotations, env, affinity, resources, tolerations, strategy, replicaCount}
//! service: {annotations, type, ports}
//! overlays: [{apiVersion, kind, name, patches: [{path, value}]}]
//! ```

mod overlay;
mod path;
mod settings;
#[cfg(test)]
mod tests;

use serde_json::Value;

use smartnat_api::field::{Field, FieldError};

const WORKLOADS: [&str; 5] = ["Deployment", "DaemonSet", "StatefulSet", "Job", "Pod"];

/// Applies `deployment` to the first workload, `service` to the first Service, and then `overlays`
/// to whichever objects they name. Null changes nothing.
///
/// An error's path starts inside the kubeSpec. After one, the objects are half changed.
pub fn apply<'a>(
    kube_spec: &Value,
    objects: impl IntoIterator<Item = &'a mut Value>,
) -> Result<(), FieldError> {
    let mut objects: Vec<_> = objects.into_iter().collect();
    let spec = Field::new(kube_spec);
    spec.only(&["deployment", "service", "overlays"])?;
    if let Some(deployment) = spec.get("deployment").given() {
        settings::deployment(&deployment, first(&mut objects, &WORKLOADS, &deployment)?)?;
    }
    if let Some(service) = spec.get("service").given() {
        settings::service(&service, first(&mut objects, &["Service"], &service)?)?;
    }
    for overlay in spec.get("overlays").list()? {
        overlay::apply(&overlay, &mut objects)?;
    }
    Ok(())
}

fn first<'a>(
    objects: &'a mut [&mut Value],
    kinds: &[&str],
    setting: &Field,
) -> Result<&'a mut Value, FieldError> {
    let fits = |object: &Value| kinds.iter().any(|kind| object["kind"] == *kind);
    match objects.iter_mut().find(|object| fits(object)) {
        Some(object) => Ok(object),
        None => Err(setting.error(format!("there is no {} to change; remove it", kinds[0]))),
    }
}
