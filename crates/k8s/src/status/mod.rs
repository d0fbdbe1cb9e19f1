//! Writes the status of objects, and records Events when their Ready condition changes.

mod held;
mod ingress_events;
mod moves;
pub mod publisher;
mod queue;
pub mod transition;
pub mod uninstall;
mod update;
pub mod writer;

#[cfg(test)]
mod tests;
