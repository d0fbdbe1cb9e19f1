//! Conntrack and NAT: finding, tracking, opening and removing flows. Nothing here knows the hook.
//!
//! [`established::follow`] is the fast path, and [`decide`] the slow one.

mod admit;
mod advance;
mod backend;
mod backlog;
mod cache;
mod choice;
mod decide;
pub mod edge;
mod egress;
pub mod established;
mod evict;
mod export;
mod free_port;
pub mod gc;
pub mod import;
mod insert;
mod limits;
mod pair;
mod revalidate;
mod snat;
mod spoof;
mod table;
mod track;
pub mod unmapped;

pub use self::decide::decide;
pub use self::limits::charge_rate;
pub use self::table::is_confirmed;
