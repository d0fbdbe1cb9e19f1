//! Two promises about every release: what was written against it keeps working, and what was stored
//! with it opens whole.
//!
//! No test here lists what a release offers. Each asks the release's own binary or tree, and
//! compares the answer with this tree's. `xtask/src/test/compat.rs` names and builds the releases.

mod build;
mod command_line;
mod compare;
mod examples;
mod install;
mod outputs;
mod rollout;
mod takeover;
