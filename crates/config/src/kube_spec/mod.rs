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

use smartnat_api::field::{self, FieldError, child_path};

const WORKLOADS: [&str; 5] = ["Deployment", "DaemonSet", "StatefulSet", "Job", "Pod"];

/// Applies `deployment` to the first workload, `service` to the first Service, and then `overlays`
/// to whichever objects they name. Null changes nothing.
///
/// A mistake's path starts inside the kubeSpec. After one, the objects are half changed.
pub fn apply<'a>(
    kube_spec: &Value,
    objects: impl IntoIterator<Item = &'a mut Value>,
) -> Result<(), FieldError> {
    let mut objects: Vec<_> = objects.into_iter().collect();
    let spec = Setting::new(kube_spec);
    spec.closed(&["deployment", "service", "overlays"])?;
    if let Some(deployment) = spec.get("deployment").given() {
        settings::deployment(&deployment, first(&mut objects, &WORKLOADS, &deployment)?)?;
    }
    if let Some(service) = spec.get("service").given() {
        settings::service(&service, first(&mut objects, &["Service"], &service)?)?;
    }
    for overlay in spec.get("overlays").items()? {
        overlay::apply(&overlay, &mut objects)?;
    }
    Ok(())
}

fn first<'a>(
    objects: &'a mut [&mut Value],
    kinds: &[&str],
    setting: &Setting,
) -> Result<&'a mut Value, FieldError> {
    let fits = |object: &Value| kinds.iter().any(|kind| object["kind"] == *kind);
    match objects.iter_mut().find(|object| fits(object)) {
        Some(object) => Ok(object),
        None => Err(setting.wrong(format!("there is no {} to change; remove it", kinds[0]))),
    }
}

/// A part of what the user wrote, and where it is.
pub struct Setting<'a> {
    pub value: &'a Value,
    path: String,
}

impl<'a> Setting<'a> {
    pub fn new(value: &'a Value) -> Self {
        let path = String::new();
        Self { value, path }
    }

    pub fn get(&self, name: &str) -> Self {
        let (value, path) = (&self.value[name], child_path(&self.path, name));
        Self { value, path }
    }

    pub fn given(self) -> Option<Self> {
        (!self.value.is_null()).then_some(self)
    }

    pub fn text(&self) -> Result<Option<&'a str>, FieldError> {
        match self.value {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text)),
            _ => Err(self.wrong("is not a string; put it in quotes")),
        }
    }

    pub fn items(&self) -> Result<Vec<Self>, FieldError> {
        let item = |(index, value)| Self {
            value,
            path: format!("{}[{index}]", self.path),
        };
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => Ok(items.iter().enumerate().map(item).collect()),
            _ => Err(self.wrong("is not a list; start each entry with \"- \"")),
        }
    }

    /// Checks that this is null, or an object with no other fields than `known`.
    pub fn closed(&self, known: &[&str]) -> Result<(), FieldError> {
        let (_, mistakes) = field::read(self.value, |it| it.is_absent() || it.closed(known));
        let first = mistakes.into_iter().next();
        first.map_or(Ok(()), |mistake| Err(self.within(mistake)))
    }

    pub fn wrong(&self, message: impl Into<String>) -> FieldError {
        let (path, message) = (self.path.clone(), message.into());
        FieldError { path, message }
    }

    /// Puts this setting's path before that of a mistake that was found inside it.
    pub fn within(&self, mut mistake: FieldError) -> FieldError {
        let parts = [self.path.as_str(), &mistake.path];
        let parts: Vec<_> = parts.into_iter().filter(|it| !it.is_empty()).collect();
        mistake.path = parts.join(".");
        mistake
    }
}
