//! The one Event for all the addresses of a pool that have changed hands.

use std::collections::BTreeSet;

use smartnat_api::pool::AddressOwners;
use smartnat_core::ownership::Cause;

const MAX_NAMED: usize = 4;

/// `None` if no address has moved. One that is new has not.
pub fn note(old: &[AddressOwners], new: &[AddressOwners]) -> Option<String> {
    let elected = format!("{:?}", Cause::Elected);
    let moved = new.iter().filter_map(|new| {
        let old = old.iter().find(|old| old.address == new.address);
        // The status may have shown the address without an owner in between.
        let has_moved = old.map_or(new.reason != elected, |old| old.nodes != new.nodes);
        has_moved.then_some((old, new))
    });
    let moved: Vec<_> = moved.collect();
    let ((old, first), others) = moved.split_first()?;
    let from = old.map_or(String::new(), |it| format!(" from {}", it.nodes.join(",")));
    let (address, to) = (first.address, first.nodes.join(","));
    let mut note = format!("{address} moved{from} to {to}");
    // Under BGP a node may only have left, and the reason is then of an earlier change.
    if old.is_none_or(|old| first.nodes.iter().any(|it| !old.nodes.contains(it))) {
        note += &format!(" ({})", first.reason);
    }
    if !others.is_empty() {
        let nodes: BTreeSet<_> = others.iter().flat_map(|it| &it.1.nodes).collect();
        let nodes: Vec<_> = nodes.into_iter().take(MAX_NAMED).cloned().collect();
        note += &format!(", and others to {}", nodes.join(","));
    }
    Some(note)
}
