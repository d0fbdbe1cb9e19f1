//! `TailnetGateway`: a subnet router with a lasting identity, a DNS zone and forwards.

mod dns;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use kube_derive::CustomResource;

pub use self::dns::{DNS_PORT, Dns, ExtraZone, NAME_SERVER, Record};
use super::status::GatewayStatus;
use super::values::{
    address_format, label, named_list, route_format, routes_format, setting, tags_format,
    tailnet_format, word,
};
use crate::field::{Field, peek};
use crate::format::{self, declare};
use crate::forwarding::Protocol;
use crate::registry::custom_kind;
use crate::values;

const MAX_FORWARDS: usize = 16;
const MAX_ROUTES: usize = 128;
/// Leaves room for the prefix of its Service's name.
const MAX_OBJECT_NAME: usize = 46;

declare! {
    /// The router, its zone and its forwards.
    #[derive(Clone, Debug, PartialEq, Eq, CustomResource)]
    #[kube(group = "smartnat.aureacentral.com", version = "v1alpha1")]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(kind = "TailnetGateway", shortname = "tngw", status = "GatewayStatus")]
    #[kube(doc = "A subnet router in the controller's namespace, whose identity outlasts its pod. \
        It is suspended until suspend is false.")]
    #[kube(printcolumn(name = "Tailnet", type_ = "string", json_path = ".spec.tailnetRef.name"))]
    #[kube(printcolumn(name = "IP", type_ = "string", json_path = ".status.ipv4"))]
    #[kube(printcolumn(name = "Service", type_ = "string", json_path = ".status.serviceIP"))]
    pub struct Spec {
        /// A pre-auth key of your own. Without it, the controller mints one.
        pub auth_key as "authKeySecretRef": Option<AuthKey> = AuthKey::format().optional(),
        /// Retain, the default, leaves everything running when this object is deleted. Delete
        /// removes what the controller made for it, with its node and its key.
        pub deletes as "deletionPolicy": bool = format::choice(
            &[("", false), ("Retain", false), ("Delete", true)],
            "is not a deletion policy; write Retain or Delete",
        )
        .or(false),
        /// The zone that it serves.
        pub dns: Dns = Dns::format().required("give zone, image, serviceName and serviceClusterIP"),
        /// Ports of the node's addresses and of service.loadBalancerIP that lead peers elsewhere.
        pub forwards: Vec<Forward> =
            named_list(Forward::format(), MAX_FORWARDS).and_then(check_ports).or_default(),
        /// The node's name.
        pub hostname: String = values::name_format(label).required("name the node"),
        /// The image with tailscaled, with a version or a digest. The default is the Tailnet's
        /// proxy.tailscaleImage.
        pub image: Option<String> = setting(dns::pinned_image).optional(),
        /// 1, the default, or 0 to stop the pod.
        pub replicas: u32 = format::integer("in range", 0..=1, |text| match values::count(text) {
            Ok(count @ 0..=1) => Ok(count),
            _ => Err("is not in range; write a number from 0 to 1".into()),
        })
        .or(1),
        /// What it advertises, besides service.tailnetLBCIDR.
        pub routes: Routes = Routes::format().required("give lan"),
        /// Its Service of type LoadBalancer, whose address is the zone's name server.
        pub service: Service = Service::format()
            .and_then(check_address)
            .required("give loadBalancerIP and tailnetLBCIDR"),
        /// Where tailscaled keeps the node's identity.
        pub state_secret as "stateSecretRef": String = values::name_format(values::name)
            .described("A Secret in the controller's namespace. It is created if it is missing.")
            .required("name a Secret")
            .inside("name")
            .required("name a Secret for the node's identity"),
        /// While true, which is the default, nothing is made or changed.
        pub suspend: bool = values::boolean_format().or(true),
        /// The tags of a new node. The default is tag:fabric.
        pub tags: Vec<String> = tags_format()
            .with("minItems", 1)
            .and_then(|tags, field| {
                field.require("give a tag, or remove the field");
                Some(tags)
            })
            .or(vec!["tag:fabric".into()]),
        /// The tailnet to join. It cannot be changed.
        pub tailnet as "tailnetRef": String = tailnet_format(),
    }
}

custom_kind!(
    TailnetGateway,
    Spec,
    Spec::format()
        .required("give tailnetRef, hostname, stateSecretRef, routes, service and dns")
        .inspect(|spec| drop(spec.root().get("metadata").get("name").parse(object_name))),
);

declare! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct AuthKey {
        /// The entry that holds the key. The default is TS_AUTHKEY.
        pub key: String = setting(word).or("TS_AUTHKEY".into()),
        /// A Secret in the controller's namespace. It is only read.
        pub name: String = values::name_format(values::name).required("name a Secret"),
    }
}

declare! {
    /// One port.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Forward {
        /// Names it in the status.
        pub name: String = values::name_format(label).required("name the forward"),
        /// The port that peers dial. 53 is the zone's.
        pub port: u16 = values::port_format().required("give the port that peers dial"),
        /// tcp or udp, in any letter case. The default is tcp.
        pub protocol: Protocol = Protocol::format(),
        /// Where it leads. Only peers that dial in the same address family are served.
        pub target_address: IpAddr = address_format().required("give the target's address"),
        /// The target's port.
        pub target_port: u16 = values::port_format().required("give the target's port"),
    }
}

declare! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Routes {
        /// Also advertise each address that an egress of this Tailnet has as a target, unless a
        /// node has it. The default is true.
        pub advertise_egress_targets: bool = values::boolean_format().or(true),
        /// The networks behind the gateway.
        pub lan: BTreeSet<IpNet> = routes_format(MAX_ROUTES),
    }
}

declare! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Service {
        /// The Service's class.
        pub class as "loadBalancerClass": Option<String> = setting(word).optional(),
        /// The address that the Service asks for.
        pub address as "loadBalancerIP": IpAddr = address_format().required("give an address"),
        /// Labels of the Service, for the selector of a pool.
        pub pool_labels: BTreeMap<String, String> = format::text().by_key().or_default(),
        /// The route that leads peers to loadBalancerIP.
        pub route as "tailnetLBCIDR": IpNet =
            route_format().required("give a prefix that holds loadBalancerIP"),
    }
}

fn object_name(text: &str) -> Result<String, String> {
    match label(text)? {
        name if name.len() <= MAX_OBJECT_NAME => Ok(name),
        _ => Err(format!(
            "is too long; use up to {MAX_OBJECT_NAME} characters"
        )),
    }
}

fn check_address(service: Service, field: &Field) -> Option<Service> {
    if !service.route.contains(&service.address) {
        (field.get("tailnetLBCIDR")).reject_value("does not hold loadBalancerIP; widen it");
    }
    Some(service)
}

fn check_ports(forwards: Vec<Forward>, field: &Field) -> Option<Vec<Forward>> {
    let mut taken = BTreeSet::from([Protocol::Tcp, Protocol::Udp].map(|it| (it, DNS_PORT)));
    let own = peek(&field.sibling("service")["loadBalancerIP"], values::address);
    for it in &forwards {
        if Some(it.target_address) == own {
            field.reject(format!(
                "{} leads to the gateway's own loadBalancerIP; give another targetAddress",
                it.name
            ));
        }
        if !taken.insert((it.protocol, it.port)) {
            field.reject(format!(
                "{} has {} port {}, which the zone or an earlier forward has; give it another",
                it.name, it.protocol, it.port
            ));
        }
    }
    Some(forwards)
}
