//! Other sizes for the maps, also when the agent dies on the way to them.

use aya::maps::MapInfo;
use smartnat_common::flow::{OVERHANG, SLOTS_PER_FLOW};
use smartnat_common::maps;
use smartnat_tests::{Agent, App, FAMILIES, Maps, Mode, Protocol, eventually};

use super::hooks::Hooks;
use super::{MODES, Site, is_replaced, manifests};

const TABLES: [&str; 2] = [maps::FLOWS4.name(), maps::FLOWS6.name()];

fn entries(agent: &Agent, map: &str) -> u32 {
    MapInfo::from_pin(agent.pin(map)).unwrap().max_entries()
}

/// Becomes true when new IPv4 flows go to the next table, and old ones are about to follow.
fn is_moving(agent: &Agent) -> impl FnMut() -> bool + use<> {
    let settings = Maps::of(agent).get(maps::SETTINGS);
    move || settings.get(&0, 0).unwrap().resizing != 0
}

#[track_caller]
fn resize(site: &mut Site, flows: u32) {
    site.agent.set_flag("--max-flows", flows.to_string());
    site.restart(&format!("with room for {flows} flows"));
    for (table, next) in TABLES.into_iter().zip(maps::NEXT_FLOWS) {
        assert_eq!(
            entries(&site.agent, table),
            flows * SLOTS_PER_FLOW + OVERHANG
        );
        assert!(!site.agent.pin(table).with_file_name(next.name).exists());
    }
    let settings = Maps::of(&site.agent).get(maps::SETTINGS);
    let settings = settings.get(&0, 0).unwrap();
    assert_eq!((settings.max_flows, settings.resizing), ([flows; 2], 0));
    Hooks::of(&site.agent, site.lab.mode).assert_everywhere(&site.lab);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn the_flow_tables_grow_and_shrink() {
    for mode in MODES {
        let mut site = Site::start(mode, 1000);
        resize(&mut site, 32_768);
        resize(&mut site, 5000);
        site.finish();
        Maps::of(&site.agent).check_flows();
    }
}

/// After each kill the next agent is given the same size, the old one, or a third.
fn interrupt(mode: Mode, sizes: [(u32, u32); 4]) {
    let mut site = Site::start(mode, 200);
    for (step, (interrupted, finished)) in sizes.into_iter().enumerate() {
        site.agent.set_flag("--max-flows", interrupted.to_string());
        let [v4, v6] = TABLES.map(|table| site.agent.pin(table));
        let next = v4.with_file_name(maps::FLOWS4_NEXT.name());
        match step {
            0 => site.kill_when("a next table is pinned", || next.exists()),
            1 => site.kill_when("flows are moving", is_moving(&site.agent)),
            2 => site.kill_when("one table is replaced", is_replaced(&v4)),
            _ => site.kill_when("both tables are replaced", is_replaced(&v6)),
        }
        resize(&mut site, finished);
    }
    site.finish();
    Maps::of(&site.agent).check_flows();
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn an_interrupted_resize_harms_nothing_in_xdp() {
    let sizes = [
        (20_000, 20_000),
        (9000, 20_000),
        (30_000, 12_000),
        (9000, 9000),
    ];
    interrupt(Mode::Xdp, sizes);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn an_interrupted_resize_harms_nothing_in_tc() {
    let sizes = [
        (6000, 8192),
        (20_000, 20_000),
        (9000, 9000),
        (30_000, 12_000),
    ];
    interrupt(Mode::Tc, sizes);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn the_policy_maps_grow_even_when_interrupted() {
    const FLAGS: [&str; 3] = ["--max-frontends", "--max-backends", "--max-prefixes"];
    const MAPS: [&str; 4] = [
        maps::FRONTENDS.name(),
        maps::BACKENDS.name(),
        maps::MEMBERS.name(),
        maps::SOURCES.name(),
    ];
    // It needs more than the maps held at first, even though they have room for twice the flag.
    let prefixes = (0..100).map(|n| format!("10.{n}.0.0/24"));
    let prefixes = prefixes.chain(FAMILIES.map(|family| family.allowed_prefix.to_owned()));
    let large = (9000..9020).fold(App::new("large"), |app, port| app.ports(port, port));
    let large = large.allow(prefixes);

    for mode in MODES {
        let mut site = Site::with(mode, 200, "", &FLAGS.map(|flag| (flag, "16")));
        for (map, size) in MAPS.into_iter().zip(["200", "300", "400", "500"]) {
            for flag in FLAGS {
                site.agent.set_flag(flag, size);
            }
            let replaced = is_replaced(&site.agent.pin(map));
            site.kill_when(&format!("{map} is replaced"), replaced);
        }
        site.restart("with larger maps");
        assert_eq!(MAPS.map(|map| entries(&site.agent, map)), [1000; 4]);
        let slots = [maps::SLOT_PAGES.name(), maps::SLOT_BITMAPS.name()];
        assert_eq!(slots.map(|map| entries(&site.agent, map)), [500, 13]);

        let _servers = site.lab.serve(9019);
        site.config.replace(&(manifests() + &large.yaml()));
        for family in FAMILIES {
            eventually("the programs read the larger maps", || {
                site.lab
                    .ask(Protocol::Tcp, family.allowed, (family.public, 9019))
            });
        }
        site.finish();
    }
}
