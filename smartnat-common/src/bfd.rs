//! BFD's control packet (RFC 5880), and how the TC program answers one for a session that is Up.
//!
//! The program has no timer. It answers each of the router's packets instead, and advertises a
//! transmit interval that the router's own rate sustains.

use bytemuck::{Pod, Zeroable};

use crate::address::Ip6;

pub const MAX_BFD_SESSIONS: u32 = 1024;
pub const SINGLE_HOP_PORT: u16 = 3784;
pub const MULTIHOP_PORT: u16 = 4784;
/// Every packet is sent with it, and a single-hop packet must arrive with it.
pub const HOP_LIMIT: u8 = 255;

/// A control packet without authentication. Its numbers are big-endian, and in microseconds.
#[repr(C, align(4))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Control {
    pub version_and_diagnostic: u8,
    pub state_and_flags: u8,
    pub multiplier: u8,
    pub length: u8,
    pub my_discriminator: u32,
    pub your_discriminator: u32,
    pub desired_tx: u32,
    pub required_rx: u32,
    pub required_echo_rx: u32,
}

impl Control {
    pub const LENGTH: u8 = 24;
    pub const VERSION: u8 = 1 << 5;
    pub const VERSION_MASK: u8 = 0xe0;

    pub const STATE_MASK: u8 = 0xc0;
    pub const UP: u8 = 0xc0;
    pub const POLL: u8 = 0x20;
    pub const FINAL: u8 = 0x10;
    /// The C bit: the session does not depend on the control plane.
    pub const INDEPENDENT: u8 = 0x08;
    pub const AUTHENTICATED: u8 = 0x04;
    pub const DEMAND: u8 = 0x02;
    pub const MULTIPOINT: u8 = 0x01;

    #[inline(always)]
    pub const fn has(&self, flags: u8) -> bool {
        self.state_and_flags & flags != 0
    }

    /// The shortest interval at which its sender takes packets. Zero asks for no periodic ones.
    #[inline(always)]
    pub const fn wanted_interval(&self) -> u32 {
        if self.has(Self::DEMAND) {
            0
        } else {
            u32::from_be(self.required_rx)
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
pub struct BfdKey {
    pub router: Ip6,
    pub local: Ip6,
    pub port: u32,
}

/// A session that is Up. Intervals are in microseconds, and times in monotonic nanoseconds.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct BfdSession {
    pub local_discriminator: u32,
    pub remote_discriminator: u32,
    pub interval: u32,
    pub source_port: u16,
    pub multiplier: u8,
    /// The program writes the rest, and the agent runs its detection timer from it.
    pub remote_multiplier: u8,
    pub remote_tx: u32,
    pub remote_rx: u32,
    pub heard_at: u64,
    pub answered_at: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reflection {
    /// It is for the agent: a change of state, a Final, or nonsense.
    Pass,
    /// The router wants no answer yet.
    Drop,
    /// The packet has become its answer.
    Answer,
}

impl BfdSession {
    #[inline(always)]
    pub fn reflect(&mut self, packet: &mut Control, now: u64) -> Reflection {
        const FREE: u8 = Control::POLL | Control::INDEPENDENT | Control::DEMAND;
        if packet.version_and_diagnostic & Control::VERSION_MASK != Control::VERSION
            || packet.state_and_flags & !FREE != Control::UP
            || packet.length != Control::LENGTH
            || packet.multiplier == 0
            || packet.desired_tx == 0
            || u32::from_be(packet.my_discriminator) != self.remote_discriminator
            || u32::from_be(packet.your_discriminator) != self.local_discriminator
        {
            return Reflection::Pass;
        }
        let (desired, wanted) = (u32::from_be(packet.desired_tx), packet.wanted_interval());
        self.remote_multiplier = packet.multiplier;
        self.remote_tx = desired;
        self.remote_rx = wanted;
        self.heard_at = now;

        let pace = desired.max(self.interval);
        let is_poll = packet.has(Control::POLL);
        // Jitter may shorten an interval by a quarter.
        let is_early =
            wanted > pace && now.wrapping_sub(self.answered_at) < u64::from(wanted) * 750;
        if !is_poll && (wanted == 0 || is_early) {
            return Reflection::Drop;
        }
        self.answered_at = now;
        let last = if is_poll { Control::FINAL } else { 0 };
        *packet = Control {
            version_and_diagnostic: Control::VERSION,
            state_and_flags: Control::UP | Control::INDEPENDENT | last,
            multiplier: self.multiplier,
            length: Control::LENGTH,
            my_discriminator: packet.your_discriminator,
            your_discriminator: packet.my_discriminator,
            desired_tx: pace.to_be(),
            required_rx: self.interval.to_be(),
            required_echo_rx: 0,
        };
        Reflection::Answer
    }
}
