//! The restrictions that ingress-nginx keeps outside its ConfigMaps of ports.

use std::net::IpAddr;

use super::exposure::Exposure;
use super::service_ports;
use crate::convert::document::Document;
use crate::convert::input::{CONFIG_MAP, INGRESS, Input, SERVICE};
use smartnat_api::foreign::SourceRules;
use smartnat_api::{field, values};

const RANGES: &str = "loadBalancerSourceRanges";
/// The settings that apply to TCP and UDP ports. The lists of sources among the others are for HTTP.
const RESTRICTING_SETTINGS: [&str; 2] = ["bind-address", "stream-snippet"];
/// On any Ingress, this adds to the configuration of all TCP and UDP ports.
const SNIPPET_ANNOTATION: &str = "nginx.ingress.kubernetes.io/stream-snippet";

#[derive(Default)]
pub struct Controller<'a> {
    pub sources: SourceRules,
    service: Option<&'a Document>,
}

impl<'a> Controller<'a> {
    /// A restriction that cannot be converted is reported as an error of the ConfigMap `ports`.
    pub fn find(ports: &Document, input: &'a Input, addresses: &[IpAddr]) -> Self {
        check_settings(ports, input);
        let service = match *fronts(Some(ports), input, addresses) {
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
        let sources = sources(service, addresses);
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

fn check_settings(ports: &Document, input: &Input) {
    let beside = |object: &&Document| object.key.namespace == ports.key.namespace;
    let settings = input.all(CONFIG_MAP).filter(beside);
    let settings =
        settings.flat_map(|it| RESTRICTING_SETTINGS.map(|key| it.peek().get("data").get(key)));
    let annotations = input
        .all(INGRESS)
        .map(|it| it.peek().get("metadata").get("annotations"));
    let snippets = annotations.map(|it| it.get(SNIPPET_ANNOTATION));
    for field in settings.chain(snippets).filter(|it| !it.is_empty()) {
        field.object.root();
        field.fail("may restrict access, and cannot be converted; if it does not, remove it");
        (ports.peek()).fail(&format!("{} applies to it", field.object));
    }
}

/// The best guesses at the controller's Service, which a ConfigMap does not name.
pub fn fronts<'a>(
    ports: Option<&Document>,
    input: &'a Input,
    addresses: &[IpAddr],
) -> Vec<&'a Document> {
    let rank = |service: &Document| {
        let (metadata, spec) = (service.peek().get("metadata"), service.peek().get("spec"));
        let apps = [metadata.get("labels"), spec.get("selector")]
            .map(|labels| labels.get("app.kubernetes.io/name").text());
        let mut names = apps.into_iter().flatten().chain([&*service.key.name]);
        let is_controller = names.any(|it| it.contains("nginx") && it.contains("ingress"));
        let is_beside = ports.is_some_and(|it| it.key.namespace == service.key.namespace);
        let (exposure, errors) = service.peek_with(|root| Exposure::read(root, addresses));
        let is_restricted = exposure.is_restricted() || !errors.is_empty();
        let is_external = matches!(spec.get("type").text(), Some("LoadBalancer" | "NodePort"))
            || !spec.get("externalIPs").is_empty();
        // An annotation can publish a ClusterIP Service too, and a type can be misspelt.
        let is_front = match is_external {
            true => is_controller || (is_beside && is_restricted),
            false => is_controller && is_restricted,
        };
        is_front.then_some((is_controller, is_external, is_beside))
    };
    let best = input.all(SERVICE).filter_map(rank).max();
    let services = input.all(SERVICE);
    (services.filter(|it| best.is_some() && rank(it) == best)).collect()
}

pub fn sources(service: &Document, addresses: &[IpAddr]) -> SourceRules {
    let root = service.root();
    root.only(&["apiVersion", "kind", "metadata", "spec", "status"]);
    let spec = root.get("spec");
    for (name, field) in spec.entries() {
        if name != RANGES && field::resembles(name, &[RANGES]).is_some() {
            field.fail(&format!("unknown field; did you mean {RANGES}?"));
        }
    }
    let exposure = service.read_with(|root| Exposure::read(root, addresses));
    service.refuse(&exposure.doubts);
    let is_handled =
        |name: &str| SourceRules::reads(name) || name.starts_with("kubectl.kubernetes.io/");
    service.lose_annotations(is_handled, &exposure.doubts);
    exposure.sources
}
