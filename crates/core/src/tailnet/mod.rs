//! The plans of the pods that run beside tailscaled, and what the controller tells those pods.

pub mod egress;
mod forward;
pub mod gateway;
pub mod ingress;
mod peers;
#[cfg(test)]
mod tests;
