//! `spec.edge` and `spec.ingressClass`, which are as the chart's values of those names.

use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};
use smartnat_api::field::{Field, FieldError};
use smartnat_api::values;

use super::pod::{mount, port, set_variable, switch, text};

pub const NAME: &str = "smartnat-edge";
pub const OBJECTS: &str = include_str!("edge.yaml");
/// The agent steers connections only to a process of this user.
pub const USER: &str = "65531";
const PORT: u16 = 9752;
const DRAIN_SECONDS: u64 = 30;
const MAX_DRAIN_SECONDS: u64 = 86_400;
/// What a pod may take to exit, beyond its drain.
const EXIT_SECONDS: u64 = 10;
const CA_FOLDER: &str = "/etc/smartnat/acme";

pub struct Edge<'a> {
    pub is_enabled: bool,
    has_acme: bool,
    ca_secret: Option<&'a str>,
    dns_policy: Option<&'a str>,
    port: u16,
    drain_seconds: u64,
    /// The flags that `smartnat edge` and `smartnat connect` both have, with their values.
    shared_flags: Vec<(&'static str, String)>,
    args: Vec<String>,
    /// `None` if no IngressClass is made.
    class: Option<&'a str>,
    is_default_class: bool,
}

impl<'a> Edge<'a> {
    pub fn read(settings: &Field<'a>, class: &Field<'a>) -> Result<Self, FieldError> {
        settings.only(&[
            "enabled",
            "acme",
            "dnsResolver",
            "dnsPolicy",
            "accessLog",
            "drainSeconds",
            "port",
            "extraArgs",
        ])?;
        let acme = settings.get("acme");
        acme.only(&["directory", "email", "caSecret"])?;
        class.only(&["create", "name", "default"])?;

        let directory = text(&acme.get("directory"), directory)?;
        let email = text(&acme.get("email"), email)?;
        let ca_secret = text(&acme.get("caSecret"), values::name)?;
        if directory.is_none() && email.or(ca_secret).is_some() {
            return Err(acme.error("has no directory; set it, or remove email and caSecret"));
        }
        let port = port(&settings.get("port"))?.unwrap_or(PORT);
        let drain_seconds = drain_seconds(&settings.get("drainSeconds"))?;
        let ca_file = format!("{CA_FOLDER}/ca.crt");
        let flags = [
            ("acme-directory", directory),
            ("acme-email", email),
            ("acme-ca-file", ca_secret.map(|_| &*ca_file)),
            (
                "dns-resolver",
                text(&settings.get("dnsResolver"), resolvers)?,
            ),
            (
                "access-log",
                (!is_on(&settings.get("accessLog"))?).then_some("off"),
            ),
        ]
        .map(|(flag, value)| Some((flag, value?.to_owned())));
        let shared_flags: Vec<_> = flags.into_iter().flatten().collect();
        let mut args = vec![
            "edge".to_owned(),
            format!("--listen=[$(POD_IP)]:{port}"),
            format!("--drain-timeout={drain_seconds}s"),
        ];
        args.extend(
            shared_flags
                .iter()
                .map(|(flag, value)| format!("--{flag}={value}")),
        );
        for extra in settings.get("extraArgs").list()? {
            args.extend(extra.string()?.map(str::to_owned));
        }
        let name = text(&class.get("name"), values::name)?.unwrap_or("smartnat");
        Ok(Self {
            is_enabled: switch(&settings.get("enabled"))?,
            has_acme: directory.is_some(),
            ca_secret,
            dns_policy: text(&settings.get("dnsPolicy"), dns_policy)?,
            port,
            drain_seconds,
            shared_flags,
            args,
            class: is_on(&class.get("create"))?.then_some(name),
            is_default_class: switch(&class.get("default"))?,
        })
    }

    /// Fills in one of [`OBJECTS`], or leaves it out. The edge runs wherever `agent` does.
    pub fn fill(&self, mut object: Value, agent: &Value) -> Option<Value> {
        object["metadata"]["labels"]["app.kubernetes.io/component"] = "edge".into();
        match object["kind"].as_str()? {
            "DaemonSet" => {
                let pod = &mut object["spec"]["template"]["spec"];
                self.fill_pod(pod, &agent["spec"]["template"]["spec"]);
            }
            "Service" => object["spec"]["ports"][0]["targetPort"] = self.port.into(),
            "Role" if self.has_acme => {
                object["rules"][0]["verbs"] = json!(["create", "update", "delete"]);
            }
            "ValidatingAdmissionPolicy" => {
                let selector = &mut object["spec"]["matchConstraints"]["namespaceSelector"];
                selector["matchLabels"]["kubernetes.io/metadata.name"] =
                    agent["metadata"]["namespace"].clone();
            }
            "IngressClass" => return self.fill_class(object),
            _ => {}
        }
        Some(object)
    }

    /// Fills in the IngressClass, or leaves it out.
    pub fn fill_class(&self, mut class: Value) -> Option<Value> {
        class["metadata"]["name"] = self.class?.into();
        if self.is_default_class {
            class["metadata"]["annotations"] =
                json!({"ingressclass.kubernetes.io/is-default-class": "true"});
        }
        Some(class)
    }

    /// Gives a connector's pod the settings that it shares with the edge.
    pub fn fill_connector(&self, pod: &mut Value) {
        let drain = format!("{}s", self.drain_seconds);
        set_variable(pod, "SMARTNAT_CONNECT_DRAIN_TIMEOUT", &drain);
        for (flag, value) in &self.shared_flags {
            let name = flag.to_uppercase().replace('-', "_");
            set_variable(pod, &format!("SMARTNAT_{name}"), value);
        }
        if self.is_default_class {
            set_variable(pod, "SMARTNAT_DEFAULT_INGRESS_CLASS", "true");
        }
        self.fill_shared(pod);
    }

    fn fill_pod(&self, pod: &mut Value, agent: &Value) {
        for field in ["nodeSelector", "affinity", "tolerations"] {
            if let Some(value) = agent.get(field) {
                pod[field] = value.clone();
            }
        }
        if let Some(policy) = self.dns_policy {
            pod["dnsPolicy"] = policy.into();
        }
        let container = &mut pod["containers"][0];
        container["args"] = self.args.clone().into();
        for probe in ["startupProbe", "livenessProbe"] {
            container[probe]["httpGet"]["port"] = self.port.into();
        }
        self.fill_shared(pod);
    }

    fn fill_shared(&self, pod: &mut Value) {
        pod["terminationGracePeriodSeconds"] = (self.drain_seconds + EXIT_SECONDS).into();
        if let Some(name) = self.ca_secret {
            let secret =
                json!({"secretName": name, "items": [{"key": "ca.crt", "path": "ca.crt"}]});
            mount(pod, json!({"name": "acme-ca", "secret": secret}), CA_FOLDER);
        }
    }
}

/// A switch that is on unless it is given.
fn is_on(field: &Field) -> Result<bool, FieldError> {
    Ok(field.value().is_null() || switch(field)?)
}

fn drain_seconds(field: &Field) -> Result<u64, FieldError> {
    match field.value() {
        Value::Null => Ok(DRAIN_SECONDS),
        value => (value.as_u64())
            .filter(|it| (1..=MAX_DRAIN_SECONDS).contains(it))
            .ok_or_else(|| field.error(format!("must be a number from 1 to {MAX_DRAIN_SECONDS}"))),
    }
}

fn directory(text: &str) -> Result<(), String> {
    let is_url = text.starts_with("https://");
    is_url.then_some(()).ok_or("must be an https:// URL".into())
}

fn email(text: &str) -> Result<(), String> {
    let is_one = text.matches('@').count() == 1;
    is_one
        .then_some(())
        .ok_or("must be one email address".into())
}

fn dns_policy(text: &str) -> Result<(), String> {
    match text {
        "Default" | "ClusterFirstWithHostNet" => Ok(()),
        _ => Err("is not a choice; write Default or ClusterFirstWithHostNet".into()),
    }
}

fn resolvers(text: &str) -> Result<(), String> {
    let is_address = |it: &str| it.parse::<IpAddr>().is_ok() || it.parse::<SocketAddr>().is_ok();
    let are_addresses = text.split(',').all(is_address);
    are_addresses
        .then_some(())
        .ok_or("must be an address, such as 192.0.2.53".into())
}
