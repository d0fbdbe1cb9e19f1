//! Value types. Each has a parser, which flags use too, and beside it the format that adds its
//! schema and its CEL rule.
//!
//! A parser's error continues a sentence that starts with the value.

mod address;
mod bgp;
mod duration;
mod host;
mod name;
mod number;

pub use self::address::*;
pub use self::bgp::*;
pub use self::duration::*;
pub use self::host::*;
pub use self::name::*;
pub use self::number::*;
pub use crate::protocol::{protocol, service_protocol};
