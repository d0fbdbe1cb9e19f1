//! What is compared with what.

use std::path::Path;

use smartnat_tests::{Mode, Protocol};

use crate::contender::Contender;
use crate::site::{Family, Site};
use crate::sockets::Work;
use crate::{tunnel_load, web_load};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Load {
    /// Established flows, with bursts of requests and of replies in turn.
    Steady,
    /// One request for each flow, into an empty table.
    Opening,
    /// A request, its reply and a second request for each flow, into an empty table.
    Confirming,
    /// Requests from sources that are not listed.
    Denied,
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub contender: Contender,
    pub load: Load,
    pub family: Family,
    pub flows: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub name: &'static str,
    pub about: &'static str,
    pub method: Method,
    /// The least `peer / ours` that smartnat aims for.
    pub target: f64,
}

/// Each pair is ours, and the peer.
#[derive(Clone, Copy, Debug)]
pub enum Method {
    Packets([Entry; 2]),
    Sockets(Work, [Contender; 2]),
    Updates {
        objects: u32,
        /// Without it, the peer is kube-proxy.
        baseline: Option<&'static Path>,
    },
    Proxies {
        work: web_load::Work,
        /// Without it, the peer is the fastest of nginx, HAProxy and Traefik.
        baseline: Option<&'static Path>,
    },
    Tunnels {
        work: tunnel_load::Work,
        /// Without it, the peer is the better of `ssh -R` and rathole, or far away the direct path.
        baseline: Option<&'static Path>,
    },
}

pub const FAR: &str = "tunnel-far";
/// Naming [`FAR`] runs it too.
pub const FAR_WITH_LOSS: &str = "tunnel-loss";
pub const LARGE_TABLE: u32 = 1 << 20;
pub const MILLION: Entry = Entry {
    contender: Contender::Smartnat {
        mode: Mode::Xdp,
        max_flows: Some(LARGE_TABLE),
        baseline: None,
    },
    flows: 1_000_000,
    ..MANY
};
const DEFAULTS: Contender = Contender::Smartnat {
    mode: Mode::Auto,
    max_flows: None,
    baseline: None,
};
pub const MANY: Entry = Entry {
    contender: Contender::Smartnat {
        mode: Mode::Xdp,
        max_flows: None,
        baseline: None,
    },
    load: Load::Steady,
    family: Family::V4,
    flows: 100_000,
};
const FEW: Entry = Entry { flows: 8, ..MANY };
const TC: Contender = Contender::Smartnat {
    mode: Mode::Tc,
    max_flows: None,
    baseline: None,
};

pub const CASES: [Case; 22] = [
    against_nftables("xdp-hot", "8 flows", FEW, 6.0),
    Case {
        name: "xdp-limit",
        about: "8 flows, against a bare XDP redirect",
        method: Method::Packets([
            FEW,
            Entry {
                contender: Contender::Bare,
                ..FEW
            },
        ]),
        target: 0.75,
    },
    against_nftables("xdp-100k", "100,000 flows", MANY, 3.5),
    against_nftables(
        "xdp-100k-v6",
        "100,000 IPv6 flows",
        Entry {
            family: Family::V6,
            ..MANY
        },
        3.0,
    ),
    against_nftables(
        "xdp-new",
        "every packet opens a flow",
        Entry {
            load: Load::Opening,
            ..MANY
        },
        3.0,
    ),
    against_nftables(
        "xdp-denied",
        "sources outside 10,000 prefixes",
        Entry {
            load: Load::Denied,
            ..MANY
        },
        2.0,
    ),
    Case {
        name: "xdp-1m",
        about: "1,000,000 flows, against smartnat with 100,000",
        method: Method::Packets([MILLION, MANY]),
        target: 0.7,
    },
    against_nftables(
        "tc-100k",
        "100,000 flows in TC mode",
        Entry {
            contender: TC,
            ..MANY
        },
        1.5,
    ),
    Case {
        name: "tcp-bulk",
        about: "one TCP stream between real sockets",
        method: Method::Sockets(Work::Bulk, [DEFAULTS, Contender::Nftables]),
        target: 1.1,
    },
    Case {
        name: "tcp-connect",
        about: "short TCP connections between real sockets",
        method: Method::Sockets(Work::Connect, [DEFAULTS, Contender::Nftables]),
        target: 1.1,
    },
    Case {
        name: "tcp-return",
        about: "short TCP connections on the return path, against smartnat's own source NAT",
        method: Method::Sockets(Work::Connect, [Contender::Returning, DEFAULTS]),
        target: 0.91,
    },
    Case {
        name: "update-1k",
        about: "an API write among 1,000 Services, against kube-proxy",
        method: Method::Updates {
            objects: 1000,
            baseline: None,
        },
        target: 4.0,
    },
    Case {
        name: "update-10k",
        about: "the same among 10,000, against kube-proxy with 1,000",
        method: Method::Updates {
            objects: 10_000,
            baseline: None,
        },
        target: 1.5,
    },
    against_proxies(
        "http1",
        "HTTP/1.1 requests through the edge, against nginx, HAProxy and Traefik",
        web_load::Work::Http1,
    ),
    against_proxies(
        "http2-tls",
        "HTTP/2 requests under TLS, against the same",
        web_load::Work::Http2Tls,
    ),
    against_proxies(
        "tls-handshake",
        "a full handshake for each request, against the same",
        web_load::Work::Handshake,
    ),
    against_proxies(
        "tls-resume",
        "a resumed session for each request, against the same",
        web_load::Work::Resume,
    ),
    against_proxies(
        "http-bulk",
        "downloads under TLS, against the same",
        web_load::Work::Bulk,
    ),
    against_tunnels(
        "tunnel-bulk",
        "one stream through the outbound tunnel, against ssh -R and rathole",
        tunnel_load::Work::Bulk,
        1.2,
    ),
    against_tunnels(
        "tunnel-connect",
        "short connections through it, against the same",
        tunnel_load::Work::Connect,
        1.2,
    ),
    against_tunnels(
        FAR,
        "a download through it at 100 ms, against the direct path; also runs the next",
        tunnel_load::Work::Far { loss: 0.0 },
        0.8,
    ),
    against_tunnels(
        FAR_WITH_LOSS,
        "the same with 1% loss",
        tunnel_load::Work::Far { loss: 0.01 },
        0.8,
    ),
];

const fn against_tunnels(
    name: &'static str,
    about: &'static str,
    work: tunnel_load::Work,
    target: f64,
) -> Case {
    let baseline = None;
    Case {
        name,
        about,
        method: Method::Tunnels { work, baseline },
        target,
    }
}

const fn against_proxies(name: &'static str, about: &'static str, work: web_load::Work) -> Case {
    let baseline = None;
    Case {
        name,
        about,
        method: Method::Proxies { work, baseline },
        target: 0.9,
    }
}

const fn against_nftables(
    name: &'static str,
    about: &'static str,
    ours: Entry,
    target: f64,
) -> Case {
    let peer = Entry {
        contender: Contender::Nftables,
        ..ours
    };
    Case {
        name,
        about,
        method: Method::Packets([ours, peer]),
        target,
    }
}

impl Case {
    /// The same case with another smartnat binary as the peer. The goal is then to be no slower.
    pub fn against(mut self, binary: &'static Path) -> Self {
        match &mut self.method {
            Method::Packets([ours, peer]) => {
                *peer = Entry {
                    contender: ours.contender.run_from(binary),
                    ..*ours
                };
            }
            Method::Sockets(_, [ours, peer]) => *peer = ours.run_from(binary),
            Method::Updates { baseline, .. }
            | Method::Proxies { baseline, .. }
            | Method::Tunnels { baseline, .. } => {
                *baseline = Some(binary);
            }
        }
        Self {
            target: 1.0,
            ..self
        }
    }

    pub fn unit(&self) -> &'static str {
        match self.method {
            Method::Packets(_) => "ns/packet",
            Method::Sockets(Work::Bulk, _) => "ms/GB",
            Method::Sockets(Work::Connect, _) => "us/connection",
            Method::Updates { .. } => "ms/write",
            Method::Proxies { work, .. } => work.unit(),
            Method::Tunnels { work, .. } => work.unit(),
        }
    }
}

impl Entry {
    pub fn site(&self) -> Site {
        Site {
            family: self.family,
            protocol: Protocol::Udp,
            denying: self.load == Load::Denied,
        }
    }
}
