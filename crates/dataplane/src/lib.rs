//! Loads, attaches and pins the programs, writes their maps, and reads them back.
//!
//! One thread owns all of that. The rest of the agent hands it plans and watches its state.

mod address_grace;
mod cleanup;
pub mod clock;
mod counters;
mod devices;
mod gc;
mod handle;
mod hooks;
mod host;
pub mod inspect;
mod install;
mod interfaces;
mod object;
mod options;
mod pins;
mod placement;
mod settings;
mod sync;
mod timing;
mod worker;

pub use self::cleanup::cleanup;
pub use self::counters::CounterMaps;
pub use self::gc::run_flow_op;
pub use self::handle::Dataplane;
pub use self::hooks::{Attachment, CLSACT_MINOR, Hooks};
pub use self::host::{Host, Kind, Neighbour, Way};
pub use self::object::{FLOWS, NEXT_FLOWS, TEND, pinned};
pub use self::options::{Mode, Options};
pub use self::pins::{LINKS, MAPS, PROGRAMS, Pins, require_bpffs};
pub use self::placement::xdp_obstacle;
pub use self::settings::{NODE_PORTS, default_ports};
pub use self::sync::decode_name;
pub use self::timing::Timing;
