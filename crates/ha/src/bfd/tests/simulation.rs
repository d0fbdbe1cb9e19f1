//! The agent and the program's reflection against a router, under loss, edits and restarts.

use fastrand::Rng;
use smartnat_common::bfd::{BfdSession, Control, Reflection};
use smartnat_core::floating::Bfd;

use super::{MILLISECOND, config, control};
use crate::bfd::endpoint::is_current;
use crate::bfd::packet::State;
use crate::bfd::session::Session;

const STEP: u64 = 2 * MILLISECOND;
const INTERVALS: [u64; 3] = [50, 100, 300];

/// It shares no code with the agent. Like FRR, it changes its rate only on a Poll or a Final.
/// Intervals are in microseconds.
struct Router {
    state: State,
    timers: [u32; 2],
    theirs: u32,
    their_rx: u32,
    pace: u32,
    is_polling: bool,
    send_at: u64,
    expires_at: u64,
    failures: u32,
}

struct World {
    rng: Rng,
    now: u64,
    router: Router,
    config: Bfd,
    agent: Option<Session>,
    is_frozen: bool,
    socket: Vec<Control>,
    entry: Option<BfdSession>,
    has_program: bool,
    is_cut: bool,
    /// After a loss the link is sound for long enough that no side may time out.
    may_lose_at: u64,
    agent_failures: u32,
    agent_packets: u32,
    router_heard: u64,
}

impl Router {
    fn packet(&self, flags: u8) -> Control {
        let [tx, rx] = self.timers;
        let tx = if self.state == State::Up {
            tx
        } else {
            1_000_000
        };
        control(self.state as u8 | flags, [7, self.theirs, tx, rx])
    }

    fn tick(&mut self, now: u64, rng: &mut Rng) -> Option<Control> {
        if self.state != State::Down && now >= self.expires_at {
            self.go_down();
        }
        (now >= self.send_at).then(|| {
            self.send_at = now + u64::from(self.pace) * rng.u64(750..=1000);
            self.packet(if self.is_polling { Control::POLL } else { 0 })
        })
    }

    fn receive(&mut self, packet: &Control, now: u64) -> Option<Control> {
        (self.theirs, self.their_rx) =
            (packet.my_discriminator.to_be(), packet.required_rx.to_be());
        let interval = self.timers[1].max(packet.desired_tx.to_be());
        self.expires_at = now + u64::from(interval) * u64::from(packet.multiplier) * 1000;
        match (self.state, State::of(packet)) {
            (State::Down, State::Down) => self.state = State::Init,
            (State::Down | State::Init, State::Init) | (State::Init, State::Up) => {
                (self.state, self.is_polling, self.send_at) = (State::Up, true, now);
            }
            (State::Up, State::Down | State::AdminDown) => self.go_down(),
            _ => {}
        }
        self.is_polling &= !packet.has(Control::FINAL);
        if self.state == State::Up && packet.has(Control::POLL | Control::FINAL) {
            self.pace = self.timers[0].max(self.their_rx);
            self.send_at = self.send_at.min(now + u64::from(self.pace) * 1000);
        }
        (packet.has(Control::POLL)).then(|| self.packet(Control::FINAL))
    }

    fn go_down(&mut self) {
        self.failures += u32::from(self.state == State::Up);
        (self.state, self.theirs, self.pace) = (State::Down, 0, 1_000_000);
        self.is_polling = false;
    }
}

impl World {
    fn new(seed: u64, has_program: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut world = Self {
            now: 0,
            router: Router {
                state: State::Down,
                timers: [(); 2].map(|()| rng.choice(INTERVALS).unwrap() as u32 * 1000),
                theirs: 0,
                their_rx: 1,
                pace: 1_000_000,
                is_polling: false,
                send_at: rng.u64(..1000) * MILLISECOND,
                expires_at: 0,
                failures: 0,
            },
            config: config(rng.choice(INTERVALS).unwrap()),
            agent: None,
            is_frozen: false,
            socket: Vec::new(),
            entry: None,
            has_program,
            is_cut: false,
            may_lose_at: u64::MAX,
            agent_failures: 0,
            agent_packets: 0,
            router_heard: 0,
            rng,
        };
        world.start_agent();
        world.run(3000);
        assert!(world.is_up());
        world
    }

    fn start_agent(&mut self) {
        let mut session = Session::new(self.config, self.rng.fork());
        (self.entry.iter()).for_each(|entry| session.adopt(entry, self.now));
        (self.agent, self.is_frozen, self.socket) = (Some(session), false, Vec::new());
    }

    fn is_up(&self) -> bool {
        self.router.state == State::Up && self.agent.iter().all(|it| it.state() == State::Up)
    }

    fn run(&mut self, milliseconds: u64) {
        for _ in 0..milliseconds * MILLISECOND / STEP {
            self.now += STEP;
            if let Some(packet) = self.router.tick(self.now, &mut self.rng) {
                self.send_to_node(packet);
            }
            for packet in self.step_agent() {
                self.agent_packets += 1;
                self.send_to_router(&packet);
            }
        }
    }

    /// As in the service, the agent wakes only for a packet, a deadline or its review each second.
    fn step_agent(&mut self) -> Vec<Control> {
        let now = self.now;
        let is_due = |it: &&mut Session| {
            let is_review = now.is_multiple_of(1000 * MILLISECOND);
            is_review || !self.socket.is_empty() || it.deadline().is_some_and(|due| now >= due)
        };
        let Some(session) = self
            .agent
            .as_mut()
            .filter(is_due)
            .filter(|_| !self.is_frozen)
        else {
            return Vec::new();
        };
        for packet in self.socket.drain(..) {
            session.receive(&packet, now).unwrap();
        }
        session.configure(self.config);
        self.entry.iter().for_each(|entry| session.observe(entry));
        let packets = std::iter::from_fn(|| session.poll(now)).collect();
        self.agent_failures += u32::from(session.take_failure());
        let kept = |new: BfdSession| {
            self.entry
                .filter(|old| is_current(old, &new))
                .unwrap_or(new)
        };
        self.entry = session.reflection(49_152).map(kept);
        packets
    }

    fn is_lost(&mut self) -> bool {
        let is_lost = self.now >= self.may_lose_at && self.rng.u8(..4) == 0;
        if is_lost {
            self.may_lose_at = self.now + 1000 * MILLISECOND;
        }
        is_lost || self.is_cut
    }

    fn send_to_node(&mut self, mut packet: Control) {
        if self.is_lost() {
            return;
        }
        let entry = self.entry.as_mut().filter(|_| self.has_program);
        match entry.map_or(Reflection::Pass, |it| it.reflect(&mut packet, self.now)) {
            Reflection::Pass => self.socket.push(packet),
            Reflection::Drop => {}
            Reflection::Answer => self.send_to_router(&packet),
        }
    }

    fn send_to_router(&mut self, packet: &Control) {
        if self.is_lost() {
            return;
        }
        self.router_heard += 1;
        if let Some(answer) = self.router.receive(packet, self.now) {
            self.send_to_node(answer);
        }
    }
}

#[test]
fn only_a_cut_takes_the_session_down() {
    for seed in 0..100 {
        let mut world = World::new(seed, true);
        for _ in 0..30 {
            let interval = world.rng.choice(INTERVALS).unwrap();
            world.may_lose_at = world.now + 1500 * MILLISECOND;
            match world.rng.u8(..6) {
                0 => world.agent = None,
                1 => world.is_frozen ^= true,
                2 => world.config = config(interval),
                3 => {
                    world.router.timers[world.rng.usize(..2)] = interval as u32 * 1000;
                    (world.router.is_polling, world.router.send_at) = (true, world.now);
                }
                _ => world.start_agent(),
            }
            let pause = world.rng.u64(..4000);
            world.run(pause);
            let failures = world.router.failures + world.agent_failures;
            assert!(world.is_up() && failures == 0, "seed {seed}");
        }
        world.may_lose_at = u64::MAX;
        world.start_agent();
        world.run(2000);
        (world.agent_packets, world.router_heard) = (0, 0);
        world.run(10_000);
        assert_eq!(world.agent_packets, 0, "seed {seed}");
        let most = 10_000_000 / u64::from(world.router.timers[1]) * 4 / 3 + 1;
        assert!(world.router_heard <= most, "seed {seed}");

        let has_agent = world.rng.bool();
        world.agent.take_if(|_| !has_agent);
        world.is_cut = true;
        world.run(3 * 300 + 2);
        let failures = (world.router.failures, world.agent_failures);
        assert_eq!(failures, (1, has_agent.into()), "seed {seed}");
        world.is_cut = false;
        world.start_agent();
        world.run(3000);
        assert!(world.is_up(), "seed {seed}");
    }
}

#[test]
fn without_the_program_the_agent_keeps_the_session_and_says_so() {
    for seed in 0..20 {
        let mut world = World::new(seed, false);
        world.may_lose_at = 0;
        world.run(20_000);
        assert_eq!(
            world.router.failures + world.agent_failures,
            0,
            "seed {seed}"
        );
        assert!(world.agent.take().unwrap().needs_agent());
        world.run(1000);
        assert_eq!(world.router.failures, 1);
    }
}
