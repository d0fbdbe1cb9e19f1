//! The pinned layout is a promise to the next version, which adopts the maps as they are.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use serde_json::Value;
use smartnat_common::address::{Address, Ip4, Ip6};
use smartnat_common::flow::{PROBES, Tuple, distance};
use smartnat_common::hash::{self, scale};
use smartnat_common::replica::Export;
use smartnat_common::trace::Event;
use smartnat_common::{LAYOUT, maps, prefilter};
use smartnat_tests::{Config, Lab, Mode, Run};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/restart/layout.txt");
const UPDATE: &str = "SMARTNAT_UPDATE_LAYOUT";

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn pins_match_the_fixture() {
    let (lab, config) = (Lab::new(Mode::Tc), Config::new(&super::manifests()));
    let mut agent = lab.agent().config(&config);
    for flag in [
        "--max-flows",
        "--max-frontends",
        "--max-backends",
        "--max-prefixes",
    ] {
        agent.set_flag(flag, "1000");
    }
    let agent = agent.start();
    let folder = fs::read_dir(agent.pin(maps::FILL.name()).with_file_name("")).unwrap();
    let mut pins: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    pins.sort();

    let mut actual = format!("layout {LAYOUT}\n");
    for pin in pins {
        actual += &describe_map(&agent.pin_dir(), &pin);
    }
    actual += &describe_placement();
    if env::var_os(UPDATE).is_some() {
        fs::write(FIXTURE, &actual).unwrap();
    }

    let expected = fs::read_to_string(FIXTURE).unwrap();
    let only_in = |text: &str, other: &str, sign: char| -> String {
        let lines = text
            .lines()
            .filter(|line| !other.lines().any(|known| known == *line));
        lines.map(|line| format!("{sign} {line}\n")).collect()
    };
    assert!(
        actual == expected,
        "the pinned layout has changed:\n{}{}\nAn agent would misread the maps of the version \
         before it. This change needs a new smartnat_common::LAYOUT and a migration from the old \
         one. Then run `{UPDATE}=1 cargo xtask test restart::layout`.",
        only_in(&expected, &actual, '-'),
        only_in(&actual, &expected, '+'),
    );
}

fn bpftool(arguments: &str) -> Value {
    let output = Command::new("bpftool")
        .arg("--json")
        .args(arguments.split(' '))
        .run();
    serde_json::from_str(&output).unwrap()
}

fn describe_map(root: &Path, pin: &Path) -> String {
    let name = pin.file_name().unwrap().display();
    let (shown, pin) = (pin.strip_prefix(root).unwrap().display(), pin.display());
    let map = bpftool(&format!("map show pinned {pin}"));
    let mut text = format!(
        "\n{shown}: {}, flags {}, {} entries, key of {} bytes, value of {}\n",
        map["type"].as_str().unwrap(),
        map["flags"],
        map["max_entries"],
        map["bytes_key"],
        map["bytes_value"],
    );
    if map["type"] == "ringbuf" {
        let is_trace = name.to_string() == maps::EVENTS.name();
        let size = [size_of::<Export>(), size_of::<Event>()][usize::from(is_trace)];
        return text + &format!("{name} record: size {size}\n");
    }
    if map["type"] == "sockmap" {
        return text;
    }
    let types = bpftool(&format!("btf dump map pinned {pin} all"));
    let types = Types(types["types"].as_array().unwrap());
    for part in ["key", "value"] {
        let root = bpftool(&format!("btf dump map pinned {pin} {part}"));
        types.describe(
            &mut text,
            &format!("{name} {part}"),
            &root["types"][0]["id"],
            0,
        );
    }
    text
}

/// BTF types, in the order of their ids.
struct Types<'a>(&'a [Value]);

impl Types<'_> {
    fn get(&self, id: &Value) -> &Value {
        let found = &self.0[id.as_u64().unwrap() as usize - 1];
        match found["kind"].as_str().unwrap() {
            "TYPEDEF" | "CONST" | "VOLATILE" => self.get(&found["type_id"]),
            _ => found,
        }
    }

    /// One line for each field that has no fields itself. An array of structs shows its first.
    fn describe(&self, text: &mut String, path: &str, id: &Value, offset: u64) {
        let kind = self.get(id);
        if let Some(members) = kind["members"].as_array() {
            for member in members {
                let path = format!("{path}.{}", member["name"].as_str().unwrap());
                let offset = offset + member["bits_offset"].as_u64().unwrap() / 8;
                self.describe(text, &path, &member["type_id"], offset);
            }
        } else if let Some(length) = kind["nr_elems"].as_u64() {
            self.describe(text, &format!("{path}[{length}]"), &kind["type_id"], offset);
        } else {
            writeln!(text, "{path}: at {offset}, size {}", kind["size"]).unwrap();
        }
    }
}

/// A flow that is looked for in another slot is lost, like one whose fields have moved.
fn describe_placement() -> String {
    let distances: Vec<_> = (0..PROBES).map(distance).collect();
    let mut text = format!("\ndistances: {distances:?}\n");
    for seed in [1_u8, 77, 200] {
        let octet = |index: usize| seed.wrapping_mul(index as u8 + 3);
        let v4 = |from: usize| Ip4 {
            octets: std::array::from_fn(|i| octet(from + i)),
        };
        let v6 = |from: usize| Ip6 {
            octets: std::array::from_fn(|i| octet(from + i)),
        };
        for length in [48, 120] {
            let bit = prefilter::bit(seed.into(), &v6(0), length);
            let place = (bit.page, bit.word, bit.mask.ilog2());
            writeln!(text, "key {seed}, length {length}: sieve {place:?}").unwrap();
        }
        for protocol in [0, 1] {
            let places = [
                hash(seed, v4(0), v4(4), protocol),
                hash(seed, v6(0), v6(16), protocol),
            ];
            let homes = places.map(|hash| scale(hash, 3000));
            writeln!(
                text,
                "key {seed}, tcp {protocol}: hashes {places:?}, homes {homes:?}"
            )
            .unwrap();
        }
    }
    text
}

fn hash<A: Address>(seed: u8, src: A, dst: A, protocol: u32) -> u32 {
    let secret = std::array::from_fn(|i| 0x9e37_79b9_u32.wrapping_mul(u32::from(seed) + i as u32));
    let tuple = Tuple {
        src,
        dst,
        src_port: 40_000 + u16::from(seed),
        dst_port: 443,
    };
    hash::flow(&secret, &tuple, protocol)
}
