//! What the agent and the edge tell each other: the table of hosts, and the edge's report on it.
//!
//! The two may differ by a release. So a field that was added later is left out while it has its
//! default, and the edge closes a host that has a field which it does not know.

mod report;
mod table;

pub use self::report::*;
pub use self::table::*;
