//! A private network behind a router that masquerades and admits nothing.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use serde_json::Value;

use crate::edge::{Upstream, service};
use crate::{App, Echo, Netns, Protocol, SlowLink};

const FIREWALL: &str = r#"table inet home {
    chain postrouting {
        type nat hook postrouting priority srcnat
        oifname "wan0" masquerade
    }
    chain forward {
        type filter hook forward priority filter
        iifname "wan0" ct state != { established, related } drop
    }
    chain input {
        type filter hook input priority filter
        iifname "wan0" meta l4proto { tcp, udp } ct state != established drop
    }
}"#;

/// Its host has a web server on port 80 and an echo server on port 7, both named as the home is.
pub struct Home {
    pub web: Upstream,
    pub echo: Echo,
    pub host: Netns,
    pub router: Netns,
    _link: Option<SlowLink>,
}

impl Home {
    pub const HOST: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 99, 0, 2));

    /// Each `number` has other public addresses.
    pub fn behind(internet: &Netns, number: u8, name: &str) -> Self {
        let router = Netns::new();
        Self::connect(&router, internet, number);
        Self::around(router, name, None)
    }

    /// Its uplink has this round trip.
    pub fn far_behind(internet: &Netns, name: &str, round_trip: Duration) -> Self {
        let router = Netns::new();
        let link = SlowLink::between(internet, &router, "wan0", round_trip, 0.0);
        address_uplink(&router, (internet, "wan0"), 1);
        Self::around(router, name, Some(link))
    }

    /// Makes any namespace such a router, for whatever is behind it.
    pub fn connect(router: &Netns, internet: &Netns, number: u8) {
        let device = format!("home{number}");
        internet.veth(&device, router, "wan0");
        address_uplink(router, (internet, &device), number);
    }

    /// Has the router drop what matches these nftables expressions, and nothing else that it dropped so.
    pub fn block(&self, matches: &[&str]) {
        let rules: String = matches.iter().map(|it| format!("{it} drop\n")).collect();
        self.router.nft(&format!(
            "add table inet block\nflush table inet block\ntable inet block {{
                chain forward {{\ntype filter hook forward priority -10\n{rules}}}\n}}"
        ));
    }

    /// The Services `web`, with port 80, and `echo`, with port 7 in TCP and UDP.
    pub fn services() -> Vec<Value> {
        let echo = App::new("echo").port(Protocol::Tcp, 7, 7);
        let echo = echo.port(Protocol::Udp, 7, 7).pods([Self::HOST]);
        let mut objects = Vec::from(service("web", 80, &[Self::HOST]));
        objects.push(echo.service());
        objects.extend(echo.slices());
        objects
    }

    fn around(router: Netns, name: &str, link: Option<SlowLink>) -> Self {
        let host = Netns::new();
        router.veth("lan0", &host, "eth0");
        router.ip("address add 10.99.0.1/24 dev lan0\naddress add fd00:99::1/64 dev lan0");
        host.ip("address add 10.99.0.2/24 dev eth0\naddress add fd00:99::2/64 dev eth0");
        host.ip("route add default via 10.99.0.1");
        host.ip("route add default via fd00:99::1");
        Self {
            web: Upstream::start(&host, name, 80),
            echo: Echo::start(&host, name, 7),
            host,
            router,
            _link: link,
        }
    }
}

fn address_uplink(router: &Netns, (internet, device): (&Netns, &str), number: u8) {
    internet.forward();
    router.forward();
    let v4 = |host| IpAddr::from(Ipv4Addr::new(198, 18, number, host));
    let v6 = |host| Ipv6Addr::new(0x2001, 0xdb8, 0xc, number.into(), 0, 0, 0, host).into();
    for (outer, own, length) in [(v4(1), v4(2), 24), (v6(1), v6(2), 64)] {
        internet.add_address(device, outer, length);
        router.add_address("wan0", own, length);
        router.ip(&format!("route add default via {outer}"));
    }
    router.nft(FIREWALL);
}
