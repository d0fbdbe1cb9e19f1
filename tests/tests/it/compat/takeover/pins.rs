//! The kernel's ids of what is in a pin folder.

use std::collections::BTreeMap;
use std::path::Path;

use aya::maps::MapInfo;
use aya::programs::{ProgramInfo, loaded_programs};
use smartnat_tests::eventually;

/// By file name, over every layout in the folder.
#[derive(Debug)]
pub struct Pins {
    maps: BTreeMap<String, u32>,
    programs: BTreeMap<String, u32>,
}

impl Pins {
    pub fn read(root: &Path) -> Self {
        let pins = Self {
            maps: ids(root, "maps", |pin| MapInfo::from_pin(pin).unwrap().id()),
            programs: ids(root, "programs", |pin| {
                ProgramInfo::from_pin(pin).unwrap().id()
            }),
        };
        assert!(
            !pins.maps.is_empty() && !pins.programs.is_empty(),
            "{pins:?}"
        );
        pins
    }

    /// The kernel frees a program once no pin and no hook holds it.
    #[track_caller]
    pub fn assert_unloaded(&self) {
        eventually("the earlier programs are unloaded", || {
            let loaded = loaded_programs().flatten().map(|program| program.id());
            let left: Vec<_> =
                (loaded.filter(|id| self.programs.values().any(|it| it == id))).collect();
            left.is_empty().then_some(()).ok_or(left)
        });
    }

    /// Every map must be the same one, and every program another under the same name.
    #[track_caller]
    pub fn assert_taken_over(&self, root: &Path) {
        self.assert_unloaded();
        let now = Self::read(root);
        for (name, id) in &self.maps {
            assert_eq!(now.maps.get(name), Some(id), "the map {name}");
        }
        for name in self.programs.keys() {
            assert!(now.programs.contains_key(name), "{name} is not pinned");
        }
    }
}

fn ids(root: &Path, folder: &str, id: impl Fn(&Path) -> u32) -> BTreeMap<String, u32> {
    let layouts = root.read_dir().unwrap().flatten();
    let folders = layouts.flat_map(|layout| layout.path().join(folder).read_dir());
    let pins = folders.flatten().flatten();
    pins.map(|pin| (pin.file_name().into_string().unwrap(), id(&pin.path())))
        .collect()
}
