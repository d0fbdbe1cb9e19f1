//! HTTP/1 on httparse.
//!
//! hyper is not used here. It accepts a request with both `Content-Length` and `Transfer-Encoding`
//! and hides the first, and its client costs a task and two channels for each connection.

mod body;
mod connection;
mod head;
#[cfg(test)]
mod tests;

pub use self::connection::{Connection, Extra, MAX_READ};
pub use self::head::{RequestHead, ResponseHead};
