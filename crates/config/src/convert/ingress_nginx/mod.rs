//! ingress-nginx's Ingresses, and its tcp and udp ConfigMaps.

mod controller;
mod exposure;
mod settings;

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde_json::json;

use self::controller::Controller;
use self::settings::Settings;
use super::document::{Document, SourceField};
use super::ingress::{self, Ingress};
use super::input::{CONFIG_MAP, INGRESS, Input, Kind, SERVICE};
use super::output::{Origin, Output, Rule};
use smartnat_api::meta::Key;
use smartnat_api::values;

pub const KINDS: &[Kind] = &[CONFIG_MAP, INGRESS, SERVICE];

/// The defaults of the controller's flags for HTTP, SSL passthrough, HTTPS, the default server, the
/// profiler, the status, streams and health. It ignores entries on these, for UDP too.
const OWN_PORTS: &str = "80,442,443,8181,10245,10246,10247,10254";

#[derive(clap::Args)]
#[group(id = "ingress-nginx")]
pub struct Options {
    /// The public addresses for the ports of ingress-nginx's ConfigMaps
    #[arg(long = "address", env = "SMARTNAT_ADDRESS", value_name = "IP")]
    #[arg(value_delimiter = ',', value_parser = public_address)]
    addresses: Vec<IpAddr>,

    /// ConfigMaps of TCP ports whose names do not say so
    #[arg(long, env = "SMARTNAT_TCP_CONFIGMAP", value_name = "NAME")]
    #[arg(value_delimiter = ',')]
    tcp_configmap: Vec<String>,

    /// ConfigMaps of UDP ports whose names do not say so
    #[arg(long, env = "SMARTNAT_UDP_CONFIGMAP", value_name = "NAME")]
    #[arg(value_delimiter = ',')]
    udp_configmap: Vec<String>,

    /// The ports that ingress-nginx keeps for itself, if its flags moved them
    #[arg(long, env = "SMARTNAT_CONTROLLER_PORTS", value_name = "PORT")]
    #[arg(value_delimiter = ',', value_parser = own_port, default_value = OWN_PORTS)]
    controller_ports: Vec<u16>,
}

pub fn ingresses(input: &Input, options: &Options, output: &mut Output) {
    let mut settings = None;
    for object in ingress::of_class(input, ingress::NGINX) {
        let mut ingress = Ingress::read(object);
        if ingress.is_canary() {
            object.leave_out(
                "",
                "smartnat has no canaries; the main Ingress gets all requests",
            );
            continue;
        }
        let read = || Settings::read(object, input, &options.addresses);
        settings
            .get_or_insert_with(read)
            .apply(&mut ingress, output);
        ingress.finish(output);
    }
}

pub fn config_maps(input: &Input, options: &Options, output: &mut Output) {
    for object in input.all(CONFIG_MAP) {
        if let Some(protocol) = protocol(object, options) {
            config_map(object, protocol, input, options, output);
        }
    }
}

/// Only the controller's flags say what a ConfigMap is for, so this goes by its name and content.
fn protocol(object: &Document, options: &Options) -> Option<&'static str> {
    let name = &*object.key.name;
    let flags = [
        ("tcp", &options.tcp_configmap),
        ("udp", &options.udp_configmap),
    ];
    let flagged = flags.map(|(it, names)| names.iter().any(|n| n == name).then_some(it));
    let named = flags.map(|(it, _)| name.split(['-', '.']).any(|word| word == it).then_some(it));
    let entries = object.peek().get("data").entries();
    let has_port = entries.iter().any(|(key, _)| values::port(key).is_ok());
    let has_target = entries.iter().any(|(key, value)| {
        let target = value.text().and_then(|text| text.split_once(':'));
        values::port(key).is_ok() && target.is_some_and(|(service, _)| service.contains('/'))
    });
    match (flagged, named) {
        ([Some(protocol), None] | [None, Some(protocol)], _) => Some(protocol),
        ([None, None], [Some(protocol), None] | [None, Some(protocol)]) if has_port => {
            Some(protocol)
        }
        ([None, None], _) if !has_target => None,
        _ => {
            object.root().fail(&format!(
                "left out: its ports could be TCP or UDP; \
                 give either --tcp-configmap {name} or --udp-configmap {name}"
            ));
            None
        }
    }
}

fn config_map(
    object: &Document,
    protocol: &str,
    input: &Input,
    options: &Options,
    output: &mut Output,
) {
    let data = object.body("data");
    let metadata = object.peek().get("metadata");
    metadata.lose(&["labels"], "they describe ingress-nginx");
    if options.addresses.is_empty() {
        return data.fail("left out: the ports have no public address; give one with --address IP");
    }
    let controller = Controller::find(object, input, &options.addresses);
    // A wrong entry loses only its own port.
    let is_closed = object.is_faulty();

    let denied = controller.sources.denied.iter();
    let denied: Vec<_> = denied.map(|&cidr| Rule { deny: true, cidr }).collect();

    let mut services: BTreeMap<Key, BTreeMap<u16, u16>> = BTreeMap::new();
    for (key, entry) in data.entries() {
        if values::port(key).is_ok_and(|port| options.controller_ports.contains(&port)) {
            entry.warn(
                "left out: ingress-nginx ignores an entry on one of its own ports; \
                 if its flags moved them, give --controller-ports",
            );
            continue;
        }
        let entry = entry.required("write namespace/service:port");
        let target = entry.parse(|text| target(text, protocol, input));
        let port = values::port(key).and_then(|port| controller.public_port(port, protocol));
        match (port, target) {
            (Ok(port), Some((service, to))) => {
                services.entry(service).or_default().insert(port, to);
            }
            (Ok(_), None) => {}
            (Err(error), _) => entry.fail(&format!("left out: the key {error}")),
        }
    }
    for (service, ports) in services {
        let ports = ports
            .iter()
            .map(|(port, to)| json!({"port": port, "protocol": protocol, "servicePort": to}));
        let mut spec = json!({
            "addresses": options.addresses,
            "ports": ports.collect::<Vec<_>>(),
            "serviceName": *service.name,
        });
        let origin = Origin::elsewhere(object, service).suffixed(protocol);
        if let Some(allowed) = &controller.sources.allowed {
            spec["allowedSources"] = allowed.iter().map(ToString::to_string).collect();
        }
        let mut policies = Vec::new();
        if !denied.is_empty() {
            policies.push(output.policy(&origin.suffixed("denied"), Some(&denied)));
        }
        if is_closed {
            policies.push(output.close("Mapping", &origin));
        }
        if !policies.is_empty() {
            spec["ipPolicies"] = policies.into();
        }
        output.add("Mapping", &origin, spec);
    }
}

/// Reads `namespace/service:port[:PROXY[:PROXY]]`.
fn target(text: &str, protocol: &str, input: &Input) -> Result<(Key, u16), String> {
    let malformed = || "is left out: write it as namespace/service:port".to_owned();
    let [service, port, ref proxy @ ..] = *text.split(':').collect::<Vec<_>>() else {
        return Err(malformed());
    };
    let name = |text| values::name(text).map_err(|_| malformed());
    let (namespace, service) = service.split_once('/').ok_or_else(malformed)?;
    let service = Key::new(&name(namespace)?, &name(service)?);
    if proxy.iter().any(|it| it.eq_ignore_ascii_case("proxy")) {
        return Err(
            "is left out: smartnat neither reads nor sends a PROXY header, so clients \
                    could forge one; turn it off at both ends, then remove it here"
                .into(),
        );
    }
    if proxy.iter().any(|it| !it.is_empty()) {
        return Err(malformed());
    }
    if port.bytes().all(|byte| byte.is_ascii_digit()) {
        return Ok((service, values::port(port).map_err(|_| malformed())?));
    }
    let number = input.get(SERVICE, &service).and_then(|service| {
        let mut ports = service_ports(service, protocol);
        let named = ports.find(|it| it.get("name").text() == Some(port))?;
        named.get("port").parse(values::port)
    });
    let number = number.ok_or_else(|| {
        format!(
            "is left out: no Service {service} in the input has a {protocol} port of that name; \
             add the Service, or write the port's number"
        )
    })?;
    Ok((service, number))
}

fn service_ports<'a>(
    service: &'a Document,
    protocol: &str,
) -> impl Iterator<Item = SourceField<'a>> {
    let ports = service.root().get("spec").get("ports").items();
    ports.into_iter().filter(move |port| {
        let own = port.get("protocol").text().unwrap_or("tcp");
        own.eq_ignore_ascii_case(protocol)
    })
}

fn own_port(text: &str) -> Result<u16, String> {
    values::port(text.trim()).map_err(|error| format!("it {error}"))
}

fn public_address(text: &str) -> Result<IpAddr, String> {
    let address = values::address(text.trim()).map_err(|error| format!("it {error}"))?;
    match values::unroutable(address) {
        Some(what) => Err(format!(
            "it is {what}; use an external address of a NAT node"
        )),
        None => Ok(address),
    }
}
