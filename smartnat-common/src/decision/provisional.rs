//! Which UDP flows stay evictable after their client has confirmed them.
//!
//! UDP has no handshake, so a forged source that never sees a reply can send all that a real one
//! does. What tells a flood from the streams before it is when its flows were opened. A flow that
//! is opened while ports, table or `maxFlows` run short is *provisional*, and makes room for later
//! ones. A flow that was opened before keeps its port.

use super::evict::reserve_start;
use crate::counters::Usage;
use crate::node::Settings;
use crate::policy::ObjectConfig;

/// A flow whose first draws of a port all collide finds the ports short. That marks about a fifth
/// of the flows that fill a pod's ports.
const COLLISIONS: u32 = 4;
/// A shortage of ports is over when so many random ones are all free. That hardly ever happens while
/// three quarters are taken.
pub const PROBES: u32 = 8;

/// Whether the last quarter of the object's `maxFlows`, or of the table, has begun. Until its last
/// sixteenth, the table counts only for an object that has half of its share. `family` is 0 for IPv4
/// and 1 for IPv6.
#[inline(always)]
pub fn is_crowded(
    settings: &Settings,
    family: usize,
    fill: u32,
    object: &ObjectConfig,
    usage: Usage,
) -> bool {
    let is_in_last_quarter = |used: u32, most: u32| used >= most - most / 4;
    let table = settings.max_flows[family % 2];
    let shares = u64::from(usage.flows) * u64::from(settings.objects);
    (object.max_flows != 0 && is_in_last_quarter(usage.active(), object.max_flows))
        || (is_in_last_quarter(fill, table) && shares >= u64::from(table / 2))
        || fill >= reserve_start(table)
}

/// Whether a flow that has drawn so many taken ports finds them short. On a quiet node that
/// is only bad luck.
#[inline(always)]
pub fn are_ports_short(settings: &Settings, fill: u32, collisions: u32) -> bool {
    collisions >= COLLISIONS && !is_quiet(settings, fill)
}

/// Whether a table with this `fill` has too few flows for any pod's ports to be short.
#[inline(always)]
pub fn is_quiet(settings: &Settings, fill: u32) -> bool {
    fill < settings.snat_ports / 2
}
