//! Gives each pod of a backend set its [slot](smartnat_common::slots).
//!
//! The slots depend on the pods' addresses and ports alone, so every node finds the same ones.

use smartnat_common::hash;
use smartnat_common::policy::Backend;
use smartnat_common::slots::{MAX_LISTED, PAGE_SLOTS, SLOTS, SlotBitmap, SlotPage};

use crate::sync::tables::BackendSet;

/// A set of these pods, without its members. They must be sorted by address and port.
pub fn place(pods: &[Backend]) -> BackendSet {
    if !(2..=SLOTS as usize).contains(&pods.len()) {
        return BackendSet {
            active: (0..).zip(pods.iter().copied()).collect(),
            ..BackendSet::default()
        };
    }
    let mut placed = assign(pods);
    placed.sort_unstable_by_key(|(slot, _)| *slot);
    let slots: Vec<_> = placed.iter().map(|(slot, _)| *slot).collect();
    let mut set = BackendSet {
        active: (0..).zip(placed.iter().map(|(_, pod)| **pod)).collect(),
        ..BackendSet::default()
    };
    if slots.len() <= MAX_LISTED as usize {
        let pages = slots.chunks(PAGE_SLOTS as usize).map(SlotPage::new);
        set.pages = (0..).zip(pages).collect();
    } else {
        set.bitmap = Some(Box::new(SlotBitmap::new(&slots)));
    }
    set
}

/// Double hashing: of two pods that want one slot, the later one steps on to a free slot.
fn assign(pods: &[Backend]) -> Vec<(u16, &Backend)> {
    let mut taken = [false; SLOTS as usize];
    let mut placed = Vec::with_capacity(pods.len());
    for at_address in pods.chunk_by(|a, b| a.address == b.address) {
        for pod in at_address {
            // Each port of a Service has a set of its own, and under session affinity all must lead a
            // client to one pod. So the port counts only where the address does not tell pods apart.
            let port = if at_address.len() > 1 { pod.port } else { 0 };
            let hash = hash::client(&pod.address, port);
            // An odd step visits every slot.
            let (mut slot, step) = (hash::scale(hash, SLOTS), (hash % SLOTS) | 1);
            while std::mem::replace(&mut taken[slot as usize], true) {
                slot = (slot + step) % SLOTS;
            }
            placed.push((slot as u16, pod));
        }
    }
    placed
}
