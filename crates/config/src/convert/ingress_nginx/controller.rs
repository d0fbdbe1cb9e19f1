//! The restrictions that ingress-nginx keeps outside its ConfigMaps of ports.

use ipnet::IpNet;

use super::{CONFIG_MAP, SERVICE, service_ports};
use crate::convert::document::Document;
use crate::convert::input::Input;
use smartnat_api::{field, values};

const RANGES: &str = "loadBalancerSourceRanges";
const RANGES_ANNOTATION: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";

#[derive(Default)]
pub struct Controller<'a> {
    /// Empty for everyone.
    pub sources: Vec<IpNet>,
    service: Option<&'a Document>,
}

impl<'a> Controller<'a> {
    /// A restriction that cannot be converted is reported as an error of the ConfigMap `ports`.
    pub fn find(ports: &Document, input: &'a Input) -> Self {
        let beside = |object: &&Document| object.key.namespace == ports.key.namespace;
        for settings in input.all(CONFIG_MAP).filter(beside) {
            if !settings.peek().get("data").get("stream-snippet").is_empty() {
                (settings.root().get("data").get("stream-snippet")).fail(
                    "may restrict access, and cannot be converted; if it does not, remove it",
                );
                ports.peek().fail(&format!("{settings} applies to it"));
            }
        }
        let service = match *fronts(ports, input) {
            [service] => service,
            [] => {
                ports.peek().warn(
                    "its ports admit everyone; to carry over loadBalancerSourceRanges, \
                     add the controller's Service to the input",
                );
                return Self::default();
            }
            [first, second, ..] => {
                ports.peek().fail(&format!(
                    "both {first} and {second} could publish its ports; keep one in the input"
                ));
                return Self::default();
            }
        };
        let sources = sources(service);
        if service.is_faulty() {
            (ports.peek()).fail(&format!("{service} has errors; correct them"));
        }
        let service = Some(service);
        Self { sources, service }
    }

    /// The port that clients use to reach one that nginx listens on.
    pub fn public_port(&self, listener: u16, protocol: &str) -> Result<u16, String> {
        let Some(service) = self.service else {
            return Ok(listener);
        };
        let public = service_ports(service, protocol).find_map(|port| {
            let number = |name| values::port(port.get(name).text()?).ok();
            // The chart names its target ports, and gives them the public port's number.
            let target = number("targetPort").or(number("port"));
            number("port").filter(|_| target == Some(listener))
        });
        public.ok_or_else(|| {
            format!("is not a {protocol} port that {service} publishes; add it there, or remove it")
        })
    }
}

/// The best guesses at the controller's Service, which a ConfigMap does not name.
fn fronts<'a>(ports: &Document, input: &'a Input) -> Vec<&'a Document> {
    let rank = |service: &Document| {
        let (metadata, spec) = (service.peek().get("metadata"), service.peek().get("spec"));
        let apps = [metadata.get("labels"), spec.get("selector")]
            .map(|labels| labels.get("app.kubernetes.io/name").text());
        let mut names = apps.into_iter().flatten().chain([&*service.key.name]);
        let is_controller = names.any(|it| it.contains("nginx") && it.contains("ingress"));
        let is_beside = service.key.namespace == ports.key.namespace;
        let is_restricted = !spec.get(RANGES).is_empty()
            || !(metadata.get("annotations").get(RANGES_ANNOTATION)).is_empty();
        let is_external = matches!(spec.get("type").text(), Some("LoadBalancer" | "NodePort"))
            || !spec.get("externalIPs").is_empty();
        (is_external && (is_controller || (is_beside && is_restricted)))
            .then_some((is_controller, is_beside))
    };
    let best = input.all(SERVICE).filter_map(rank).max();
    let services = input.all(SERVICE);
    (services.filter(|it| best.is_some() && rank(it) == best)).collect()
}

fn sources(service: &Document) -> Vec<IpNet> {
    let root = service.root();
    root.only(&["apiVersion", "kind", "metadata", "spec", "status"]);
    let spec = root.get("spec");
    for (name, field) in spec.entries() {
        if name != RANGES && field::resembles(name, &[RANGES]).is_some() {
            field.fail(&format!("unknown field; did you mean {RANGES}?"));
        }
    }
    let ranges = spec.get(RANGES).items().into_iter();
    let mut sources: Vec<_> = ranges
        .filter_map(|range| range.required("give a prefix").parse(values::prefix))
        .collect();
    for (name, annotation) in root.get("metadata").get("annotations").entries() {
        if name == RANGES_ANNOTATION {
            // Kubernetes reads the annotation only where the field is empty.
            if sources.is_empty() && !annotation.is_empty() {
                let list = |text: &str| {
                    text.split(',')
                        .map(|it| values::prefix(it.trim()))
                        .collect()
                };
                sources = annotation.parse(list).unwrap_or_default();
            }
        } else if restricts(name, annotation.text().unwrap_or_default()) {
            annotation.fail(
                "may restrict who reaches the load balancer; \
                 list the sources in loadBalancerSourceRanges, and remove it",
            );
        } else if !name.starts_with("kubectl.kubernetes.io/") {
            annotation.warn("not carried over: annotations are not copied");
        }
    }
    sources
}

/// Each cloud has its own annotations for a private or firewalled load balancer.
fn restricts(name: &str, value: &str) -> bool {
    let words = [
        "internal",
        "private",
        "security-group",
        "firewall",
        "acl",
        "allowed",
        "allowlist",
        "whitelist",
        "allow-rules",
        "deny",
    ];
    let name = name.rsplit('/').next().unwrap_or(name);
    let is_on = values::boolean(value) != Ok(false);
    (is_on && words.iter().any(|word| name.contains(word)))
        || value.eq_ignore_ascii_case("internal")
}
