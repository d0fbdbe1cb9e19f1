//! The actions. Each has a `read`, which checks its `config` and gives what runs.

mod basic_auth;
mod compress;
mod cors;
mod forward_auth;
mod forward_internal;
pub mod headers;
mod htpasswd;
mod jwt;
mod rate_limit;
mod respond;
mod restrict_ips;
mod rewrite;
mod run;
mod substitution;
mod terminate_tls;
mod url;
mod vars;
mod webhook;

pub use self::compress::is_compressible;
pub use self::run::{Body, Message, Run};
use crate::compiler::Phase::{self, Connect, Request, Response};
use crate::compiler::{Compiler, Dialect};
use crate::error::unknown;
use crate::field::{Checked, Field};
use crate::value::Eval;
use crate::verdict::Verdict;

/// The type, the phases that it may be in, and the reader of its config.
type Kind = (
    &'static str,
    &'static [Phase],
    fn(&Field, &mut Compiler) -> Checked<Body>,
);

const NGROK: &[Kind] = &[
    ("add-headers", &[Request, Response], headers::read_add),
    ("basic-auth", &[Request], basic_auth::read),
    ("close-connection", &[Connect, Request], respond::read_close),
    ("compress-response", &[Response], compress::read),
    (
        "custom-response",
        &[Request, Response],
        respond::read_custom,
    ),
    ("deny", &[Connect, Request], respond::read_deny),
    (
        "forward-internal",
        &[Connect, Request],
        forward_internal::read,
    ),
    ("jwt-validation", &[Request], jwt::read),
    ("log", &[Connect, Request, Response], vars::read_log),
    ("rate-limit", &[Request], rate_limit::read),
    ("redirect", &[Request], rewrite::read_redirect),
    ("remove-headers", &[Request, Response], headers::read_remove),
    (
        "restrict-ips",
        &[Connect, Request, Response],
        restrict_ips::read,
    ),
    ("set-vars", &[Connect, Request, Response], vars::read_set),
    ("terminate-tls", &[Connect], terminate_tls::read),
    ("url-rewrite", &[Request], rewrite::read_url),
    ("verify-webhook", &[Request], webhook::read),
];

const GENERATED: &[Kind] = &[
    ("cors", &[Request], cors::read),
    ("forward-auth", &[Request], forward_auth::read),
    ("htpasswd-auth", &[Request], htpasswd::read),
    ("rewrite-path", &[Request], rewrite::read_path),
];

pub struct Configured {
    pub name: &'static str,
    pub body: Body,
}

pub fn read(field: &Field, compiler: &mut Compiler) -> Checked<Configured> {
    let object = field.object(&["type", "config"])?;
    let type_field = object.require("type", "the action's type, such as deny")?;
    let written = type_field.text()?;
    let generated = if compiler.dialect == Dialect::Generated {
        GENERATED
    } else {
        &[]
    };
    let kinds = || NGROK.iter().chain(generated);
    let Some((name, phases, read)) =
        kinds().find(|kind| kind.0.eq_ignore_ascii_case(written.trim()))
    else {
        return Err(type_field.error(unknown("action", &written, kinds().map(|kind| kind.0))));
    };
    if !phases.contains(&compiler.phase) {
        let phases: Vec<_> = phases.iter().map(|phase| phase.name()).collect();
        let (now, phases) = (compiler.phase.name(), phases.join(" or "));
        return Err(type_field.error(format!("{name} cannot run in {now}; move it to {phases}")));
    }
    Ok(Configured {
        name,
        body: read(&object.field("config"), compiler)?,
    })
}

impl Configured {
    pub fn run_without_io(&self, run: &mut Run) -> Eval<Verdict> {
        match &self.body {
            Body::Plain(action) => action.run(run),
            Body::WithIo(_) => Err("it can run only before a request is forwarded".to_owned()),
            Body::Setting => Ok(Verdict::Continue),
        }
    }
}
