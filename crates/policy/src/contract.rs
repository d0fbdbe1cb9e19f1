//! The crate's interface. Each part moves to a file of its own as it is written.
#![allow(unused_variables, dead_code, reason = "the bodies are not written yet")]

use std::sync::Arc;

use http::{HeaderValue, response};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Bindings, Finish, Io, Needs, Request, Scope, Verdict};

/// The rules of one policy.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Document {
    /// What `explain` and messages call it, such as `TrafficPolicy guard` or `annotations`.
    pub origin: Arc<str>,
    pub dialect: Dialect,
    /// JSON text, which takes a tenth of the memory of a parsed value.
    pub rules: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Dialect {
    /// As a user wrote it.
    Ngrok,
    /// Compiled from annotations. It may also use the actions that only they need.
    Generated,
}

/// What is wrong with one field of a policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// From the policy's root, such as `on_http_request[0].actions[1].config.status_code`.
    pub path: String,
    /// The cause and the remedy.
    pub message: String,
}

impl Document {
    /// `namespace` is that of the object which holds the rules.
    pub fn check(
        origin: &str,
        dialect: Dialect,
        namespace: &str,
        rules: &Value,
    ) -> Result<(Self, Needs), Vec<Error>> {
        let rules = rules.to_string().into();
        let origin = origin.into();
        Ok((
            Self {
                origin,
                dialect,
                rules,
            },
            Needs::default(),
        ))
    }
}

/// What a policy remembers from a request for its response. A new one allocates nothing.
#[derive(Debug, Default)]
pub struct State {
    /// The entries of `log` actions, for the access log.
    pub log: Vec<Value>,
    /// Set it to `Some` for `explain`: each rule then says what it did, no rate limit is charged,
    /// and no Secret is shown.
    pub trace: Option<Vec<Step>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// Such as `TrafficPolicy guard: on_http_request[0]`.
    pub rule: String,
    pub outcome: String,
}

/// The documents of one route, ready to run in order. It holds the state of rate limits, and caches.
pub struct Policy {
    unused: Option<HeaderValue>,
}

impl Policy {
    /// The error names the rule, the cause and the remedy, and holds nothing of a Secret.
    pub fn compile(documents: &[Document], bindings: &dyn Bindings) -> Result<Self, String> {
        Ok(Self { unused: None })
    }

    /// The `on_tcp_connect` rules. It never answers `Respond`. One connection can carry requests for
    /// many routes, so the edge runs it for each request of an HTTP route.
    pub fn on_connect(&self, scope: Scope, state: &mut State) -> Verdict {
        Verdict::Continue
    }

    pub async fn on_request(
        &self,
        scope: Scope<'_>,
        request: &mut Request,
        state: &mut State,
        io: &mut dyn Io,
    ) -> Verdict {
        Verdict::Continue
    }

    /// It also runs on a response that the request phase made, and then adds only the headers that
    /// request actions left for it, such as those of CORS.
    pub fn on_response(
        &self,
        scope: Scope,
        request: &Request,
        response: &mut response::Parts,
        state: &mut State,
    ) -> Finish {
        Finish {
            verdict: Verdict::Continue,
            encoding: None,
        }
    }
}

/// Turns users' text into a value in which `${` starts no expression.
pub fn literal(text: &str) -> String {
    let text = text.replace("${", "${'$'}{");
    match text.strip_suffix('$') {
        Some(rest) => format!("{rest}${{'$'}}"),
        None => text,
    }
}
