//! The objects of ngrok's operator, and the Ingresses of its class.

mod access;
mod endpoint;
mod ingress;
mod modules;
mod source;
mod tcp;
mod traffic_policy;

use smartnat_api::values;

pub use self::access::{Policies, policies};
use self::modules::ModuleSets;
pub use self::source::KINDS;
use self::source::{AGENT_ENDPOINT, DOMAIN, TCP_EDGE, TLS_EDGE, described};
use self::traffic_policy::Converter;
use super::document::Document;
use super::host;
use super::input::Input;
use super::output::Output;

pub fn convert(input: &Input, policies: &Policies, options: &host::Options, output: &mut Output) {
    let report = |object: &Document, converted: Option<()>| {
        if converted.is_none() {
            object.peek().fail("left out because of its errors");
        }
    };
    input.all(DOMAIN).for_each(|it| domain(it, output));
    let mut converter = Converter::new(input, policies);
    let sets = ModuleSets::convert(&mut converter, output);
    let (ports, hosts): (Vec<_>, Vec<_>) = input.all(AGENT_ENDPOINT).partition(|it| is_tcp(it));
    endpoint::without_plain_twins(hosts)
        .into_iter()
        .for_each(|it| {
            report(it, endpoint::agent_endpoint(it, &mut converter, output));
        });
    for object in input.all(TLS_EDGE) {
        report(object, endpoint::tls_edge(object, &mut converter, output));
    }
    ingress::convert(&mut converter, &sets, options, output);
    for object in input.all(TCP_EDGE) {
        report(object, tcp::edge(object, input, policies, output));
    }
    for object in ports {
        report(object, tcp::agent_endpoint(object, input, policies, output));
    }
    // One that only TCP endpoints use has become IPPolicies.
    converter.convert_unused(output);
}

fn is_tcp(endpoint: &Document) -> bool {
    let url = endpoint.peek().get("spec").get("url").text();
    url.is_none_or(|url| url.to_ascii_lowercase().starts_with("tcp://"))
}

fn domain(object: &Document, output: &mut Output) {
    let lost = ["region", "resolvesTo", "resolves_to"];
    let spec = object.body("spec");
    described(&spec, &[&["domain", "reclaimPolicy"], &lost[..]].concat());
    spec.lose(&lost, "the name is served on an AddressPool's addresses");
    let field = spec.get("domain").required("give the hostname");
    let name = field.parse(values::host_pattern);
    host::domain(&spec, name.map(|it| host::Name::of(it, &field)), output);
}
