//! `cors`, as ingress-nginx's `enable-cors` behaves.

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ORIGIN,
    VARY,
};
use http::{HeaderName, HeaderValue, Method, StatusCode};

use super::headers::{self, MAX_HEADERS};
use super::run::{Action, Body, Run};
use crate::compiler::Compiler;
use crate::field::{Checked, Field};
use crate::state::Merge;
use crate::value::Eval;
use crate::verdict::{Answer, Verdict};

const MAX_ORIGINS: usize = 1024;

struct Cors {
    /// In lower case.
    origins: Vec<String>,
    headers: Vec<(HeaderName, HeaderValue)>,
}

pub fn read(config: &Field, _: &mut Compiler) -> Checked<Body> {
    let known = [
        "allow_origins",
        "allow_methods",
        "allow_headers",
        "expose_headers",
        "allow_credentials",
        "max_age",
    ];
    let config = config.object(&known)?;
    let origins = config
        .field("allow_origins")
        .items(MAX_ORIGINS)?
        .iter()
        .map(origin)
        .collect::<Checked<_>>()?;
    let mut headers = Vec::new();
    for (key, name) in [
        ("allow_methods", ACCESS_CONTROL_ALLOW_METHODS),
        ("allow_headers", ACCESS_CONTROL_ALLOW_HEADERS),
        ("expose_headers", ACCESS_CONTROL_EXPOSE_HEADERS),
    ] {
        let mut tokens = Vec::new();
        for field in config.field(key).items(MAX_HEADERS)? {
            headers::name(&field.text()?, &field)?;
            tokens.push(field.text()?.trim().to_owned());
        }
        let value = HeaderValue::try_from(tokens.join(", "))
            .ok()
            .filter(|value| !value.is_empty());
        headers.extend(value.map(|value| (name, value)));
    }
    if config.flag("allow_credentials", false)? {
        headers.push((
            ACCESS_CONTROL_ALLOW_CREDENTIALS,
            HeaderValue::from_static("true"),
        ));
    }
    let max_age = config.optional("max_age", |field| field.integer(0..=u32::MAX))?;
    headers.extend(max_age.map(|seconds| (ACCESS_CONTROL_MAX_AGE, seconds.into())));
    Ok(Body::plain(Cors { origins, headers }))
}

impl Action for Cors {
    fn run(&self, run: &mut Run) -> Eval<Verdict> {
        let head = &run.request()?.head;
        let is_preflight = head.method == Method::OPTIONS && head.headers.contains_key(ORIGIN);
        // `*` is never answered with the client's own origin, which would also allow credentials.
        let mut allowed = Some(HeaderValue::from_static("*"));
        if !self.origins.iter().any(|origin| origin == "*") {
            let origin =
                headers::single(&head.headers, "origin").filter(|origin| self.allows(origin));
            allowed = origin.and_then(|origin| HeaderValue::from_str(origin).ok());
            run.leave_for_response(VARY, HeaderValue::from_static("Origin"), Merge::Append);
        }
        if let Some(origin) = allowed {
            for (name, value) in [(ACCESS_CONTROL_ALLOW_ORIGIN, origin)]
                .into_iter()
                .chain(self.headers.iter().cloned())
            {
                run.leave_for_response(name, value, Merge::Replace);
            }
        }
        Ok(if is_preflight {
            Answer::new(StatusCode::NO_CONTENT, "Preflight").into()
        } else {
            Verdict::Continue
        })
    }
}

impl Cors {
    fn allows(&self, origin: &str) -> bool {
        let origin = origin.to_ascii_lowercase();
        let is_label = |label: &str| {
            !label.is_empty()
                && label
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        self.origins
            .iter()
            .any(|allowed| match allowed.split_once('*') {
                Some((scheme, parent)) => origin
                    .strip_prefix(scheme)
                    .and_then(|rest| rest.strip_suffix(parent))
                    .is_some_and(is_label),
                None => *allowed == origin,
            })
    }
}

fn origin(field: &Field) -> Checked<String> {
    let origin = field
        .text()?
        .trim()
        .trim_end_matches('/')
        .to_ascii_lowercase();
    let is_plain = |part: &str| !part.is_empty() && !part.contains(['*', '/', ' ']);
    let is_origin = origin.split_once("://").is_some_and(|(scheme, host)| {
        is_plain(scheme) && is_plain(host.strip_prefix("*.").unwrap_or(host))
    });
    if !is_origin && origin != "*" && origin != "null" {
        return Err(field.error("is not an origin; write * or one such as https://*.example.com"));
    }
    Ok(origin)
}
