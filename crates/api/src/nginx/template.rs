//! Text with nginx's variables in it.

use smartnat_policy::literal;

use super::rules::REQUEST_ID;
use crate::field::quote;

const HOST_HEADER: &str = "getReqHeader('host').join(', ')";

/// Each variable, and the expression that has its value.
pub const VARIABLES: &[(&str, &str)] = &[
    ("args", "req.url.query"),
    ("best_http_host", HOST_HEADER),
    ("escaped_request_uri", "encodeUri(req.url.uri)"),
    ("host", "req.host"),
    ("is_args", "(req.url.query == '' ? '' : '?')"),
    ("pass_access_scheme", "req.url.scheme"),
    ("pass_port", "string(conn.server_port)"),
    ("proxy_add_x_forwarded_for", "conn.client_ip"),
    ("query_string", "req.url.query"),
    ("remote_addr", "conn.client_ip"),
    ("remote_port", "string(conn.client_port)"),
    ("req_id", REQUEST_ID),
    ("request_id", REQUEST_ID),
    ("request_method", "req.method"),
    ("request_uri", "req.url.uri"),
    ("scheme", "req.url.scheme"),
    ("server_name", "req.host"),
    ("server_port", "string(conn.server_port)"),
    ("ssl_client_escaped_cert", "encodeUri(conn.tls.client.pem)"),
    ("ssl_client_i_dn", "conn.tls.client.issuer"),
    ("ssl_client_s_dn", "conn.tls.client.subject"),
    (
        "ssl_client_verify",
        "(conn.tls.client.pem == '' ? 'NONE' : 'SUCCESS')",
    ),
    ("uri", "req.url.path"),
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template(Vec<Part>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Text(String),
    Expression(String),
}

impl Template {
    /// The error continues a sentence that starts with the text.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut parts, mut rest) = (Vec::new(), text);
        while let Some((before, after)) = rest.split_once('$') {
            let is_name = |it: char| it.is_ascii_alphanumeric() || it == '_';
            let braced = after.strip_prefix('{').and_then(|it| it.split_once('}'));
            let end = || after.find(|it| !is_name(it)).unwrap_or(after.len());
            let (name, tail) = braced.unwrap_or_else(|| after.split_at(end()));
            let known = name.chars().all(is_name).then(|| expression(name));
            let expression = known.flatten().ok_or_else(|| {
                let name = quote(&format!("${name}"));
                format!("has {name}, which is not a variable that smartnat has; remove it")
            })?;
            parts.extend((!before.is_empty()).then(|| Part::Text(before.into())));
            parts.push(Part::Expression(expression));
            rest = tail;
        }
        parts.extend((!rest.is_empty()).then(|| Part::Text(rest.into())));
        Ok(Self(parts))
    }

    /// Whether it means the same as this text.
    pub fn is(&self, text: &str) -> bool {
        Self::parse(text).is_ok_and(|it| it == *self)
    }

    /// `None` if it has a variable.
    pub fn constant(&self) -> Option<&str> {
        match &self.0[..] {
            [] => Some(""),
            [Part::Text(text)] => Some(text),
            _ => None,
        }
    }

    /// As a value in a policy.
    pub fn render(&self) -> String {
        let parts = self.0.iter().map(|part| match part {
            Part::Text(text) => literal(text),
            Part::Expression(expression) => format!("${{{expression}}}"),
        });
        parts.collect()
    }
}

fn expression(variable: &str) -> Option<String> {
    let variable = variable.to_ascii_lowercase();
    if let Some(header) = variable.strip_prefix("http_").filter(|it| !it.is_empty()) {
        let separator = if header == "cookie" { "; " } else { ", " };
        let header = header.replace('_', "-");
        return Some(format!("getReqHeader('{header}').join('{separator}')"));
    }
    let known = VARIABLES.iter().find(|(name, _)| *name == variable);
    known.map(|(_, expression)| (*expression).into())
}
