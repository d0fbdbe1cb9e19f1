//! Snippets are never run. Their header lines and `return` are translated, and any other line is refused.

mod lexer;
#[cfg(test)]
mod tests;

use super::headers::{self, Headers};
use super::proxy;
use super::reply::Reply;
use super::settings::Settings;
use super::template::Template;
use crate::field::quote;

const MAX_BYTES: usize = 64 * 1024;
const MAX_WORDS: usize = 300;

/// Request headers, with the values that the edge gives them anyway.
type Known = &'static [(&'static str, &'static [&'static str])];

const BOILERPLATE: Known = &[
    (
        "connection",
        &[
            "",
            "upgrade",
            "keep-alive",
            "$connection_upgrade",
            "$http_connection",
        ],
    ),
    ("upgrade", &["websocket", "$http_upgrade"]),
    (
        "x-forwarded-for",
        &["$remote_addr", "$proxy_add_x_forwarded_for"],
    ),
    (
        "x-forwarded-host",
        &["$host", "$http_host", "$best_http_host"],
    ),
    ("x-forwarded-port", &["$server_port", "$pass_port"]),
    ("x-forwarded-proto", &["$scheme", "$pass_access_scheme"]),
    ("x-real-ip", &["$remote_addr"]),
];

/// What only the service of `auth-url` gets.
const AUTH_BOILERPLATE: Known = &[
    ("x-forwarded-method", &["$request_method"]),
    ("x-forwarded-uri", &["$request_uri"]),
    ("x-original-method", &["$request_method"]),
    ("x-original-uri", &["$request_uri"]),
    ("x-original-url", &["$scheme://$http_host$request_uri"]),
];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Snippet {
    pub headers: Headers,
    pub upstream_host: Option<Box<str>>,
    /// The first `return`.
    pub reply: Option<Reply>,
}

impl Snippet {
    pub fn read(settings: &Settings) -> Self {
        let mut snippet = Self::default();
        for name in ["server-snippet", "configuration-snippet"] {
            let Some(field) = settings.field(name) else {
                continue;
            };
            let text = field.text().unwrap_or_default();
            match snippet.extend(&text) {
                Err(complaint) => field.reject(complaint),
                Ok(()) if name == "server-snippet" && !text.is_empty() => {
                    settings.warn(
                        &field,
                        "applies to the paths of this Ingress, not to its whole host",
                    );
                }
                Ok(()) => {}
            }
        }
        snippet
    }

    fn extend(&mut self, text: &str) -> Result<(), String> {
        let too_long = || {
            format!("has over {MAX_BYTES} bytes or {MAX_WORDS} words; write it as a TrafficPolicy")
        };
        if text.len() > MAX_BYTES {
            return Err(too_long());
        }
        let directives = lexer::directives(text)?;
        if directives.iter().map(Vec::len).sum::<usize>() > MAX_WORDS {
            return Err(too_long());
        }
        directives.iter().try_for_each(|words| {
            let words: Vec<_> = words.iter().map(String::as_str).collect();
            let applied = self.apply(&words);
            applied.map_err(|complaint| format!("its line {} {complaint}", quote(&words.join(" "))))
        })
    }

    fn apply(&mut self, words: &[&str]) -> Result<(), String> {
        match *words {
            ["proxy_http_version", "1.1"] | ["proxy_cache_bypass", "$http_upgrade"] => {}
            ["proxy_set_header" | "grpc_set_header", name, value] => {
                self.set_request(name, value)?
            }
            ["proxy_hide_header", name] => self.headers.hide_response(&headers::name(name)?),
            ["add_header", name, value] | ["add_header", name, value, "always"] => {
                let (name, value) = (headers::name(name)?, headers::value(value)?);
                self.headers.add_response(&name, value, words.len() == 4);
            }
            ["more_set_headers", ref lines @ ..] => {
                for (name, value) in header_lines(lines)? {
                    self.headers
                        .set_response(&headers::name(name)?, headers::value(value)?);
                }
            }
            ["more_clear_headers", ref lines @ ..] => {
                for (name, _) in header_lines(lines)? {
                    self.headers
                        .set_response(&headers::name(name)?, Template::default());
                }
            }
            ["more_set_input_headers", ref lines @ ..] => {
                for (name, value) in header_lines(lines)? {
                    self.set_request(name, value)?;
                }
            }
            ["more_clear_input_headers", ref lines @ ..] => {
                for (name, _) in header_lines(lines)? {
                    self.set_request(name, "")?;
                }
            }
            ["return", ref arguments @ ..] => {
                _ = self.reply.get_or_insert(Reply::parse(arguments)?)
            }
            _ => return Err(
                "is not a plain header line or return; remove it, or write it as a TrafficPolicy"
                    .into(),
            ),
        }
        Ok(())
    }

    fn set_request(&mut self, name: &str, value: &str) -> Result<(), String> {
        if name.eq_ignore_ascii_case("host") {
            self.upstream_host = proxy::upstream_host(value)?;
        } else if !is_among(BOILERPLATE, name, value) {
            self.headers
                .set_request(&headers::name(name)?, headers::value(value)?);
        }
        Ok(())
    }
}

/// For `auth-snippet`, where nothing can be translated.
pub fn check_is_boilerplate(text: &str) -> Result<(), String> {
    let is_boilerplate = |words: &Vec<String>| {
        matches!(&words[..], [directive, name, value] if directive == "proxy_set_header"
            && [BOILERPLATE, AUTH_BOILERPLATE].iter().any(|it| is_among(it, name, value)))
    };
    match lexer::directives(text)?.iter().all(is_boilerplate) {
        true => Ok(()),
        false => {
            Err("changes the request to the service, which is not supported; remove it".into())
        }
    }
}

fn is_among(known: Known, name: &str, value: &str) -> bool {
    let values = known.iter().filter(|it| it.0.eq_ignore_ascii_case(name));
    (values.flat_map(|it| it.1)).any(|it| it.eq_ignore_ascii_case(value))
}

/// The arguments of the `more_` directives, each `Name: value` or a bare name.
fn header_lines<'a>(lines: &[&'a str]) -> Result<Vec<(&'a str, &'a str)>, String> {
    if lines.is_empty() || lines.iter().any(|it| it.starts_with('-')) {
        return Err("has an option, or no header; give only \"Name: value\"".into());
    }
    let lines = lines
        .iter()
        .map(|it| it.split_once(':').unwrap_or((it, "")));
    Ok(lines
        .map(|(name, value)| (name.trim(), value.trim()))
        .collect())
}
