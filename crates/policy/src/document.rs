//! A policy that has been checked, as the agent hands it to the edge.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::compiler::{Compiler, Dialect};
use crate::error::Error;
use crate::needs::Needs;
use crate::rules::Rules;

const MAX_BYTES: usize = 1 << 20;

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

impl Document {
    /// `namespace` is that of the object which holds the rules.
    pub fn check(
        origin: &str,
        dialect: Dialect,
        namespace: &str,
        rules: &Value,
    ) -> Result<(Self, Needs), Vec<Error>> {
        let text = rules.to_string();
        if text.len() > MAX_BYTES {
            let message =
                "the policy is over 1 MiB; move its CIDRs to IPPolicies, or split it".to_owned();
            return Err(vec![Error {
                path: String::new(),
                message,
            }]);
        }
        let mut compiler = Compiler::new(dialect, namespace, None);
        Rules::read(rules, &mut compiler)?;
        Ok((
            Self {
                origin: origin.into(),
                dialect,
                rules: text.into(),
            },
            compiler.needs,
        ))
    }
}
