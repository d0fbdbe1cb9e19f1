//! The state machine of one BFD session. It has no I/O, and times are monotonic nanoseconds.

use fastrand::Rng;
use smartnat_common::bfd::{BfdSession, Control};
use smartnat_core::floating::Bfd;

use super::packet::State;

/// The least transmit interval of a session that is not Up, in microseconds.
const SLOW: u32 = 1_000_000;
/// A few packets reach the agent before the program has the session.
const UNREFLECTED_AFTER: u32 = 10;

const NO_DIAGNOSTIC: u8 = 0;
const DETECTION_EXPIRED: u8 = 1;
const NEIGHBOUR_DOWN: u8 = 3;
const ADMINISTRATIVELY_DOWN: u8 = 7;

/// In microseconds.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Intervals {
    tx: u32,
    rx: u32,
}

pub struct Session {
    config: Bfd,
    rng: Rng,
    state: State,
    diagnostic: u8,
    discriminator: u32,
    remote_discriminator: u32,
    remote_multiplier: u8,
    remote: Intervals,
    /// Ours, as the router has acknowledged them.
    settled: Intervals,
    /// Ours, as the last unanswered Poll had them.
    polled: Option<Intervals>,
    heard_at: Option<u64>,
    sent_at: u64,
    jitter_percent: u64,
    owes_news: bool,
    owes_final: bool,
    /// The program answered the router's last periodic packet, so the agent need send none.
    is_reflected: bool,
    unreflected: u32,
    has_failed: bool,
}

impl Session {
    pub fn new(config: Bfd, mut rng: Rng) -> Self {
        Self {
            config,
            state: State::Down,
            diagnostic: NO_DIAGNOSTIC,
            discriminator: rng.u32(1..),
            remote_discriminator: 0,
            remote_multiplier: 0,
            remote: Intervals { tx: 0, rx: 1 },
            settled: Intervals { tx: SLOW, rx: 0 },
            polled: None,
            heard_at: None,
            sent_at: 0,
            jitter_percent: 100,
            owes_news: true,
            owes_final: false,
            is_reflected: false,
            unreflected: 0,
            has_failed: false,
            rng,
        }
    }

    /// Carries on the last agent's session, if the program has kept it Up.
    pub fn adopt(&mut self, entry: &BfdSession, now: u64) {
        let pace = entry.remote_tx.max(entry.interval);
        self.discriminator = entry.local_discriminator;
        if now < entry.heard_at + nanos(pace) * u64::from(entry.remote_multiplier) {
            self.state = State::Up;
            self.remote_discriminator = entry.remote_discriminator;
            self.settled = Intervals {
                tx: pace,
                rx: entry.interval,
            };
            // The last agent may have died in the middle of a Poll.
            self.polled = Some(self.settled);
            self.observe(entry);
        }
    }

    pub fn state(&self) -> State {
        self.state
    }

    /// The router's periodic packets keep getting past the program.
    pub fn needs_agent(&self) -> bool {
        self.state == State::Up && self.unreflected >= UNREFLECTED_AFTER
    }

    /// Whether it has gone from Up to Down since the last call, other than by an operator's choice.
    pub fn take_failure(&mut self) -> bool {
        std::mem::take(&mut self.has_failed)
    }

    pub fn configure(&mut self, config: Bfd) {
        self.owes_news |= config != self.config;
        self.config = config;
    }

    /// What the program needs to keep the session Up.
    pub fn reflection(&self, source_port: u16) -> Option<BfdSession> {
        (self.state == State::Up).then(|| BfdSession {
            local_discriminator: self.discriminator,
            remote_discriminator: self.remote_discriminator,
            interval: self.intervals().rx,
            source_port,
            multiplier: self.config.multiplier,
            remote_multiplier: self.remote_multiplier,
            remote_tx: self.remote.tx,
            remote_rx: self.remote.rx,
            heard_at: self.heard_at.unwrap_or(0),
            answered_at: 0,
        })
    }

    /// Learns what the program has heard.
    pub fn observe(&mut self, entry: &BfdSession) {
        if self.state == State::Up && Some(entry.heard_at) > self.heard_at {
            self.heard_at = Some(entry.heard_at);
            self.remote_multiplier = entry.remote_multiplier;
            (self.remote.tx, self.remote.rx) = (entry.remote_tx, entry.remote_rx);
            (self.is_reflected, self.unreflected) = (true, 0);
        }
    }

    pub fn receive(&mut self, packet: &Control, now: u64) -> Result<(), &'static str> {
        if ![0, self.discriminator.to_be()].contains(&packet.your_discriminator) {
            // After this node has booted, the router uses the old discriminator for a moment.
            return match self.state {
                State::Up => Err(
                    "the peer sent a BFD packet of another session; stop any other \
                                  BFD daemon that uses this node's address",
                ),
                _ => Ok(()),
            };
        }
        let theirs = State::of(packet);
        self.remote_discriminator = u32::from_be(packet.my_discriminator);
        self.remote_multiplier = packet.multiplier;
        self.remote.tx = u32::from_be(packet.desired_tx);
        self.remote.rx = match theirs {
            State::Up => packet.wanted_interval(),
            _ => u32::from_be(packet.required_rx),
        };
        self.heard_at = Some(now);
        self.owes_final |= packet.has(Control::POLL);
        if packet.has(Control::FINAL) {
            self.settled = self.polled.take().unwrap_or(self.settled);
        } else {
            self.is_reflected = false;
            self.unreflected = self.unreflected.saturating_add(1);
        }
        match (self.state, theirs) {
            (State::Init | State::Up, State::AdminDown) => self.enter(State::Down, NEIGHBOUR_DOWN),
            (State::Up, State::Down) => self.fail(NEIGHBOUR_DOWN),
            (State::Down, State::Down) => self.enter(State::Init, self.diagnostic),
            (State::Down | State::Init, State::Init) | (State::Init, State::Up) => {
                self.enter(State::Up, NO_DIAGNOSTIC);
            }
            _ => {}
        }
        Ok(())
    }

    /// Runs the timers. Call it until it returns no packet to send.
    pub fn poll(&mut self, now: u64) -> Option<Control> {
        if self.expiry().is_some_and(|expiry| now >= expiry) {
            (self.heard_at, self.remote_discriminator, self.remote.rx) = (None, 0, 1);
            if matches!(self.state, State::Init | State::Up) {
                self.fail(DETECTION_EXPIRED);
            }
        }
        if std::mem::take(&mut self.owes_final) {
            return Some(self.packet(Control::FINAL));
        }
        if !std::mem::take(&mut self.owes_news) && self.next_packet().is_none_or(|due| now < due) {
            return None;
        }
        self.sent_at = now;
        self.jitter_percent = self.rng.u64(75..=90);
        self.polled = self.is_polling().then(|| self.intervals());
        Some(self.packet(self.polled.map_or(0, |_| Control::POLL)))
    }

    pub fn deadline(&self) -> Option<u64> {
        self.expiry().into_iter().chain(self.next_packet()).min()
    }

    /// The last packet of a session that is removed, which the router does not take for a failure.
    pub fn goodbye(&mut self) -> Control {
        self.enter(State::AdminDown, ADMINISTRATIVELY_DOWN);
        self.packet(0)
    }

    fn fail(&mut self, diagnostic: u8) {
        self.has_failed |= self.state == State::Up;
        self.enter(State::Down, diagnostic);
    }

    fn enter(&mut self, state: State, diagnostic: u8) {
        self.settled = self.intervals();
        (self.state, self.diagnostic, self.polled) = (state, diagnostic, None);
        (self.owes_news, self.is_reflected, self.unreflected) = (true, false, 0);
    }

    /// The program can send no faster than the router does, and the agent advertises the same.
    fn intervals(&self) -> Intervals {
        let rx = u32::try_from(self.config.interval.as_micros()).unwrap_or(u32::MAX);
        let least = match self.state {
            State::Up => self.remote.tx,
            _ => SLOW,
        };
        let tx = rx.max(least);
        Intervals { tx, rx }
    }

    fn is_polling(&self) -> bool {
        self.state == State::Up && (self.polled.is_some() || self.settled != self.intervals())
    }

    /// Until a Poll is answered, each timer takes the safer of the old and the new interval.
    fn in_force(&self) -> Intervals {
        let new = self.intervals();
        match self.state {
            State::Up => Intervals {
                tx: new.tx.min(self.settled.tx),
                rx: new.rx.max(self.settled.rx),
            },
            _ => new,
        }
    }

    fn expiry(&self) -> Option<u64> {
        let pace = self.in_force().rx.max(self.remote.tx);
        Some(self.heard_at? + nanos(pace) * u64::from(self.remote_multiplier))
    }

    fn next_packet(&self) -> Option<u64> {
        let is_wanted = self.is_polling() || self.remote.rx != 0 && !self.is_reflected;
        let interval = nanos(self.in_force().tx.max(self.remote.rx));
        is_wanted.then_some(self.sent_at + interval * self.jitter_percent / 100)
    }

    fn packet(&self, flags: u8) -> Control {
        let Intervals { tx, rx } = self.intervals();
        let independent = u8::from(!self.needs_agent()) * Control::INDEPENDENT;
        Control {
            version_and_diagnostic: Control::VERSION | self.diagnostic,
            state_and_flags: self.state as u8 | independent | flags,
            multiplier: self.config.multiplier,
            length: Control::LENGTH,
            my_discriminator: self.discriminator.to_be(),
            your_discriminator: self.remote_discriminator.to_be(),
            desired_tx: tx.to_be(),
            required_rx: rx.to_be(),
            required_echo_rx: 0,
        }
    }
}

fn nanos(micros: u32) -> u64 {
    u64::from(micros) * 1000
}
