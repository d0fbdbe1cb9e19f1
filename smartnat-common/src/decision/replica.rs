//! Which flows and changes a node exports, and what a replica does to the flow that is here.

use core::time::Duration;

use crate::address::Address;
use crate::clock::ticks;
use crate::floating::Failover;
use crate::flow::{Flow, State, flag, phase};
use crate::lifecycle::{FINS, RESETS};
use crate::replica::{Replica, kind};

/// Two nodes' deadlines for the same packet differ by less, for rounding and the time on the way.
pub const SKEW: i32 = ticks(Duration::from_millis(250)).cast_signed();
/// A flow that has been silent for so much longer than another is the stale one.
const CLEARLY_LONGER: i32 = ticks(Duration::from_secs(5)).cast_signed();

/// The address that the outside sees.
#[inline(always)]
pub fn public_address<A>(original: &Flow<A>) -> &A {
    if original.state.has(flag::EGRESS) {
        &original.to.src
    } else {
        &original.key.dst
    }
}

/// Whether both directions of a flow can go through another node.
#[inline(always)]
pub fn can_move<A: Address>(original: &Flow<A>, mut is_floating: impl FnMut(&A) -> bool) -> bool {
    let has_own_source =
        !original.state.has(flag::EGRESS) && original.to.src.difference(&original.key.src) != 0;
    is_floating(public_address(original)) && (!has_own_source || is_floating(&original.to.src))
}

/// The kind of replica that a change of state calls for. `export` is that of [`Failover`].
#[inline(always)]
pub fn kind_of_change(before: State, after: State, export: u32) -> Option<u8> {
    let lowest = match export {
        Failover::EXPORT_NONE => return None,
        Failover::EXPORT_ANSWERED => phase::ANSWERED,
        _ => phase::ESTABLISHED,
    };
    // A handshake that is refused or reset may be part of a flood, and no peer has to know.
    if after.phase < lowest || (before.phase < lowest && after.phase == phase::CLOSED) {
        return None;
    }
    let starts = after.phase != phase::CLOSED
        && (before.phase != after.phase || before.flags & !after.flags != 0);
    Some(if starts { kind::STARTED } else { kind::CHANGED })
}

/// The state of a flow after a replica of it. Only a start goes back on a FIN or a reset, so other
/// replicas may come late, twice and in any order.
#[inline(always)]
pub fn merge(local: State, is_carried: bool, replica: &Replica) -> State {
    // Either may be about an earlier connection with the same tuples.
    let is_doubtful = replica.kind == kind::SCANNED
        && (replica.carried == 0
            || (replica.phase == phase::CLOSED && local.phase < phase::ESTABLISHED));
    if is_carried && is_doubtful {
        return local;
    }
    let ends = if local.has(flag::TCP) {
        FINS | RESETS
    } else {
        0
    };
    let mut merged = local;
    let starts_over = replica.kind == kind::STARTED
        && (local.phase == phase::CLOSED || replica.phase == phase::ESTABLISHED);
    if starts_over {
        merged.flags &= !ends;
        merged.phase = replica.phase;
    }
    merged.flags |= replica.flags & ends;
    merged.phase = merged.phase.max(replica.phase);
    // Requests and replies may pass different nodes, and each then sees one FIN.
    if merged.flags & ends & FINS == FINS {
        merged.phase = phase::CLOSED;
    }
    merged
}

/// Whether an open flow that is here keeps a tuple which an open replica has too. `lead` is by how
/// many ticks its last packet came after the replica's.
#[inline(always)]
pub const fn wins_clash(is_carried: bool, lead: i32) -> bool {
    if is_carried {
        lead >= -CLEARLY_LONGER
    } else {
        lead > CLEARLY_LONGER
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;
    use crate::flow::phase::{ANSWERED, CLOSED, ESTABLISHED, OPENING};
    use crate::replica::direction;

    fn tcp(phase: u8, flags: u8) -> State {
        State {
            flags: flags | flag::TCP,
            phase,
            ..State::default()
        }
    }

    fn sent(kind: u8, state: State) -> Replica {
        Replica {
            kind,
            flags: state.flags,
            phase: state.phase,
            carried: direction::ORIGINAL,
            ..Replica::zeroed()
        }
    }

    #[test]
    fn a_handshake_that_is_never_confirmed_is_not_exported() {
        let steps = [
            (tcp(OPENING, 0), tcp(ANSWERED, 0)),
            (tcp(OPENING, 0), tcp(CLOSED, RESETS)),
            (tcp(ANSWERED, 0), tcp(CLOSED, RESETS)),
        ];
        let kinds = |export| steps.map(|(before, after)| kind_of_change(before, after, export));
        assert_eq!(kinds(Failover::EXPORT_CONFIRMED), [None; 3]);
        assert_eq!(
            kinds(Failover::EXPORT_ANSWERED),
            [Some(kind::STARTED), None, Some(kind::CHANGED)]
        );
    }

    #[test]
    fn only_a_start_reopens_a_closed_flow() {
        let (closed, open) = (tcp(CLOSED, flag::CLIENT_RESET), tcp(ESTABLISHED, 0));
        for kind in [kind::SCANNED, kind::CHANGED] {
            assert_eq!(merge(closed, false, &sent(kind, open)), closed);
        }
        assert_eq!(merge(closed, false, &sent(kind::STARTED, open)), open);
        let late_answer = sent(kind::STARTED, tcp(ANSWERED, 0));
        assert_eq!(merge(open, true, &late_answer), open);
    }

    #[test]
    fn a_copy_of_a_replica_does_not_close_a_carried_flow() {
        let (closed, open) = (tcp(CLOSED, FINS), tcp(ESTABLISHED, 0));
        let copy = Replica {
            carried: 0,
            ..sent(kind::SCANNED, closed)
        };
        assert_eq!(merge(open, true, &copy), open);
        assert_eq!(merge(open, false, &copy), closed);
        assert_eq!(merge(open, true, &sent(kind::SCANNED, closed)), closed);
    }
}
