//! Other programs, and another hook.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, SectionKind};
use smartnat_common::maps;
use smartnat_tests::{Folder, Lab, Maps, Mode, Run, binary};

use super::hooks::{Hooks, program};
use super::{MODES, Site, is_replaced};

/// A copy of the agent whose programs do the same with other instructions.
fn other_build(folder: &Folder) -> PathBuf {
    const MOVE_64: u8 = 0xb7;
    const MOVE_32: u8 = 0xb4;
    const EM_BPF: [u8; 2] = [247, 0];

    let mut bytes = fs::read(binary()).unwrap();
    let agent = ElfFile64::<Endianness>::parse(&*bytes).unwrap();
    let (start, size) = agent
        .section_by_name(".rodata")
        .unwrap()
        .file_range()
        .unwrap();
    let mut offsets = (start as usize..(start + size) as usize).step_by(8);
    let embedded = offsets
        .find(|&at| bytes[at..].starts_with(b"\x7fELF") && bytes[at + 18..].starts_with(&EM_BPF))
        .expect("the agent embeds an eBPF object");
    let object = ElfFile64::<Endianness>::parse(&bytes[embedded..]).unwrap();
    let code = object
        .sections()
        .filter(|section| section.kind() == SectionKind::Text);
    for (start, size) in code
        .filter_map(|section| section.file_range())
        .collect::<Vec<_>>()
    {
        for instruction in bytes[embedded + start as usize..][..size as usize].chunks_mut(8) {
            // Both leave the same in a register, unless the constant is negative.
            if instruction[0] == MOVE_64 && instruction[7] < 0x80 {
                instruction[0] = MOVE_32;
            }
        }
    }

    // A file that this process wrote may still be open in another test's child, and not run.
    let (draft, path) = (folder.join("draft"), folder.join("smartnat"));
    fs::write(&draft, bytes).unwrap();
    fs::set_permissions(&draft, fs::Permissions::from_mode(0o755)).unwrap();
    Command::new("cp").args([&draft, &path]).run();
    path
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn another_binary_takes_over_and_gives_back() {
    let folder = Folder::scratch();
    let builds = [other_build(&folder), binary()];
    for mode in MODES {
        let mut site = Site::start(mode, 200);
        let tags = |site: &Site| {
            [maps::program::XDP, maps::program::TC].map(|name| program(&site.agent, name).tag())
        };
        for build in &builds {
            let before = tags(&site);
            site.agent.binary.clone_from(build);
            // The hooks change over right after the last of these has loaded.
            for name in [maps::program::XDP, maps::program::GC] {
                let loaded = is_replaced(&site.agent.pin(name));
                site.kill_when(&format!("{name} is loaded"), loaded);
            }
            site.restart("with another binary");
            let after = tags(&site);
            assert!(
                before[0] != after[0] && before[1] != after[1],
                "the same instructions"
            );
            Hooks::of(&site.agent, mode).assert_everywhere(&site.lab);
        }
        site.finish();
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn the_mode_changes_both_ways_and_resets_nothing() {
    let mut site = Site::start(Mode::Xdp, 200);
    let maps = Maps::of(&site.agent);
    let devices = [Lab::OUTSIDE, Lab::INSIDE[0], Lab::INSIDE[1]];
    let links = devices.map(|device| {
        site.agent
            .pin(&format!("xdp-{}", site.lab.node.ifindex(device)))
    });

    // How many interfaces have changed over when the agent is killed.
    for killed_at in [None, Some(1), Some(2), Some(3)] {
        for mode in [Mode::Tc, Mode::Xdp] {
            site.agent.set_flag("--mode", mode.name());
            if let Some(count) = killed_at {
                let has_changed = |link: &&PathBuf| link.exists() == (mode == Mode::Xdp);
                site.kill_when(&format!("{count} interfaces run {mode:?}"), || {
                    links.iter().filter(has_changed).count() >= count
                });
            }
            site.agent.restart();
            Hooks::of(&site.agent, mode).assert_everywhere(&site.lab);
            let before = maps.counters("streams").packets_xdp;
            site.traffic.wait_for_progress(&format!("in {mode:?}"));
            let by_xdp = maps.counters("streams").packets_xdp - before;
            assert_eq!(by_xdp != 0, mode == Mode::Xdp);
        }
    }
    // A driver may lose packets while it takes or gives up an XDP program.
    site.finish_with_gaps();
}
