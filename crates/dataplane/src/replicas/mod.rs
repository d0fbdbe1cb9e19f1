//! The kernel's side of flow replication: reading changes, scanning the tables, and importing.
//!
//! Open any of these only once the dataplane has started, since a start may replace the programs
//! and resize the tables.

mod exports;
mod importer;
mod scan;

pub use self::exports::Exports;
pub use self::importer::Importer;
pub use self::scan::{Scan, Scope};
