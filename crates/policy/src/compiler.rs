//! What is known while one document is read.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::environment::{Bindings, SecretData};
use crate::error::excerpt;
use crate::needs::Needs;
use crate::pattern::Pattern;
use crate::value::Type;

/// The compiled size of all regular expressions of a document.
const MAX_PATTERN_BYTES: usize = 4 << 20;

const MAX_EXPRESSION_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Dialect {
    /// As a user wrote it.
    Ngrok,
    /// Compiled from annotations. It may also use the actions that only they need.
    Generated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Connect,
    Request,
    Response,
}

pub struct Compiler<'a> {
    pub dialect: Dialect,
    pub namespace: &'a str,
    /// `None` while a document is only checked.
    pub bindings: Option<&'a dyn Bindings>,
    pub phase: Phase,
    /// Whether the current rule has expressions.
    pub is_conditional: bool,
    pub needs: Needs,
    /// What the `set-vars` actions so far have set.
    pub vars: BTreeMap<String, Type>,
    /// Whether an expression reads `actions.*`. If none does, actions record nothing.
    pub reads_results: bool,
    pub rate_limits: usize,
    pattern_bytes: usize,
    expression_bytes: usize,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Connect => "on_tcp_connect",
            Self::Request => "on_http_request",
            Self::Response => "on_http_response",
        }
    }
}

impl<'a> Compiler<'a> {
    pub fn new(dialect: Dialect, namespace: &'a str, bindings: Option<&'a dyn Bindings>) -> Self {
        Self {
            dialect,
            namespace,
            bindings,
            phase: Phase::Connect,
            is_conditional: false,
            needs: Needs::default(),
            vars: BTreeMap::new(),
            reads_results: false,
            rate_limits: 0,
            pattern_bytes: 0,
            expression_bytes: 0,
        }
    }

    /// `None` where Secrets are not read.
    pub fn secret(&mut self, name: &str) -> Result<Option<Arc<SecretData>>, String> {
        check_name("a Secret", name)?;
        self.needs.secrets.insert(name.to_owned());
        self.bindings
            .map(|bindings| bindings.secret(name))
            .transpose()
    }

    /// Bounds what one document can make the agent parse.
    pub fn count_expression(&mut self, text: &str) -> Result<(), String> {
        if self.expression_bytes > MAX_EXPRESSION_BYTES {
            return Err(
                "the policy has over 256 KiB of expressions; shorten or split it".to_owned(),
            );
        }
        self.expression_bytes += text.len();
        Ok(())
    }

    pub fn pattern(&mut self, text: &str) -> Result<Pattern, String> {
        if self.pattern_bytes >= MAX_PATTERN_BYTES {
            return Err(
                "the policy has too many regular expressions; merge some, or use startsWith"
                    .to_owned(),
            );
        }
        let pattern = Pattern::new(text)?;
        self.pattern_bytes += pattern.size;
        Ok(pattern)
    }
}

pub fn check_name(what: &str, name: &str) -> Result<(), String> {
    let is_allowed =
        |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte);
    if (1..=253).contains(&name.len()) && name.bytes().all(is_allowed) {
        return Ok(());
    }
    let name = excerpt(name);
    Err(format!(
        "`{name}` is not the name of {what}; name one in the policy's own namespace"
    ))
}
