//! Reads an agent's pinned maps, whether or not it runs.

use std::collections::HashMap as Index;
use std::path::PathBuf;

use aya::Pod;
use aya::maps::{Array, HashMap, Map, MapData, PerCpuArray};
use smartnat_common::address::{Address, Ip4};
use smartnat_common::counters::Counters;
use smartnat_common::flow::{Flow, PROBE_MASK, WideFlow, flag, occupancy};
use smartnat_common::policy::{Name, Object};

use crate::Agent;

pub struct Maps(PathBuf);

impl Maps {
    pub fn of(agent: &Agent) -> Self {
        Self(agent.pin("sn_counters").with_file_name(""))
    }

    /// The sum over all CPUs for the Mapping of this name.
    #[track_caller]
    pub fn counters(&self, mapping: &str) -> Counters {
        let names: HashMap<_, u32, Name> = self.open("sn_names");
        let is_it = |name: &Name| {
            String::from_utf8_lossy(bytemuck::bytes_of(name)).contains(&format!("/{mapping}\0"))
        };
        let found = names.iter().flatten().find(|(_, name)| is_it(name));
        let (id, _) = found.unwrap_or_else(|| panic!("the maps have no object named {mapping}"));
        let counters: PerCpuArray<_, Counters> = self.open("sn_counters");
        let mut total = Counters::default();
        for cpu in counters.get(&id, 0).unwrap().iter() {
            let sums: &mut [u64] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut total));
            let parts: &[u64] = bytemuck::cast_slice(std::slice::from_ref(cpu));
            sums.iter_mut()
                .zip(parts)
                .for_each(|(sum, part)| *sum += part);
        }
        total
    }

    /// Rises with each sync that changes a frontend of the first few objects.
    pub fn epoch(&self) -> u32 {
        let objects: Array<_, Object> = self.open("sn_objects");
        objects
            .iter()
            .take(16)
            .flatten()
            .map(|object| object.epoch)
            .max()
            .unwrap_or(0)
    }

    /// The flows of both families, as the programs count them.
    pub fn flows(&self) -> u32 {
        let fill: Array<_, u32> = self.open("sn_fill");
        fill.iter().flatten().sum()
    }

    /// Reads every slot of two quiet tables. Panics on half a pair, or a count that is off.
    #[track_caller]
    pub fn check_flows(&self) -> u32 {
        let v4: Vec<Flow<Ip4>> = self.slots("sn_flows4");
        let v6 = self
            .slots::<WideFlow>("sn_flows6")
            .into_iter()
            .map(|wide| wide.flow);
        let pairs = whole_pairs(&v4) + whole_pairs(&v6.collect::<Vec<_>>());
        assert_eq!(pairs, self.flows(), "pairs in the tables, and their count");
        pairs
    }

    pub fn open<T: TryFrom<Map, Error: std::fmt::Debug>>(&self, name: &str) -> T {
        let data = MapData::from_pin(self.0.join(name)).unwrap();
        Map::from_map_data(data).unwrap().try_into().unwrap()
    }

    fn slots<T: Pod>(&self, name: &str) -> Vec<T> {
        self.open::<Array<_, T>>(name)
            .iter()
            .map(Result::unwrap)
            .collect()
    }
}

#[track_caller]
fn whole_pairs<A: Address + std::fmt::Debug>(slots: &[Flow<A>]) -> u32 {
    let used: Vec<_> = slots
        .iter()
        .filter(|slot| slot.state.occupancy != occupancy::FREE)
        .collect();
    let key = |flow: &Flow<A>, tuple| {
        (
            bytemuck::bytes_of(&tuple).to_vec(),
            flow.state.has(flag::TCP),
        )
    };
    let by_key: Index<_, _> = used
        .iter()
        .map(|flow| (key(flow, flow.key), flow))
        .collect();
    assert_eq!(by_key.len(), used.len(), "two entries have one key");
    let marked: u32 = slots
        .iter()
        .map(|slot| (slot.occupied & PROBE_MASK).count_ones())
        .sum();
    assert_eq!(
        marked as usize,
        used.len(),
        "places marked, and slots in use"
    );
    for flow in &used {
        let twin = by_key.get(&key(flow, flow.to.reversed()));
        let is_twin = |twin: &Flow<A>| {
            twin.to.reversed().same(&flow.key)
                && twin.state.has(flag::REPLY) != flow.state.has(flag::REPLY)
        };
        assert!(
            flow.state.occupancy == occupancy::LIVE && twin.is_some_and(|twin| is_twin(twin)),
            "half a pair: {flow:?}"
        );
    }
    used.len() as u32 / 2
}
