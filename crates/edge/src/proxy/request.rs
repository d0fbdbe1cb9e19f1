//! Brings a request into the one form that routes, policies and upstreams all see.

use http::header::{COOKIE, EXPECT, HOST};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri, Version, request};
use smartnat_policy::Request;

use super::client::Client;
use crate::reason::{Reason, Refusal};

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");
const MAX_HOST_BYTES: usize = 255;

pub fn prepare(mut head: request::Parts, client: &Client) -> Result<Request, Refusal> {
    if head.method == Method::CONNECT {
        return Err(Reason::MethodNotAllowed.into());
    }
    let bad = |why| Reason::BadRequest.because(why);
    let authority = settle_authority(&mut head, client).map_err(bad)?;
    let host = authority.to_str().ok().and_then(host_name);
    let host = host.ok_or(bad("Host is not a host name"))?;

    let headers = &mut head.headers;
    let untrusted = headers.keys().filter(|name| is_untrusted(name));
    for name in untrusted.cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
    if head.version == Version::HTTP_2 {
        join_cookies(headers);
    }
    let [address, port] = client.header_values.clone();
    let scheme = if client.is_secure() { "https" } else { "http" };
    headers.insert(FORWARDED_FOR, address.clone());
    headers.insert(FORWARDED_HOST, authority);
    headers.insert(FORWARDED_PORT, port);
    headers.insert(FORWARDED_PROTO, HeaderValue::from_static(scheme));
    headers.insert(REAL_IP, address);
    Request::new(head, host).map_err(bad)
}

/// Leaves exactly one `Host`, which it returns, and only the path and the query in the URI.
fn settle_authority(
    head: &mut request::Parts,
    client: &Client,
) -> Result<HeaderValue, &'static str> {
    let mut values = head.headers.get_all(HOST).into_iter();
    let (header, None) = (values.next(), values.next()) else {
        return Err("there are two Host headers");
    };
    let is_asterisk = head.method == Method::OPTIONS && head.uri.path() == "*";
    if !head.uri.path().starts_with('/') && !is_asterisk {
        return Err("the path does not start with a slash");
    }
    let authority = match (head.uri.authority(), header) {
        (None, Some(header)) => return Ok(header.clone()),
        (Some(own), Some(header))
            if !header
                .as_bytes()
                .eq_ignore_ascii_case(own.as_str().as_bytes()) =>
        {
            return Err("Host differs from the host in the URL");
        }
        (Some(own), _) => HeaderValue::from_str(own.as_str()),
        (None, None) if head.version == Version::HTTP_10 => {
            HeaderValue::try_from(client.connection.local.to_string())
        }
        (None, None) => return Err("there is no Host header"),
    };
    let authority = authority.map_err(|_| "the URL's host is not a host name")?;
    head.headers.insert(HOST, authority.clone());
    head.uri = match head.uri.path_and_query() {
        Some(target) if !target.as_str().starts_with('?') => target.clone().into(),
        Some(query) => Uri::try_from(format!("/{query}")).map_err(|_| "the query is malformed")?,
        None => Uri::default(),
    };
    Ok(authority)
}

/// In lower case, without the port and a final dot.
pub fn host_name(authority: &str) -> Option<String> {
    let end = match authority.starts_with('[') {
        true => authority.find(']')? + 1,
        false => authority.find(':').unwrap_or(authority.len()),
    };
    let (host, port) = authority.split_at(end);
    let digits = port.strip_prefix(':').or(port.is_empty().then_some(""))?;
    let host = host.strip_suffix('.').unwrap_or(host);
    let is_host = match host.strip_prefix('[') {
        Some(rest) => rest
            .strip_suffix(']')?
            .parse::<std::net::Ipv6Addr>()
            .is_ok(),
        None => host.split('.').all(|label| {
            let is_plain = |it: u8| it.is_ascii_alphanumeric() || it == b'-' || it == b'_';
            !label.is_empty() && label.bytes().all(is_plain)
        }),
    };
    let has_port = digits.len() <= 5 && digits.bytes().all(|it| it.is_ascii_digit());
    (is_host && has_port && host.len() <= MAX_HOST_BYTES).then(|| host.to_ascii_lowercase())
}

/// Upstreams believe these of a proxy, so no client may send them. CGI and its heirs read an
/// underscore or a dot as a hyphen, which would let a client forge any header that a policy sets.
fn is_untrusted(name: &HeaderName) -> bool {
    let text = name.as_str();
    *name == EXPECT
        || matches!(text, "forwarded" | "proxy" | "x-real-ip" | "x-scheme")
        || text.starts_with("x-forwarded-")
        || text.starts_with("ssl-client-")
        || !text
            .bytes()
            .all(|it| it.is_ascii_alphanumeric() || it == b'-')
}

/// HTTP/2 may split `Cookie`, and HTTP/1 allows only one.
fn join_cookies(headers: &mut HeaderMap) {
    let crumbs = headers.get_all(COOKIE);
    if crumbs.iter().nth(1).is_some() {
        let crumbs: Vec<_> = crumbs.iter().map(HeaderValue::as_bytes).collect();
        if let Ok(joined) = HeaderValue::try_from(crumbs.join(&b"; "[..])) {
            headers.insert(COOKIE, joined);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_read_one_way_or_refused() {
        let same = [
            "a.example",
            "A.Example",
            "a.example.",
            "a.example:443",
            "a.example.:",
        ];
        for authority in same {
            assert_eq!(
                host_name(authority).as_deref(),
                Some("a.example"),
                "{authority}"
            );
        }
        assert_eq!(host_name("[::1]:80").as_deref(), Some("[::1]"));
        let refused = [
            "",
            ".",
            "a..b",
            "*.b",
            "ns/a.internal",
            "u@a",
            "a:b",
            "a:1:2",
            "[a]",
            "a b",
        ];
        for authority in refused {
            assert_eq!(host_name(authority), None, "{authority}");
        }
    }

    #[test]
    fn no_host_name_can_be_the_key_of_a_wildcard_or_an_internal_host() {
        let mut random = fastrand::Rng::with_seed(2);
        let alphabet: Vec<_> = "aB1.-_*/:[]@ é".chars().collect();
        for _ in 0..20_000 {
            let length = random.usize(..8);
            let pick = |_| alphabet[random.usize(..alphabet.len())];
            let authority: String = (0..length).map(pick).collect();
            if let Some(host) = host_name(&authority) {
                assert!(!host.contains(['*', '/', '@', ' ', 'B']), "{authority}");
                assert_eq!(host_name(&host), Some(host));
            }
        }
    }
}
