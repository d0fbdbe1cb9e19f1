//! Writes the status of objects, and records Events when their Ready condition changes.

pub mod publisher;
mod queue;
pub mod transition;
mod update;
pub mod writer;

#[cfg(test)]
mod tests;
