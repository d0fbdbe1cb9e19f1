//! The table as the proxy serves it: hosts with their certificates, policies and pods.

mod certificate;
mod compile;
mod host;
mod loader;
mod memo;
mod scope;
mod sources;
mod termination;

pub use self::certificate::add_roots;
pub use self::host::{Backend, CHALLENGE_PATH, Host, Route, RoutePolicy, Routing};
pub use self::loader::{Loaded, Loader};
pub use self::sources::SourceList;
pub use self::termination::SettingsId;
