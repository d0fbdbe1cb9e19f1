//! Objects from YAML and JSON files.

mod document;
mod finding;
mod kinds;
pub(crate) mod listing;
mod manifests;
pub(crate) mod reader;
#[cfg(test)]
mod tests;
pub mod watch;

pub use self::finding::{Finding, Place};
pub use self::manifests::Manifests;
pub use self::reader::read_text;
