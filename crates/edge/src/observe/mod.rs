//! Counters, metrics and the access log.

mod access_log;
mod metrics;
mod stats;

pub use self::access_log::{AccessLog, Entry};
pub use self::metrics::{Figures, Metrics};
pub use self::stats::{Registry, Stats};
