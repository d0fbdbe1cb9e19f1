//! Resizes the flow tables without losing a flow.
//!
//! 1. [`begin_resize`] pins an empty next table, and the caller loads programs that know both tables.
//! 2. [`finish_resize`] sends new flows to the next table, moves the old flows there, and renames it
//!    over the old table.
//! 3. The caller loads programs that know only that table.

use std::fs;
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use smartnat_common::maps::{self, FLOWS, NEXT_FLOWS};
use tracing::info;

use super::sizes::{capacity, create, slots};
use crate::gc;
use crate::loader::Programs;
use crate::options::Options;
use crate::pins::Pins;
use crate::settings::SettingsMap;

const FLAGS: [&str; 2] = ["--max-flows", "--max-flows-v6"];
const MAX_PASSES: u32 = 100;

/// Waits far longer than any program runs, so that each run that had begun has ended.
pub fn wait_for_programs() {
    thread::sleep(Duration::from_millis(20));
}

/// Fails if a table would shrink below the number of flows in it.
pub fn refuse_to_lose_flows(pins: &Pins, options: &Options) -> Result<()> {
    if !pins.map_path(maps::FILL.name()).try_exists()? {
        return Ok(());
    }
    let fill = pins.map(maps::FILL)?;
    for (family, desired) in options.flow_limits().into_iter().enumerate() {
        let live = fill.get(&(family as u32), 0)?;
        let size = pins.max_entries(FLOWS[family].name)?.map_or(0, capacity);
        let flag = FLAGS[if options.max_flows_v6.is_some() {
            family
        } else {
            0
        }];
        ensure!(
            desired >= size || desired >= live,
            "{flag} is {desired}, and {live} flows are open. Forwarding goes on. Ask for at least \
             {live}, or run `smartnat cleanup`, which ends every connection"
        );
    }
    Ok(())
}

/// Pins an empty table for each family whose size is to change, and says whether there was one.
pub fn begin_resize(pins: &Pins, options: &Options, settings: &mut SettingsMap) -> Result<bool> {
    let mut begun = false;
    for (family, desired) in options.flow_limits().into_iter().enumerate() {
        let present = pins
            .max_entries(FLOWS[family].name)?
            .map_or(desired, capacity);
        refuse_to_lose_flows(pins, options)?;
        settings.update(|settings| settings.max_flows[family] = desired.min(present))?;
        if present != desired {
            info!(
                "resizing {} from {present} flows to {desired}",
                FLOWS[family].name
            );
            create(
                pins,
                options,
                FLOWS[family],
                NEXT_FLOWS[family].name,
                slots(desired),
            )?;
            begun = true;
        }
    }
    Ok(begun)
}

/// Moves the flows to each next table, and says whether there was one. The programs on all hooks
/// must already know both tables.
pub fn finish_resize(pins: &Pins, programs: &Programs, settings: &mut SettingsMap) -> Result<bool> {
    let mut finished = false;
    for family in 0..2 {
        let (main, next) = (FLOWS[family].name, NEXT_FLOWS[family].name);
        let (Some(slots), Some(_)) = (pins.max_entries(main)?, pins.max_entries(next)?) else {
            continue;
        };
        settings.update(|settings| settings.resizing |= 1 << family)?;
        wait_for_programs();
        let mut passes = 0;
        while gc::move_flows(programs, family, slots)? != 0 {
            passes += 1;
            if passes == MAX_PASSES {
                bail!(
                    "some flows find no place in the resized {}. Forwarding goes on. Start the agent again when there are fewer",
                    FLOWS[family].name
                );
            }
            wait_for_programs();
        }
        fs::rename(pins.map_path(next), pins.map_path(main))?;
        finished = true;
    }
    Ok(finished)
}
