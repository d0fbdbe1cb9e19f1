//! Start-up: swaps in this binary's programs, and resizes the pinned maps to match the flags.
//!
//! Traffic flows throughout. If the agent is killed at any step, the node still forwards, and the
//! next agent finishes the job.

mod grow;
mod resize;
mod sizes;

use anyhow::Result;

use self::grow::grow_policy_maps;
use self::resize::{begin_resize, finish_resize, refuse_to_lose_flows, wait_for_programs};
use crate::loader::{Elf, Programs};
use crate::options::Options;
use crate::pins::Pins;
use crate::settings::SettingsMap;

/// `swap` replaces smartnat's program on every hook that has one.
///
/// The flow tables' sizes are constants in the programs, so each stage of a resize loads them again.
pub fn install(
    pins: &Pins,
    options: &Options,
    mut swap: impl FnMut(&mut Programs) -> Result<()>,
) -> Result<(Programs, SettingsMap)> {
    refuse_to_lose_flows(pins, options)?;
    grow_policy_maps(pins, options)?;
    loop {
        let mut programs = Elf::open(pins, &sizes::sized_maps(pins, options)?)?.load(pins)?;
        let mut settings = SettingsMap::open(pins)?;
        swap(&mut programs)?;
        if finish_resize(pins, &programs, &mut settings)? {
            continue;
        }
        if settings.is_resizing() {
            // A replaced program that is still running would add flows to the old table.
            wait_for_programs();
            settings.update(|settings| settings.resizing = 0)?;
        }
        if !begin_resize(pins, options, &mut settings)? {
            return Ok((programs, settings));
        }
    }
}
