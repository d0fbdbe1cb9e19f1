//! The sessions of a gateway, as its edge tells its agent.

use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::wish::{Answer, ByWish, Wishes};

/// The number of the edge's connection to the agent, and the edge's own number for the session.
pub type SessionId = (u64, u64);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    pub account: Arc<str>,
    /// The name of its key.
    pub key: Arc<str>,
    /// The replicas of one connector have the same.
    pub site: Arc<str>,
    /// The replica's own name.
    pub connector: Arc<str>,
    pub peer: SocketAddr,
    pub carrier: Arc<str>,
    /// What it asks for ends a while after the site has gone silent.
    pub is_transient: bool,
    /// It is being replaced, and its wishes may be outdated.
    pub is_draining: bool,
    /// Counts the versions of its wishes.
    pub serial: u64,
    /// `None` until the connector has listed its objects.
    pub wishes: Option<Arc<Wishes>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answers {
    /// That of the wishes.
    pub serial: u64,
    pub items: ByWish<Answer>,
}

/// One session, as commands show it at either end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SessionStatus {
    pub account: String,
    pub key: String,
    pub connector: String,
    /// The address of the other end.
    pub peer: String,
    pub carrier: String,
    pub is_draining: bool,
    pub round_trip_ms: Option<f64>,
    pub streams: u64,
}

impl Session {
    /// The wishes that count. A transient site says goodbye with empty ones, once it has drained.
    pub fn current_wishes(&self) -> Option<&Wishes> {
        let wishes = self.wishes.as_deref()?;
        (!self.is_draining || self.is_transient && wishes.items.is_empty()).then_some(wishes)
    }
}
