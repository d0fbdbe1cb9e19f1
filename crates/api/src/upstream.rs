//! Where the edge sends a route's requests, and the URLs that say so.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use crate::mapping::ServicePort;
use crate::values;

const NOT_A_URL: &str = "is not the URL of an upstream; write one like http://web:8080";
const LOCALHOST: &str = "localhost";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Upstream {
    /// The route's policy must answer or forward.
    None,
    /// Of the object's own namespace.
    Service { name: Arc<str>, port: ServicePort },
    /// An address, a Service of another namespace, or any other DNS name.
    Outside { host: Box<str>, port: u16 },
    /// An Ingress's backend that is not a Service.
    Resource,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    pub scheme: Scheme,
    /// In lower case. An address has no brackets.
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Tcp,
    Udp,
    Http,
    Https,
    Tls,
}

impl Url {
    /// Takes an origin, and the shorthands `HOST`, `HOST:PORT`, `SCHEME://` and `PORT`. Without a
    /// scheme it has `implied`, and without a host it is on localhost.
    pub fn parse(text: &str, implied: Scheme) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        let (scheme, rest) = match text.split_once("://") {
            Some((scheme, rest)) => (Scheme::named(scheme).ok_or(NOT_A_URL)?, rest),
            None if text.is_empty() => return Err(NOT_A_URL.into()),
            None => (implied, &*text),
        };
        let authority = rest.strip_suffix('/').unwrap_or(rest);
        if authority.contains(['/', '?', '#', '@']) {
            let complaint = "has more than a scheme, a host and a port; remove the rest, and \
                             change paths with a url-rewrite action";
            return Err(complaint.into());
        }
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !authority.ends_with(']') => (host, Some(port)),
            _ if !authority.is_empty() && authority.bytes().all(|it| it.is_ascii_digit()) => {
                ("", Some(authority))
            }
            _ => (authority, None),
        };
        let port = match (port, scheme) {
            (Some(port), _) => values::port(port).map_err(|_| NOT_A_URL)?,
            (None, Scheme::Http) => 80,
            (None, Scheme::Https) => 443,
            (None, _) => return Err(format!("has no port; write one like {scheme}://db:5432")),
        };
        let bracketed = host.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
        let host = match (bracketed, host.parse::<IpAddr>()) {
            (Some(inner), _) => {
                let address: Ipv6Addr = inner.parse().map_err(|_| NOT_A_URL)?;
                address.to_canonical().to_string()
            }
            (None, Ok(IpAddr::V4(address))) => address.to_string(),
            _ if host.is_empty() => LOCALHOST.into(),
            _ => values::hostname(host).map_err(|_| NOT_A_URL)?,
        };
        Ok(Self { scheme, host, port })
    }

    /// What it names for an object of `namespace`.
    pub fn upstream(&self, namespace: &str) -> Upstream {
        match own_service(&self.host, namespace).filter(|_| self.host != LOCALHOST) {
            Some(name) if self.host.parse::<IpAddr>().is_err() => Upstream::Service {
                name: name.into(),
                port: ServicePort::Number(self.port),
            },
            _ => Upstream::Outside {
                host: self.host.as_str().into(),
                port: self.port,
            },
        }
    }
}

/// The name and the namespace in `NAME.NAMESPACE` or `NAME.NAMESPACE.svc...`.
pub fn qualified_service(host: &str) -> Option<(&str, &str)> {
    let mut labels = host.split('.');
    let (name, namespace) = (labels.next()?, labels.next()?);
    (labels.next().is_none_or(|it| it == "svc")).then_some((name, namespace))
}

pub(crate) fn own_service<'a>(host: &'a str, namespace: &str) -> Option<&'a str> {
    match qualified_service(host) {
        Some((name, own)) => (own == namespace).then_some(name),
        None => (!host.contains('.')).then_some(host),
    }
}

impl Scheme {
    const NAMES: [(&str, Self); 5] = [
        ("tcp", Self::Tcp),
        ("udp", Self::Udp),
        ("http", Self::Http),
        ("https", Self::Https),
        ("tls", Self::Tls),
    ];

    pub fn is_tls(self) -> bool {
        matches!(self, Self::Https | Self::Tls)
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        let mut all = Self::NAMES.iter();
        all.find_map(|(known, scheme)| known.eq_ignore_ascii_case(name).then_some(*scheme))
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize].0)
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { scheme, host, port } = self;
        match host.contains(':') {
            true => write!(f, "{scheme}://[{host}]:{port}"),
            false => write!(f, "{scheme}://{host}:{port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shorthands_are_spelt_out_and_only_own_services_are_inside() {
        for (text, expected, is_inside) in [
            ("HTTP://Web:8080/", "http://web:8080", true),
            ("web.shop", "http://web.shop:80", true),
            (
                "https://web.shop.svc.cluster.local.",
                "https://web.shop.svc.cluster.local:443",
                true,
            ),
            ("web.other:81", "http://web.other:81", false),
            (
                "web.shop.example.com",
                "http://web.shop.example.com:80",
                false,
            ),
            ("https://", "https://localhost:443", false),
            ("8080", "http://localhost:8080", false),
            (
                "tls://[2001:DB8::1]:5432",
                "tls://[2001:db8::1]:5432",
                false,
            ),
            ("[::ffff:192.0.2.1]", "http://192.0.2.1:80", false),
        ] {
            let url = Url::parse(text, Scheme::Http).unwrap();
            assert_eq!(url.to_string(), expected);
            let upstream = url.upstream("shop");
            assert_eq!(
                matches!(upstream, Upstream::Service { .. }),
                is_inside,
                "{text}"
            );
        }
        for text in [
            "",
            "tcp://db",
            "web/a",
            "a@web",
            "ftp://web",
            "web:0",
            "::1",
            "a b",
        ] {
            assert!(Url::parse(text, Scheme::Http).is_err(), "{text}");
        }
    }

    #[test]
    fn what_is_accepted_reads_back_the_same() {
        let parts = [
            "http", "tls", "://", ":", "[", "]", "::1", "80", ".", "web", "/", "é", "-",
        ];
        let (mut random, mut accepted) = (fastrand::Rng::with_seed(14), 0);
        for _ in 0..20_000 {
            let count = random.usize(..6);
            let text: String = (0..count).map(|_| random.choice(parts).unwrap()).collect();
            if let Ok(url) = Url::parse(&text, Scheme::Http) {
                accepted += 1;
                assert_eq!(Url::parse(&url.to_string(), Scheme::Tcp), Ok(url), "{text}");
            }
        }
        assert!(accepted > 1000, "{accepted}");
    }
}
