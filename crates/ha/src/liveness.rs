//! Decides whether a peer is alive, from its agent's heartbeats and its programs' answers to probes.
//!
//! Time is counted in this node's own ticks. So an agent that was frozen, or starved of CPU, finds
//! no peer dead for the time that it has not looked.

use std::sync::Arc;
use std::time::Duration;

use smartnat_core::ownership::PeerState;

use crate::report::Report;

/// Each tick sends one probe.
const TICKS_PER_INTERVAL: u32 = 2;
/// Three heartbeat intervals.
pub const DEAD_AFTER_TICKS: u32 = 3 * TICKS_PER_INTERVAL;
/// An agent is scheduled less surely than a program, so its heartbeats may be later.
const SILENT_AFTER_TICKS: u32 = 10 * TICKS_PER_INTERVAL;

#[derive(Clone, Copy, Debug)]
pub struct Timers {
    pub heartbeat: Duration,
    pub takeover_after: Duration,
}

/// What this node knows about one peer.
#[derive(Clone, Debug)]
pub struct Liveness {
    /// Its last report. It stays after its agent has gone.
    pub report: Option<Arc<Report>>,
    /// All its flows were imported, and it has been in reach ever since.
    pub is_copied: bool,
    /// Its agent answers and cannot be talked to, for example because it has another key.
    pub is_refused: bool,
    state: PeerState,
    is_connected: bool,
    /// A probe was answered since its agent last connected.
    has_reflected: bool,
    /// Ticks since the newest probe that was answered was sent.
    unanswered: u32,
    /// Ticks since its agent was heard.
    silent: u32,
    takeover_ticks: u32,
}

impl Timers {
    pub fn tick(self) -> Duration {
        self.heartbeat / TICKS_PER_INTERVAL
    }

    /// How long a node listens to its peers after its start, or its link's, before it claims anything.
    pub fn settling(self) -> Duration {
        (self.heartbeat * 5).max(Duration::from_millis(500))
    }
}

impl Liveness {
    pub fn new(timers: Timers) -> Self {
        let ticks = timers.takeover_after.as_nanos() / timers.tick().as_nanos();
        Self {
            report: None,
            is_copied: false,
            is_refused: false,
            state: PeerState::Down,
            is_connected: false,
            has_reflected: false,
            unanswered: DEAD_AFTER_TICKS,
            silent: 0,
            takeover_ticks: (ticks.try_into().unwrap_or(u32::MAX)).max(SILENT_AFTER_TICKS),
        }
    }

    pub fn state(&self) -> PeerState {
        self.state
    }

    /// Whether it keeps the addresses that it has.
    pub fn is_alive(&self) -> bool {
        matches!(self.state, PeerState::Up | PeerState::Restarting)
    }

    /// Its agent is heard while its probes get lost, as behind a firewall that admits only TCP.
    pub fn lacks_probes(&self) -> bool {
        self.state == PeerState::Up && self.unanswered >= DEAD_AFTER_TICKS + SILENT_AFTER_TICKS
    }

    /// `answer_age` is how many ticks ago the newest answered probe was sent, if one has come back.
    pub fn tick(&mut self, answer_age: Option<u32>) {
        self.unanswered = self.unanswered.saturating_add(1);
        self.silent = self.silent.saturating_add(1);
        if let Some(age) = answer_age.filter(|age| *age < DEAD_AFTER_TICKS) {
            (self.unanswered, self.has_reflected) = (age.min(self.unanswered), true);
        }
        self.judge();
    }

    /// Takes a report, or with `None` a heartbeat. A connection starts with a report.
    pub fn hear(&mut self, report: Option<Arc<Report>>) {
        if !self.is_connected {
            self.has_reflected = self.unanswered < DEAD_AFTER_TICKS;
            self.unanswered = self.unanswered.min(DEAD_AFTER_TICKS);
        }
        (self.is_connected, self.is_refused, self.silent) = (true, false, 0);
        self.report = report.or(self.report.take());
        self.judge();
    }

    /// Its agent has answered, and cannot be talked to. It runs, so it keeps its addresses.
    pub fn refuse(&mut self) {
        (self.is_refused, self.silent) = (true, 0);
        self.disconnect();
    }

    /// For a peer that had no agent already when this node's last agent ended.
    pub fn presume_no_agent(&mut self) {
        self.silent = self.takeover_ticks;
    }

    pub fn disconnect(&mut self) {
        self.is_connected = false;
        self.judge();
    }

    /// The caller drops the connection to a peer that has gone down.
    fn judge(&mut self) {
        // Where probes never get through, heartbeats stand in for them.
        let stands_in = self.is_connected && !self.has_reflected && self.silent < DEAD_AFTER_TICKS;
        self.state = if self.unanswered >= DEAD_AFTER_TICKS && !stands_in {
            (self.is_connected, self.is_copied) = (false, false);
            PeerState::Down
        } else if self.is_connected && self.silent < SILENT_AFTER_TICKS {
            PeerState::Up
        } else if self.silent < self.takeover_ticks {
            PeerState::Restarting
        } else {
            PeerState::NoAgent
        };
    }
}

#[cfg(test)]
mod tests {
    use PeerState::{Down, NoAgent, Restarting, Up};

    use super::*;

    fn connected() -> Liveness {
        let mut peer = Liveness::new(Timers {
            heartbeat: Duration::from_millis(100),
            takeover_after: Duration::from_secs(10),
        });
        peer.hear(Some(Arc::default()));
        peer
    }

    /// The state after each of so many ticks.
    fn run(peer: &mut Liveness, ticks: usize, agent: bool, program: bool) -> Vec<PeerState> {
        let tick = |_| {
            peer.tick(program.then_some(1));
            let state = peer.state();
            if agent && state != Down {
                peer.hear(None);
            }
            state
        };
        (0..ticks).map(tick).collect()
    }

    #[test]
    fn silent_programs_end_a_peer_after_three_intervals_whatever_its_agent_does() {
        for agent in [false, true] {
            let mut peer = connected();
            run(&mut peer, 3, true, true);
            assert_eq!(run(&mut peer, 5, agent, false), [Up, Up, Up, Up, Down]);
        }
    }

    #[test]
    fn a_silent_agent_keeps_its_addresses_until_the_takeover() {
        let mut peer = connected();
        let states = run(&mut peer, 200, false, true);
        assert_eq!(
            [states[0], states[30], states[198], states[199]],
            [Up, Restarting, Restarting, NoAgent]
        );
    }

    #[test]
    fn heartbeats_stand_in_for_probes_that_never_get_through() {
        let mut peer = connected();
        assert!(run(&mut peer, 50, true, false).iter().all(|it| *it == Up));
        assert!(peer.lacks_probes());
        assert_eq!(run(&mut peer, 6, false, false)[4..], [Up, Down]);
    }
}
