//! The outbound tunnel.
