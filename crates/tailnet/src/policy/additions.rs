//! What one object adds to the policy.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use smartnat_api::tailnet::egress::{Host, Target};

use crate::headscale::Node;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Additions {
    pub tags: Vec<String>,
    pub grants: Vec<Grant>,
    /// Approved by themselves when one of `approvers` advertises them, or a part of one.
    pub routes: BTreeSet<IpNet>,
    pub approvers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    pub src: Vec<String>,
    pub dst: Vec<String>,
    pub ip: Vec<String>,
}

impl Additions {
    /// `nodes` must be all of the tailnet's.
    pub fn of_egress(tag: &str, targets: &[Target], approvers: &[String], nodes: &[Node]) -> Self {
        let mut additions = Self {
            tags: vec![tag.into()],
            approvers: approvers.into(),
            ..Self::default()
        };
        for target in targets {
            let addresses = addresses(&target.host, nodes);
            // A name that no node has yet.
            if addresses.is_empty() {
                continue;
            }
            let prefixes = addresses.into_iter().map(IpNet::from);
            additions.grants.push(Grant {
                src: vec![tag.into()],
                dst: prefixes.clone().map(|it| it.to_string()).collect(),
                ip: vec![format!("{}:{}", target.protocol, target.port)],
            });
            (additions.routes).extend(prefixes.filter(|it| !is_node(it.addr(), nodes)));
        }
        additions
    }
}

pub fn addresses(host: &Host, nodes: &[Node]) -> Vec<IpAddr> {
    match host {
        Host::Address(address) => vec![*address],
        Host::Name(name) => {
            let label = name.split('.').next();
            let node = nodes.iter().find(|node| Some(&*node.given_name) == label);
            node.map(|it| it.ip_addresses.clone()).unwrap_or_default()
        }
    }
}

/// An address in the nodes' ranges need not be one: 4via6 and CGNAT subnets lie there too.
pub fn is_node(address: IpAddr, nodes: &[Node]) -> bool {
    nodes.iter().any(|it| it.ip_addresses.contains(&address))
}
