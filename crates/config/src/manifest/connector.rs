//! `spec.connector`, `spec.credentials` and `spec.watchNamespace`, which are as the chart's values.

use serde_json::{Value, json};
use smartnat_api::field::{Field, FieldError};
use smartnat_api::values;

use super::edge::Edge;
use super::pod::{mount, set_variable, switch, text};

pub const NAME: &str = "smartnat-connector";
pub const OBJECTS: &str = concat!(
    include_str!("../../../../examples/connector-rbac.yaml"),
    "---\n",
    include_str!("connector.yaml"),
);
const OBJECTS_ROLE: &str = "smartnat-connector-objects";
const RESERVATIONS_ROLE: &str = "smartnat-connector-reservations";
const REPLICAS: i32 = 2;
const KEY_SECRET: &str = "smartnat-api-key";
const KEY_FOLDER: &str = "/etc/smartnat/credentials";
const KEY_FILE_VARIABLE: &str = "SMARTNAT_API_KEY_FILE";
/// The kubelet's files belong to root and to the pod's fsGroup.
const GROUP_READABLE: u32 = 0o440;

/// What the command line says about the connector. It wins over the file.
#[derive(Default)]
pub struct ConnectorFlags {
    pub is_enabled: Option<bool>,
    pub existing_secret: Option<String>,
    pub watch_namespace: Option<String>,
}

pub struct Connector<'a> {
    replicas: i32,
    /// `None` if a variable gives the key, as from an injector.
    secret: Option<&'a str>,
    watched: Option<&'a str>,
}

impl<'a> Connector<'a> {
    /// `None` if the install is a gateway.
    pub fn read(spec: &Field<'a>, flags: &'a ConnectorFlags) -> Result<Option<Self>, FieldError> {
        let (settings, credentials) = (spec.get("connector"), spec.get("credentials"));
        settings.only(&["enabled", "replicas"])?;
        if let Some(key) = credentials.get("apiKey").given() {
            return Err(key
                .error("is only for the chart; put the key in a Secret, and give existingSecret"));
        }
        credentials.only(&["existingSecret"])?;
        let secret = text(&credentials.get("existingSecret"), values::name)?;
        let secret = flags.existing_secret.as_deref().or(secret);
        let watched = text(&spec.get("watchNamespace"), values::name)?;
        let watched = flags.watch_namespace.as_deref().or(watched);
        let components = spec.get("components");
        let component = components.get("connector");

        let is_implied = switch(&settings.get("enabled"))? || secret.is_some();
        if !flags.is_enabled.unwrap_or(is_implied) {
            let message = "is for a connector; give --connector, or remove it";
            return match (watched, component.given()) {
                (Some(_), _) => Err(spec.get("watchNamespace").error(message)),
                (None, Some(component)) => Err(component.error(message)),
                (None, None) => Ok(None),
            };
        }
        components.only(&["connector"])?;
        let variables = component
            .get("kubeSpec")
            .get("deployment")
            .get("env")
            .list()?;
        let mut sources = variables.iter().filter(|it| {
            let name = &it.value()["name"];
            name == "SMARTNAT_API_KEY" || name == KEY_FILE_VARIABLE
        });
        let injected = sources.next();
        if let Some(second) = injected.filter(|_| secret.is_some()).or(sources.next()) {
            return Err(second.error("is a second source of the API key; keep one"));
        }
        Ok(Some(Self {
            replicas: replicas(&settings.get("replicas"))?,
            secret: injected.is_none().then(|| secret.unwrap_or(KEY_SECRET)),
            watched,
        }))
    }

    /// Fills in one of [`OBJECTS`], which is already in `namespace`, or leaves it out.
    pub fn fill(&self, mut object: Value, namespace: &str, edge: &Edge) -> Option<Value> {
        object["metadata"]["labels"]["app.kubernetes.io/component"] = "connector".into();
        let name = object["metadata"]["name"].as_str()?;
        match (object["kind"].as_str()?, self.watched) {
            // Its pods need no Pod Security level, and the namespace may have others.
            ("Namespace", _) => object["metadata"] = json!({"name": namespace}),
            ("Deployment", _) => {
                object["spec"]["replicas"] = self.replicas.into();
                self.fill_pod(&mut object["spec"]["template"]["spec"], edge);
            }
            ("ValidatingAdmissionPolicy", _) => {
                let selector = &mut object["spec"]["matchConstraints"]["namespaceSelector"];
                selector["matchLabels"]["kubernetes.io/metadata.name"] = namespace.into();
            }
            ("IngressClass", _) => return edge.fill_class(object),
            (_, Some(_)) if name == RESERVATIONS_ROLE => return None,
            (kind, Some(watched)) if name == OBJECTS_ROLE => {
                object["kind"] = kind.trim_start_matches("Cluster").into();
                object["metadata"]["namespace"] = watched.into();
                if let Some(kind) = object.pointer_mut("/roleRef/kind") {
                    *kind = "Role".into();
                }
            }
            _ => {}
        }
        Some(object)
    }

    fn fill_pod(&self, pod: &mut Value, edge: &Edge) {
        edge.fill_connector(pod);
        if let Some(watched) = self.watched {
            set_variable(pod, "SMARTNAT_WATCH_NAMESPACE", watched);
        }
        if let Some(name) = self.secret {
            set_variable(pod, KEY_FILE_VARIABLE, &format!("{KEY_FOLDER}/api-key"));
            let secret = json!({
                "secretName": name,
                "defaultMode": GROUP_READABLE,
                "items": [{"key": "api-key", "path": "api-key"}],
            });
            mount(
                pod,
                json!({"name": "api-key", "secret": secret}),
                KEY_FOLDER,
            );
        }
    }
}

fn replicas(field: &Field) -> Result<i32, FieldError> {
    match field.value() {
        Value::Null => Ok(REPLICAS),
        value => (value.as_u64().and_then(|it| i32::try_from(it).ok()))
            .ok_or_else(|| field.error("is not a whole number of pods")),
    }
}
