//! `forward-internal`.

use super::run::{Action, Body, IoAction, Run};
use super::url;
use crate::compiler::{Compiler, Phase};
use crate::environment::{BoxFuture, Io};
use crate::expr::Template;
use crate::field::{Checked, Field};
use crate::value::Eval;
use crate::verdict::Verdict;

struct Forward(Template);

/// With `on_error: continue`.
struct ForwardIfOnline(Template);

pub fn read(config: &Field, compiler: &mut Compiler) -> Checked<Body> {
    let config = config.object(&["url", "on_error", "binding"])?;
    config.optional("binding", |field| {
        field.choice("binding", &[("internal", ())])
    })?;
    let field = config.require("url", "one such as https://api.internal")?;
    let url = Template::read(&field, compiler)?;
    if let Some(text) = url.text() {
        compiler
            .needs
            .internal_hosts
            .insert(host(text).map_err(|message| field.error(message))?);
    }
    let continues = config.optional("on_error", |field| {
        field.choice("value", &[("halt", false), ("continue", true)])
    })?;
    match (continues, compiler.phase) {
        (Some(true), Phase::Connect) => Err(config
            .field("on_error")
            .error("continue works only in on_http_request; remove it")),
        (Some(true), _) => Ok(Body::with_io(ForwardIfOnline(url))),
        _ => Ok(Body::plain(Forward(url))),
    }
}

impl Action for Forward {
    fn run(&self, run: &mut Run) -> Eval<Verdict> {
        Ok(Verdict::Forward(target(&self.0, run)?.1))
    }
}

impl IoAction for ForwardIfOnline {
    fn run<'a>(&'a self, run: &'a mut Run, io: &'a mut dyn Io) -> BoxFuture<'a, Eval<Verdict>> {
        Box::pin(async move {
            let (url, host) = target(&self.0, run)?;
            if io.is_online(&host) {
                return Ok(Verdict::Forward(host));
            }
            run.record("forward_internal.url", || url);
            run.record_error(
                "forward_internal",
                Some(("Offline", "the host is missing, or has no ready pod")),
            );
            Ok(Verdict::Continue)
        })
    }
}

fn target(template: &Template, run: &Run) -> Eval<(String, String)> {
    let url = url::render(template, &run.facts())?;
    let host = host(&url).map_err(|message| format!("the url {message}"))?;
    Ok((url, host))
}

/// A name has one endpoint, so the scheme and the port choose nothing.
fn host(url: &str) -> Result<String, &'static str> {
    let url = url.trim().to_ascii_lowercase();
    let (scheme, rest) = url.split_once("://").unwrap_or(("https", &url));
    let rest = rest.strip_suffix('/').unwrap_or(rest);
    let (host, port) = rest.split_once(':').unwrap_or((rest, "443"));
    let is_label = |label: &str| {
        !label.is_empty()
            && label
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let is_valid = matches!(scheme, "http" | "https" | "tls" | "tcp")
        && port.parse::<u16>().is_ok()
        && host.len() <= 253
        && host
            .strip_suffix(".internal")
            .is_some_and(|name| name.split('.').all(is_label));
    if !is_valid {
        return Err(
            "does not name a .internal host; write one such as https://api.internal, with no path",
        );
    }
    Ok(host.to_owned())
}
