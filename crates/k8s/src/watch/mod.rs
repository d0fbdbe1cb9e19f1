//! Lists and watches one kind, as a stream of events or as a cache.

mod cache;
mod stream;

pub use self::cache::Cache;
pub use self::stream::{Event, Watch};
