//! Traffic policies: rules in ngrok's form, checked once and then run on connections and requests.
//!
//! Nothing here does I/O. [`Document::check`] needs only the rules, so the agent and `validate` use
//! it. [`Policy::compile`] also needs Secrets, so only the edge does.

mod connection;
mod contract;
mod environment;
mod needs;
mod path;
mod request;
mod verdict;

pub use self::connection::{ClientCertificate, Connection, Endpoint, Scope, Tls};
pub use self::contract::*;
pub use self::environment::{Bindings, BoxFuture, Io, SecretData, SourceList};
pub use self::needs::{Needs, Pem, TerminateTls, TlsVersion};
pub use self::request::Request;
pub use self::verdict::{Answer, Encoding, Finish, Verdict};
