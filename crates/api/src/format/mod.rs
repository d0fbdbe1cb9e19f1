//! Declares a field once, for reading, for writing and for the CRD.
//!
//! A [`Format`] starts as a scalar, or as a struct from [`declare!`], and methods add defaults,
//! checks and rules to it. Unlike serde, reading goes on after an error, so that all are reported.

mod admission;
mod collection;
mod combinator;
pub mod object;
mod scalar;

pub use self::combinator::Format;
pub(crate) use self::object::declare;
pub use self::scalar::{any_object, choice, int_or_string, integer, scalar, string, text};
