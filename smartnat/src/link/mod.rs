//! The protocol between the agent and its edges, on a Unix socket in the state folder.
//!
//! Each side starts with a hello. The agent then sends the table, and later its differences. The edge
//! reports on each table that it has loaded, and offers its listeners after the first.
//!
//! A release may add fields to a message. A new message needs a new [`VERSION`], and is sent only to
//! a side whose hello has that version.

mod frame;
mod message;
mod shared;
mod table;
#[cfg(test)]
mod tests;

pub use self::frame::{Receiver, Sender, split};
pub use self::message::*;
pub use self::table::{Decoder, Encoder, differences};
