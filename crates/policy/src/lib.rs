//! Traffic policies: rules in ngrok's form, checked once and then run on connections and requests.
//!
//! Nothing here does I/O. [`Document::check`] needs only the rules, so the agent and `validate` use
//! it. [`Policy::compile`] also needs Secrets, so only the edge does.

mod actions;
mod cidrs;
mod compiler;
mod connection;
mod document;
mod environment;
mod error;
mod expr;
mod field;
mod needs;
mod path;
mod pattern;
mod policy;
mod request;
mod rules;
mod state;
#[cfg(test)]
mod tests;
mod value;
mod verdict;

pub use self::actions::headers::HOP_BY_HOP;
pub use self::compiler::Dialect;
pub use self::connection::{ClientCertificate, Connection, Endpoint, Scope, Tls};
pub use self::document::Document;
pub use self::environment::{Bindings, BoxFuture, ClientSpecific, Io, SecretData, SourceList};
pub use self::error::Error;
pub use self::expr::literal;
pub use self::needs::{Needs, Pem, TerminateTls, TlsVersion};
pub use self::policy::Policy;
pub use self::request::Request;
pub use self::state::{Memory, State, Step};
pub use self::verdict::{Answer, Encoding, Finish, Verdict};
