//! What the two ends of the outbound tunnel tell each other, and their own compilers.
//!
//! A connector sends its whole [`Wishes`], and the gateway sends an [`Answer`] to each. The two ends may
//! differ by a release, so each ignores the fields that it does not know. That opens nothing, since
//! a connector enforces its own rules too.

mod access;
mod link;
mod session;
mod wish;

pub use self::access::*;
pub use self::link::*;
pub use self::session::*;
pub use self::wish::*;
