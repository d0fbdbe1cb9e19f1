//! Traffic policies: rules in ngrok's form, checked once and then run on connections and requests.
//!
//! Nothing here does I/O. [`Document::check`] needs only the rules, so the agent and `validate` use
//! it. [`Policy::compile`] also needs Secrets, so only the edge does.

mod contract;

pub use self::contract::*;
