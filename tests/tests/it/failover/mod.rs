//! Addresses that smartnat announces itself, on several nodes.

mod lab;
