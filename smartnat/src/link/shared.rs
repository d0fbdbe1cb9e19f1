//! The large values that many hosts may share: source lists, and the rules of policies. Each crosses
//! the link once, and is shared in the edge as it is in the agent.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Weak};

use serde::{Deserialize, Serialize};
use smartnat_core::edge::Host;
use smartnat_core::plan::Sources;

/// Smaller ones stay in their host.
const MIN_PREFIXES: usize = 16;
const MIN_TEXT_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shared {
    Sources(Sources),
    Rules(Arc<str>),
}

/// Where a host has such a value.
pub enum Place<'a> {
    Sources(&'a mut Sources),
    Rules(&'a mut Arc<str>),
}

/// Tells whether a value is still in use, and keeps its address from being reused until then.
pub enum Trace {
    Sources(Weak<dyn Send + Sync>),
    Rules(Weak<str>),
}

/// Their order is part of the protocol.
pub fn places(host: &mut Host) -> Vec<Place<'_>> {
    let mut places = Vec::new();
    for route in &mut host.routes {
        places.push(Place::Sources(&mut route.sources));
        if let Some(policy) = route.policy.as_mut().map(Arc::make_mut) {
            places.extend(policy.ip_policies.values_mut().map(Place::Sources));
            places.extend((policy.documents.iter_mut()).map(|it| Place::Rules(&mut it.rules)));
        }
    }
    places
}

impl Place<'_> {
    /// Takes a large value out. What it leaves admits nobody, or does not compile.
    pub fn take(&mut self) -> Option<(Shared, Trace)> {
        match self {
            Self::Sources(sources) => {
                let trace: Weak<dyn Send + Sync> = match sources {
                    Sources::Only(it) if it.len() >= MIN_PREFIXES => Arc::downgrade(it) as _,
                    Sources::Rules(it) if it.len() >= MIN_PREFIXES => Arc::downgrade(it) as _,
                    _ => return None,
                };
                let sources = std::mem::replace(*sources, Sources::Only(Arc::default()));
                Some((Shared::Sources(sources), Trace::Sources(trace)))
            }
            Self::Rules(rules) if rules.len() >= MIN_TEXT_BYTES => {
                let trace = Trace::Rules(Arc::downgrade(rules));
                Some((Shared::Rules(std::mem::replace(*rules, "".into())), trace))
            }
            Self::Rules(_) => None,
        }
    }

    /// `None` if the value is of the other kind.
    pub fn put(&mut self, shared: &Shared) -> Option<()> {
        match (self, shared) {
            (Self::Sources(place), Shared::Sources(sources)) => **place = sources.clone(),
            (Self::Rules(place), Shared::Rules(rules)) => **place = rules.clone(),
            _ => return None,
        }
        Some(())
    }
}

impl Shared {
    pub fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        match self {
            Self::Sources(Sources::Everyone) => {}
            Self::Sources(Sources::Only(prefixes)) => prefixes.hash(&mut hasher),
            Self::Sources(Sources::Rules(rules)) => rules.hash(&mut hasher),
            Self::Rules(rules) => rules.hash(&mut hasher),
        }
        hasher.finish()
    }
}

impl Trace {
    pub fn address(&self) -> usize {
        match self {
            Self::Sources(weak) => weak.as_ptr().addr(),
            Self::Rules(weak) => weak.as_ptr().addr(),
        }
    }

    pub fn is_in_use(&self) -> bool {
        match self {
            Self::Sources(weak) => weak.strong_count() > 0,
            Self::Rules(weak) => weak.strong_count() > 0,
        }
    }
}
