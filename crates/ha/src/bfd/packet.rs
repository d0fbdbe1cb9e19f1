//! Checks a control packet as far as that needs no session.

use smartnat_common::bfd::Control;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    AdminDown = 0x00,
    Down = 0x40,
    Init = 0x80,
    Up = 0xc0,
}

const MALFORMED: &str = "the peer sent a malformed BFD packet; see the router's log";

impl State {
    pub fn of(packet: &Control) -> Self {
        match packet.state_and_flags & Control::STATE_MASK {
            0x00 => Self::AdminDown,
            0x40 => Self::Down,
            0x80 => Self::Init,
            _ => Self::Up,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::AdminDown => "AdminDown",
            Self::Down => "Down",
            Self::Init => "Init",
            Self::Up => "Up",
        }
    }
}

/// The error is the cause and the remedy.
pub fn read(datagram: &[u8]) -> Result<Control, &'static str> {
    let start = datagram.get(..size_of::<Control>()).ok_or(MALFORMED)?;
    let packet: Control = bytemuck::pod_read_unaligned(start);
    let needs_ours = matches!(State::of(&packet), State::Init | State::Up);
    if packet.version_and_diagnostic & Control::VERSION_MASK != Control::VERSION
        || !(size_of::<Control>()..=datagram.len()).contains(&packet.length.into())
        || packet.multiplier == 0
        || packet.has(Control::MULTIPOINT)
        || packet.my_discriminator == 0
        || packet.your_discriminator == 0 && needs_ours
        || packet.desired_tx == 0 && needs_ours
    {
        return Err(MALFORMED);
    }
    if packet.has(Control::AUTHENTICATED) {
        return Err("the router authenticates BFD, which smartnat does not; turn that off there");
    }
    Ok(packet)
}
