//! What a policy keeps while one request is served.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use http::{HeaderName, HeaderValue};

use crate::value::{Eval, Value};
use crate::verdict::Encoding;

/// What all expressions of one request may cost, in the units of [`crate::value::STEP`].
const BUDGET: usize = 16 << 20;

/// What a policy remembers from a request for its response. A new one allocates nothing.
#[derive(Debug, Default)]
pub struct State {
    /// The entries of `log` actions, for the access log.
    pub log: Vec<serde_json::Value>,
    /// Set it to `Some` for `explain`: each rule then says what it did, no rate limit is charged,
    /// and no Secret is shown.
    pub trace: Option<Vec<Step>>,
    pub memory: Memory,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// Such as `TrafficPolicy guard: on_http_request[0]`.
    pub rule: String,
    pub outcome: String,
}

/// The part of a [`State`] that only policies read.
#[derive(Debug, Default)]
pub struct Memory {
    /// `vars.*` and `actions.*`, each with the number of its document.
    values: Vec<(u64, Arc<str>, Value)>,
    /// It is atomic only so that a reference to it may be held across an `await`.
    spent: AtomicUsize,
    pub(crate) response_headers: Vec<LateHeader>,
    /// The weight of what `log` actions have written.
    pub(crate) logged: usize,
    pub(crate) skips_response_rules: bool,
    pub(crate) encoding: Option<Encoding>,
}

/// A header that a request action leaves for the response.
#[derive(Debug)]
pub struct LateHeader {
    pub name: HeaderName,
    pub value: HeaderValue,
    pub merge: Merge,
}

#[derive(Clone, Copy, Debug)]
pub enum Merge {
    Replace,
    Append,
    AppendUnlessError,
}

impl Memory {
    /// Once it has failed, it fails for the rest of the request.
    pub(crate) fn charge(&self, cost: usize) -> Eval<()> {
        let spent = self.spent.load(Relaxed).saturating_add(cost);
        self.spent.store(spent, Relaxed);
        if spent > BUDGET {
            return Err("the policy's expressions cost too much for one request".to_owned());
        }
        Ok(())
    }

    pub(crate) fn get(&self, document: u64, name: &str) -> Option<&Value> {
        self.position(document, name)
            .map(|index| &self.values[index].2)
    }

    pub(crate) fn set(&mut self, document: u64, name: Arc<str>, value: Value) {
        match self.position(document, &name) {
            Some(index) => self.values[index].2 = value,
            None => self.values.push((document, name, value)),
        }
    }

    pub(crate) fn unset(&mut self, document: u64, name: &str) {
        if let Some(index) = self.position(document, name) {
            self.values.swap_remove(index);
        }
    }

    fn position(&self, document: u64, name: &str) -> Option<usize> {
        self.values
            .iter()
            .position(|entry| entry.0 == document && *entry.1 == *name)
    }
}
