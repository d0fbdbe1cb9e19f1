//! `smartnat cleanup` removes all that is smartnat's, and nothing else.

use std::collections::BTreeSet;
use std::fs;

use aya::maps::{MapInfo, loaded_maps};
use aya::programs::{LinkOrder, ProgramInfo, loaded_programs};
use smartnat_common::maps;
use smartnat_tests::{Lab, Mode, eventually_eq};

use super::hooks::{Hooks, program};
use super::neighbours::{Neighbour, assert_served, ours, small};

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn leaves_nothing_of_ours_and_everything_else() {
    let (lab, config) = (Lab::new(Mode::Xdp), ours());
    let _servers = lab.serve(80);
    let mut neighbour = Neighbour::load(&lab);
    neighbour.attach(&lab.node, LinkOrder::last);
    let mut agent = small(lab.agent(), &config);

    // A link or a filter that stayed would keep its program, and a program its maps.
    let (mut programs, mut maps) = (BTreeSet::new(), BTreeSet::new());
    for flows in ["1024", "2048"] {
        agent.set_flag("--max-flows", flows);
        agent.restart();
        let pins = |like: &str| {
            let folder = fs::read_dir(agent.pin(like).with_file_name("")).unwrap();
            folder.map(|entry| entry.unwrap().path())
        };
        programs
            .extend(pins(maps::program::TC).map(|pin| ProgramInfo::from_pin(pin).unwrap().id()));
        maps.extend(pins(maps::FILL.name()).map(|pin| MapInfo::from_pin(pin).unwrap().id()));
        maps.extend(
            program(&agent, maps::program::TC)
                .map_ids()
                .unwrap()
                .unwrap(),
        );
    }
    assert_served(&lab, "a");
    let loopback = Hooks::on(&lab, "lo").tc;
    assert_eq!(loopback, [program(&agent, maps::program::TC).id()]);
    let their_pin = agent.pin_dir().join("theirs");
    let pin = format!(
        "bpftool prog pin id {} {}",
        neighbour.id,
        their_pin.display()
    );
    lab.node.run(&pin);

    agent.cleanup();
    assert_served(&lab, "b");
    let alone = Hooks {
        tc: vec![neighbour.id],
        ..Hooks::default()
    };
    alone.assert_everywhere(&lab);
    assert_eq!(Hooks::on(&lab, "lo"), Hooks::default());
    eventually_eq("the number of our programs and maps", (0, 0), || {
        let loaded = loaded_programs().flatten().map(|program| program.id());
        let made = loaded_maps().flatten().map(|map| map.id());
        (
            loaded.filter(|id| programs.contains(id)).count(),
            made.filter(|id| maps.contains(id)).count(),
        )
    });
    let left = fs::read_dir(agent.pin_dir()).unwrap();
    let left: Vec<_> = left.map(|entry| entry.unwrap().path()).collect();
    assert_eq!(left, [their_pin.as_path()]);

    fs::remove_file(their_pin).unwrap();
    assert!(agent.cleanup().contains("Nothing is pinned"));
    assert!(!agent.pin_dir().exists());
}
