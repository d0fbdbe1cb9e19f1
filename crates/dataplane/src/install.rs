//! Brings the pinned state to this binary's programs and to the sizes that its flags ask for.
//!
//! Traffic flows throughout, and an agent that is killed at any step leaves a state that forwards
//! and that the next one finishes.

use std::fs;
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use aya::Pod;
use aya::maps::{Array, HashMap, LpmTrie, MapData};
use smartnat_common::flow::{OVERHANG, SLOTS_PER_FLOW};
use smartnat_common::policy::{
    Backend, BackendKey, Frontend, FrontendKey, MemberKey, RangeKey, Source,
};
use smartnat_common::rule::Rule;
use tracing::info;

use super::gc;
use super::object::{Binding, FLOWS, NEXT_FLOWS, Object, Programs, pinned, pinned_entries};
use super::options::Options;
use super::pins::{self, Pins};
use super::settings::SettingsMap;

const FLAGS: [&str; 2] = ["--max-flows", "--max-flows-v6"];
/// Far longer than any program runs.
const SETTLE: Duration = Duration::from_millis(20);
const MAX_PASSES: u32 = 100;

type Copier = fn(&Path, &Path) -> Result<()>;

/// The maps that only the agent writes. They hold the old entries and the new during a change.
fn policy_maps(options: &Options) -> [(&'static str, u32, Copier); 5] {
    [
        (
            "sn_frontends",
            2 * options.max_frontends,
            copy_hash::<FrontendKey, Frontend>,
        ),
        (
            "sn_backends",
            2 * options.max_backends,
            copy_hash::<BackendKey, Backend>,
        ),
        (
            "sn_members",
            2 * options.max_backends,
            copy_hash::<MemberKey, u32>,
        ),
        (
            "sn_sources",
            2 * options.max_prefixes,
            copy_trie::<Source, Rule>,
        ),
        (
            "sn_ranges",
            2 * options.max_frontends,
            copy_trie::<RangeKey, Frontend>,
        ),
    ]
}

/// `swap` puts a set of programs on every hook that has one of ours.
pub fn install(
    pins: &Pins,
    options: &Options,
    mut swap: impl FnMut(&mut Programs) -> Result<()>,
) -> Result<(Programs, SettingsMap)> {
    refuse_to_lose_flows(pins, options)?;
    grow_policy_maps(pins, options)?;
    loop {
        let mut programs = Object::open(pins, &bindings(pins, options)?)?.load(pins)?;
        let mut settings = SettingsMap::open(pins)?;
        swap(&mut programs)?;
        if finish_resize(pins, &programs, &mut settings)? {
            continue;
        }
        if settings.is_resizing() {
            // A program that was just swapped out would take the old table for the current one.
            thread::sleep(SETTLE);
            settings.update(|settings| settings.resizing = 0)?;
        }
        if !begin_resize(pins, options, &mut settings)? {
            return Ok((programs, settings));
        }
    }
}

const fn slots(flows: u32) -> u32 {
    flows * SLOTS_PER_FLOW + OVERHANG
}

const fn capacity(slots: u32) -> u32 {
    slots.saturating_sub(OVERHANG) / SLOTS_PER_FLOW
}

/// Every sized map as it is pinned now, or as it should be if it is not.
fn bindings(pins: &Pins, options: &Options) -> Result<Vec<Binding>> {
    let policy = policy_maps(options).map(|(name, entries, _)| (name, Some(entries)));
    let flows = FLOWS
        .into_iter()
        .zip(options.flow_limits().map(|flows| Some(slots(flows))));
    let next = NEXT_FLOWS.map(|name| (name, None));
    let mut bindings = Vec::new();
    for (name, wanted) in policy.into_iter().chain(flows).chain(next) {
        let path = pins.map(name);
        if let Some(entries) = pinned_entries(&path)?.or(wanted) {
            bindings.push(Binding {
                name,
                path,
                entries,
            });
        }
    }
    Ok(bindings)
}

/// Makes a map like the object's `name`, with its types, and pins it as `pin`.
fn create(
    pins: &Pins,
    options: &Options,
    name: &'static str,
    pin: &str,
    entries: u32,
) -> Result<()> {
    let mut bindings = bindings(pins, options)?;
    bindings.retain(|binding| binding.name != name);
    let path = pins.map(pin);
    bindings.push(Binding {
        name,
        path,
        entries,
    });
    Object::open(pins, &bindings).map(drop)
}

fn refuse_to_lose_flows(pins: &Pins, options: &Options) -> Result<()> {
    if !pins.map("sn_fill").try_exists()? {
        return Ok(());
    }
    let fill: Array<MapData, u32> = pinned(&pins.map("sn_fill"))?;
    for (family, wanted) in options.flow_limits().into_iter().enumerate() {
        let live = fill.get(&(family as u32), 0)?;
        let size = pinned_entries(&pins.map(FLOWS[family]))?.map_or(0, capacity);
        let flag = FLAGS[if options.max_flows_v6.is_some() {
            family
        } else {
            0
        }];
        ensure!(
            wanted >= size || wanted >= live,
            "{flag} is {wanted}, and {live} flows are open. Forwarding goes on. Ask for at least \
             {live}, or run `smartnat cleanup`, which ends every connection"
        );
    }
    Ok(())
}

/// The running programs keep the old copy, which stays right until the agent's first write.
fn grow_policy_maps(pins: &Pins, options: &Options) -> Result<()> {
    const DRAFT: &str = "draft";
    for (name, entries, copy) in policy_maps(options) {
        let (path, draft) = (pins.map(name), pins.map(DRAFT));
        if pinned_entries(&path)?.is_some_and(|present| present < entries) {
            pins::remove(&draft)?;
            create(pins, options, name, DRAFT, entries)?;
            copy(&path, &draft)?;
            fs::rename(draft, path)?;
        }
    }
    Ok(())
}

fn copy_hash<K: Pod, V: Pod>(from: &Path, to: &Path) -> Result<()> {
    let (from, mut to): (HashMap<_, K, V>, HashMap<_, K, V>) = (pinned(from)?, pinned(to)?);
    from.iter().try_for_each(|entry| {
        let (key, value) = entry?;
        Ok(to.insert(key, value, 0)?)
    })
}

fn copy_trie<K: Pod, V: Pod>(from: &Path, to: &Path) -> Result<()> {
    let (from, mut to): (LpmTrie<_, K, V>, LpmTrie<_, K, V>) = (pinned(from)?, pinned(to)?);
    from.iter().try_for_each(|entry| {
        let (key, value) = entry?;
        Ok(to.insert(&key, value, 0)?)
    })
}

/// Pins an empty table for each family whose size is to change, and says whether there was one.
fn begin_resize(pins: &Pins, options: &Options, settings: &mut SettingsMap) -> Result<bool> {
    let mut begun = false;
    for (family, wanted) in options.flow_limits().into_iter().enumerate() {
        let present = pinned_entries(&pins.map(FLOWS[family]))?.map_or(wanted, capacity);
        refuse_to_lose_flows(pins, options)?;
        settings.update(|settings| settings.max_flows[family] = wanted.min(present))?;
        if present != wanted {
            info!(
                "resizing {} from {present} flows to {wanted}",
                FLOWS[family]
            );
            create(
                pins,
                options,
                FLOWS[family],
                NEXT_FLOWS[family],
                slots(wanted),
            )?;
            begun = true;
        }
    }
    Ok(begun)
}

/// Moves the flows to the next tables, if there are any. Every hook must know both tables.
fn finish_resize(pins: &Pins, programs: &Programs, settings: &mut SettingsMap) -> Result<bool> {
    let mut finished = false;
    for family in 0..2 {
        let (main, next) = (pins.map(FLOWS[family]), pins.map(NEXT_FLOWS[family]));
        let (Some(slots), Some(_)) = (pinned_entries(&main)?, pinned_entries(&next)?) else {
            continue;
        };
        settings.update(|settings| settings.resizing |= 1 << family)?;
        thread::sleep(SETTLE);
        let mut passes = 0;
        while gc::move_flows(programs, family, slots)? != 0 {
            passes += 1;
            if passes == MAX_PASSES {
                bail!(
                    "some flows find no place in the resized {}. Forwarding goes on. Start the agent again when there are fewer",
                    FLOWS[family]
                );
            }
            thread::sleep(SETTLE);
        }
        fs::rename(next, main)?;
        finished = true;
    }
    Ok(finished)
}
