//! Objects from YAML and JSON files.

mod content;
mod document;
mod finding;
mod kinds;
mod lease;
pub(crate) mod listing;
mod manifests;
mod notifications;
pub(crate) mod reader;
mod secrets;
#[cfg(test)]
mod tests;
mod update;
pub mod watch;

pub use self::finding::{Finding, Place};
pub use self::manifests::Manifests;
pub use self::reader::read_text;
