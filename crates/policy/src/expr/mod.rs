//! CEL expressions, and text with `${...}` in it.
//!
//! The `cel` crate parses, and supplies the standard functions. Its evaluator has no limit on cost
//! and looks every name up for each request. So its tree is lowered to one whose names are resolved,
//! and whose every step is charged to the request's budget.

mod facts;
mod functions;
mod library;
mod lower;
mod message;
mod node;
mod parse;
mod template;
mod tree;
mod user_agent;
mod variables;

pub use self::facts::Facts;
pub use self::message::hex;
pub use self::template::{Part, Template, literal};
pub use self::tree::Expr;
