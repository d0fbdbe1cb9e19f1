//! The `state` of a node in a pool's status.

use std::fmt;

use smartnat_api::pool::PoolNode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Active,
    Standby,
    Syncing,
    Drained,
    /// It can announce none of the addresses.
    Unavailable,
    Down,
}

impl State {
    pub fn is_of(self, entry: &PoolNode) -> bool {
        entry.state == self.to_string()
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
