//! The conntrack state machine for TCP and UDP, and each phase's idle timeout.

use core::time::Duration;

use crate::clock::ticks;
use crate::flow::{State, flag, phase};
use crate::policy::ObjectConfig;

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const ACK: u8 = 0x10;

pub const DEFAULT_TCP: Duration = Duration::from_secs(2 * 3600 + 4 * 60);
pub const DEFAULT_UDP: Duration = Duration::from_secs(5 * 60);
pub const DEFAULT_DNS: Duration = Duration::from_secs(10);

/// The timeout of a TCP flow that is opening or closing: the longest gap between retransmissions.
pub const TRANSITORY: u32 = ticks(Duration::from_secs(120));
const AFTER_RESET: u32 = ticks(Duration::from_secs(10));

/// How far a client's first ACK may run ahead of the pod's SYN: data that TCP Fast Open sent.
const HANDSHAKE_WINDOW: u32 = 1 << 14;
/// How far a reset may run ahead of its receiver's last ACK. One that is further off is still
/// forwarded. If it is genuine, its sender answers the next ACK with a reset that is in the window.
const RESET_WINDOW: u32 = 1 << 16;

pub const FINS: u8 = flag::CLIENT_FIN | flag::POD_FIN;
pub const RESETS: u8 = flag::CLIENT_RESET | flag::POD_RESET;

/// The TCP fields that matter here; all zero for UDP.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Segment {
    pub seq: u32,
    pub ack: u32,
    pub flags: u8,
}

/// A flow as both entries together describe it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The original entry's.
    pub state: State,
    /// The sequence numbers that the client and the pod expect next.
    pub client_ack: u32,
    pub pod_ack: u32,
}

impl Segment {
    #[inline(always)]
    pub const fn has(self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    #[inline(always)]
    pub const fn opens(self) -> bool {
        self.flags & (SYN | ACK | RST | FIN) == SYN
    }
}

/// Whether the fast path may take this packet: it changes only the entry's deadline and ACK number.
#[inline(always)]
pub const fn is_routine(entry: State, segment: Segment) -> bool {
    if entry.has(flag::TCP) {
        return entry.phase == phase::ESTABLISHED && !segment.has(SYN | FIN | RST);
    }
    let waits_for_this_side = if entry.has(flag::REPLY) {
        phase::OPENING
    } else {
        phase::ANSWERED
    };
    entry.phase != waits_for_this_side
}

/// The idle timeout of an established flow, and of any UDP flow.
#[inline(always)]
pub const fn routine_timeout(state: State, object: &ObjectConfig) -> u32 {
    if state.has(flag::TCP) {
        object.tcp_timeout
    } else if state.has(flag::DNS) {
        object.dns_timeout
    } else {
        object.udp_timeout
    }
}

#[inline(always)]
pub const fn timeout(original: State, object: &ObjectConfig) -> u32 {
    if !original.has(flag::TCP) || original.phase == phase::ESTABLISHED {
        routine_timeout(original, object)
    } else if original.has(RESETS) {
        AFTER_RESET
    } else {
        TRANSITORY
    }
}

impl Progress {
    #[inline(always)]
    pub fn advance(&mut self, from_pod: bool, segment: Segment) {
        if !self.state.has(flag::TCP) {
            match (self.state.phase, from_pod) {
                (phase::OPENING, true) => self.state.phase = phase::ANSWERED,
                (phase::ANSWERED, false) => self.state.phase = phase::ESTABLISHED,
                _ => {}
            }
        } else if segment.has(RST) {
            self.reset(from_pod, segment);
        } else if segment.has(SYN) {
            self.synchronize(from_pod, segment);
        } else if segment.has(ACK) {
            self.acknowledge(from_pod, segment);
        }
    }

    #[inline(always)]
    fn reset(&mut self, from_pod: bool, segment: Segment) {
        let (expected, mark) = if from_pod {
            (self.client_ack, flag::POD_RESET)
        } else {
            (self.pod_ack, flag::CLIENT_RESET)
        };
        let refusal = from_pod && self.state.phase == phase::OPENING;
        if !refusal && segment.seq.wrapping_sub(expected) >= RESET_WINDOW {
            return;
        }
        if self.state.phase < phase::ESTABLISHED {
            // With both flags set, no ACK can undo the reset.
            self.state.flags |= RESETS;
        }
        self.state.flags |= mark;
        self.state.phase = phase::CLOSED;
    }

    #[inline(always)]
    fn synchronize(&mut self, from_pod: bool, segment: Segment) {
        let next = segment.seq.wrapping_add(1);
        match (self.state.phase, from_pod) {
            (phase::OPENING, false) => self.pod_ack = next,
            (phase::OPENING | phase::ANSWERED, true) => {
                self.state.phase = phase::ANSWERED;
                self.client_ack = next;
                self.pod_ack = segment.ack;
            }
            // The pod has accepted a new connection on this tuple.
            (phase::ESTABLISHED, true) => self.state.flags &= !FINS,
            _ => {}
        }
    }

    #[inline(always)]
    fn acknowledge(&mut self, from_pod: bool, segment: Segment) {
        let (fin, own_reset, peer_reset) = if from_pod {
            (flag::POD_FIN, flag::POD_RESET, flag::CLIENT_RESET)
        } else {
            (flag::CLIENT_FIN, flag::CLIENT_RESET, flag::POD_RESET)
        };
        let confirms = !from_pod && segment.ack.wrapping_sub(self.client_ack) < HANDSHAKE_WINDOW;
        // An ACK from the receiver of a reset is a challenge ACK (RFC 5961): it is still connected.
        let survived = self.state.flags & (own_reset | peer_reset) == peer_reset;
        match self.state.phase {
            phase::ANSWERED if confirms => self.state.phase = phase::ESTABLISHED,
            phase::CLOSED if survived => {
                self.state.flags &= !RESETS;
                self.state.phase = phase::ESTABLISHED;
            }
            _ => {}
        }
        if from_pod {
            self.pod_ack = segment.ack;
        } else if self.state.phase >= phase::ESTABLISHED {
            self.client_ack = segment.ack;
        }
        if self.state.phase == phase::ESTABLISHED {
            if segment.has(FIN) {
                self.state.flags |= fin;
            }
            if self.state.flags & FINS == FINS {
                self.state.phase = phase::CLOSED;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLIENT: bool = false;
    const POD: bool = true;
    type Step = (bool, u8, u32, u32);
    const HANDSHAKE: [Step; 3] = [
        (CLIENT, SYN, 100, 0),
        (POD, SYN | ACK, 900, 101),
        (CLIENT, ACK, 101, 901),
    ];

    fn after(flags: u8, histories: &[&[Step]]) -> u8 {
        let mut progress = Progress {
            state: State {
                flags,
                ..State::default()
            },
            client_ack: 0,
            pod_ack: 0,
        };
        for &(from_pod, flags, seq, ack) in histories.iter().copied().flatten() {
            progress.advance(from_pod, Segment { seq, ack, flags });
        }
        progress.state.phase
    }

    fn established_then(steps: &[Step]) -> u8 {
        after(flag::TCP, &[&HANDSHAKE, steps])
    }

    #[test]
    fn only_the_right_ack_confirms() {
        assert_eq!(established_then(&[]), phase::ESTABLISHED);
        let guess = [(CLIENT, ACK, 101, 77_777), (CLIENT, ACK, 101, 77_777)];
        assert_eq!(
            after(flag::TCP, &[&HANDSHAKE[..2], &guess]),
            phase::ANSWERED
        );
        let unanswered = [HANDSHAKE[0], (CLIENT, ACK, 101, 0)];
        assert_eq!(after(flag::TCP, &[&unanswered]), phase::OPENING);
    }

    #[test]
    fn it_takes_both_fins_to_close() {
        let fins = [(CLIENT, FIN | ACK, 101, 901), (POD, FIN | ACK, 901, 102)];
        assert_eq!(established_then(&fins[..1]), phase::ESTABLISHED);
        assert_eq!(established_then(&[fins[0], fins[0]]), phase::ESTABLISHED);
        assert_eq!(established_then(&fins), phase::CLOSED);
        let last_ack = (CLIENT, ACK, 102, 902);
        assert_eq!(
            established_then(&[fins[0], fins[1], last_ack]),
            phase::CLOSED
        );
    }

    #[test]
    fn a_reset_counts_only_in_the_window() {
        assert_eq!(established_then(&[(CLIENT, RST, 101, 0)]), phase::CLOSED);
        assert_eq!(established_then(&[(POD, RST, 901, 0)]), phase::CLOSED);
        for seq in [100, 101 + RESET_WINDOW, 1 << 31] {
            assert_eq!(
                established_then(&[(CLIENT, RST, seq, 0)]),
                phase::ESTABLISHED
            );
        }
    }

    #[test]
    fn a_challenge_ack_undoes_a_reset() {
        let reset = (CLIENT, RST, 150, 0);
        let challenge = (POD, ACK, 901, 101);
        assert_eq!(established_then(&[reset, challenge]), phase::ESTABLISHED);
        assert_eq!(established_then(&[reset, HANDSHAKE[2]]), phase::CLOSED);
    }

    #[test]
    fn a_refused_connection_stays_closed() {
        let steps = [
            HANDSHAKE[0],
            (POD, RST | ACK, 0, 101),
            (CLIENT, ACK, 101, 1),
        ];
        assert_eq!(after(flag::TCP, &[&steps]), phase::CLOSED);
    }

    #[test]
    fn stray_syns_end_nothing() {
        let steps = [(CLIENT, SYN, 5, 0), HANDSHAKE[1], (CLIENT, RST, 6, 0)];
        assert_eq!(established_then(&steps), phase::ESTABLISHED);
    }

    #[test]
    fn udp_is_confirmed_by_a_request_that_follows_a_reply() {
        let [request, reply] = [CLIENT, POD].map(|side| (side, 0, 0, 0));
        assert_eq!(after(0, &[&[request, request]]), phase::OPENING);
        assert_eq!(after(0, &[&[request, reply, reply]]), phase::ANSWERED);
        assert_eq!(after(0, &[&[request, reply, request]]), phase::ESTABLISHED);
    }
}
