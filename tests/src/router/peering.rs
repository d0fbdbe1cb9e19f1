//! One agreement between the router and the nodes, in the words of each side.

use std::net::IpAddr;

use serde_json::{Value, json};

use crate::{Addresses, App, FailoverLab, Segment, object, to_yaml};

#[derive(Clone, Debug)]
pub struct Peering {
    pub router: IpAddr,
    pub nodes: Vec<IpAddr>,
    pub router_asn: u32,
    pub node_asn: u32,
    pub password: Option<String>,
    /// The interval in milliseconds, and the multiplier.
    pub bfd: Option<(u32, u8)>,
    pub is_multihop: bool,
}

impl Peering {
    /// Of the BGPPeer, and of its Secret.
    pub const NAME: &str = "tor";

    /// eBGP over one family, which carries the routes of both. The nodes' ASN needs four bytes.
    pub fn of(lab: &FailoverLab, family: Addresses) -> Self {
        let address = |node| lab.layout.node(Segment::Outside, family, node);
        Self {
            router: lab.layout.router(family),
            nodes: (0..lab.nodes.len()).map(address).collect(),
            router_asn: 65_000,
            node_asn: 4_200_000_001,
            password: None,
            bfd: None,
            is_multihop: false,
        }
    }

    #[must_use]
    pub fn password(mut self, password: &str) -> Self {
        self.password = Some(password.into());
        self
    }

    #[must_use]
    pub fn bfd(mut self, milliseconds: u32, multiplier: u8) -> Self {
        self.bfd = Some((milliseconds, multiplier));
        self
    }

    /// The BGPPeer.
    pub fn object(&self) -> Value {
        let mut spec = json!({
            "myASN": self.node_asn,
            "peerASN": self.router_asn,
            "peerAddress": self.router,
            "ebgpMultiHop": self.is_multihop,
            "enableGracefulRestart": true,
        });
        if self.password.is_some() {
            spec["passwordSecret"] = json!({"name": Self::NAME});
        }
        if let Some((interval, multiplier)) = self.bfd {
            spec["bfd"] = json!({"interval": format!("{interval}ms"), "multiplier": multiplier});
        }
        object("BGPPeer", Self::NAME, spec)
    }

    /// As [`FailoverLab::configure`], with the BGPPeer.
    pub fn configure(&self, lab: &FailoverLab, pool: &Value, apps: &[App]) {
        let apps: String = apps.iter().map(App::yaml).collect();
        (lab.config).replace(&(to_yaml(&[self.object(), pool.clone()]) + &apps));
    }

    pub(super) fn bird(&self) -> String {
        let (router, router_asn, node_asn) = (self.router, self.router_asn, self.node_asn);
        let mut options = String::from(if self.is_multihop {
            "multihop;"
        } else {
            "direct;"
        });
        let mut bfd = String::new();
        if let Some(password) = &self.password {
            options += &format!(" password {password:?};");
        }
        if let Some((interval, multiplier)) = self.bfd {
            let timers = format!("{{ interval {interval} ms; multiplier {multiplier}; }}");
            bfd = format!(
                r#"protocol bfd {{ debug {{ events }}; interface "*" {timers}; multihop {timers}; }}"#
            );
            options += " bfd on;";
        }
        let neighbours: String = (self.nodes.iter())
            .map(|node| format!("protocol bgp from nat {{ neighbor {node} as {node_asn}; }}\n"))
            .collect();
        format!(
            "log stderr all;
            debug protocols {{ states, events }};
            router id 198.18.0.254;
            protocol device {{}}
            protocol direct {{ ipv4; ipv6; }}
            protocol kernel {{ merge paths on; ipv4 {{ export where source = RTS_BGP; }}; }}
            protocol kernel {{ merge paths on; ipv6 {{ export where source = RTS_BGP; }}; }}
            {bfd}
            template bgp nat {{
                local {router} as {router_asn}; passive; error wait time 1, 2; {options}
                ipv4 {{ import all; export none; }};
                ipv6 {{ import all; export none; }};
            }}
            {neighbours}"
        )
    }

    pub(super) fn frr(&self) -> String {
        let mut lines = Vec::new();
        if let Some((interval, multiplier)) = self.bfd {
            lines.push(format!(
                "bfd\n profile nat\n  receive-interval {interval}\n  transmit-interval {interval}\n  \
                 detect-multiplier {multiplier}\n exit\nexit"
            ));
        }
        lines.push(format!(
            "router bgp {}
             bgp router-id 198.18.0.254
             bgp log-neighbor-changes
             no bgp ebgp-requires-policy
             neighbor nat peer-group
             neighbor nat remote-as {}
             neighbor nat passive",
            self.router_asn, self.node_asn
        ));
        let multihop = format!("ebgp-multihop\nneighbor nat update-source {}", self.router);
        let options = [
            self.is_multihop.then_some(multihop),
            self.password.as_ref().map(|it| format!("password {it}")),
            self.bfd.map(|_| "bfd profile nat".into()),
        ];
        lines.extend(
            options
                .iter()
                .flatten()
                .map(|it| format!("neighbor nat {it}")),
        );
        lines.extend(
            self.nodes
                .iter()
                .map(|it| format!("neighbor {it} peer-group nat")),
        );
        lines.push(
            "address-family ipv6 unicast\nneighbor nat activate\nexit-address-family\n".into(),
        );
        lines.join("\n")
    }
}
