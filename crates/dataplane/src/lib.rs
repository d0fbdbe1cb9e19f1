//! Loads, attaches and pins the programs, writes their maps, and reads them back.
//!
//! One thread does all the writing. `handle` starts it, `worker` is its event loop, and
//! `reconciler` brings the hooks and maps to the newest plan. [`inspect`] reads the pinned maps from
//! any process.

mod address_grace;
mod bfd;
mod bypasses;
mod cleanup;
pub mod clock;
mod counters;
mod devices;
mod edge;
mod encoding;
pub mod floating;
mod gc;
mod handle;
mod held;
mod hooks;
mod host;
pub mod inspect;
mod install;
mod interfaces;
mod key;
mod loader;
pub mod netlink;
mod nic;
mod options;
mod pins;
mod placement;
mod pod_map;
mod reconciler;
pub mod replicas;
pub mod return_agent;
mod returns;
mod route_mtu;
mod settings;
mod snat;
mod sync;
mod sys;
mod timing;
mod worker;

pub use self::bfd::BfdReflector;
pub use self::cleanup::cleanup;
pub use self::counters::CounterMaps;
pub use self::handle::Dataplane;
pub use self::hooks::{Attachment, CLSACT_MINOR, Hooks, tc_obstacle};
pub use self::host::{Host, Kind, Neighbour, NextHop, Refusal, SnatSources, Traffic};
pub use self::key::Key;
pub use self::nic::{Advice, Nic};
pub use self::options::{Mode, Options};
pub use self::pins::{LINKS, Pins, require_bpffs};
pub use self::placement::xdp_obstacle;
pub use self::snat::{NODE_PORTS, default_ports};
pub use self::sys::tcx_programs;
pub use self::timing::Timing;
