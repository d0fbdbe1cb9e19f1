//! Exporting and importing flows. The test stands in for the agent, and for the other nodes.

mod export;
mod import;

use std::net::IpAddr;

use smartnat_common::address::Ip6;
use smartnat_common::floating::{Failover, Floating};
use smartnat_common::maps;
use smartnat_common::node::Settings;
use smartnat_common::replica::{BATCH, Export, Outcome, Replica};
use smartnat_dataplane::replicas::Importer;
use smartnat_tests::{FAMILIES, Lab, Packet, Rig};

use super::Flow;

const ANNOUNCED: u32 = Floating::SERVED | Floating::ANNOUNCED;

/// The programs of a node whose public addresses and source addresses count as floating.
struct Node<'a> {
    rig: &'a Rig,
    ring: maps::handle::EXPORTS,
    importer: Importer,
}

impl<'a> Node<'a> {
    fn take_over(rig: &'a mut Rig) -> Self {
        rig.agent.kill();
        let mut settings = rig.maps().get(maps::SETTINGS);
        let mut value = settings.get(&0, 0).unwrap();
        value.features |= Settings::FLOATING;
        settings.set(0, value, 0).unwrap();
        let node = Self {
            ring: rig.maps().get(maps::EXPORTS),
            importer: Importer::open(&rig.agent.pin_dir()).unwrap(),
            rig,
        };
        for family in FAMILIES {
            node.set_floating(family.public, Some(ANNOUNCED));
            node.set_floating(family.gateways[0], Some(ANNOUNCED));
        }
        node.set_export(Failover::EXPORT_CONFIRMED);
        node
    }

    fn set_floating(&self, address: IpAddr, flags: Option<u32>) {
        let (mut map, key) = (self.rig.maps().get(maps::FLOATING), Ip6::from(address));
        let Some(flags) = flags else {
            return map.remove(&key).unwrap();
        };
        let is_public = FAMILIES.iter().any(|family| family.public == address);
        let device = [Lab::INSIDE[0], Lab::OUTSIDE][usize::from(is_public)];
        let entry = Floating {
            ifindex: self.rig.lab.node.ifindex(device),
            flags,
            ..Floating::default()
        };
        map.insert(key, entry, 0).unwrap();
    }

    fn set_export(&self, export: u32) {
        let failover = Failover {
            export,
            ..Failover::default()
        };
        let mut map = self.rig.maps().get(maps::FAILOVER);
        map.set(0, failover, 0).unwrap();
    }

    /// Empties the ring.
    fn exported(&mut self) -> Vec<Replica> {
        let next = || Some(bytemuck::pod_read_unaligned::<Export>(&self.ring.next()?).replica);
        std::iter::from_fn(next).collect()
    }

    #[track_caller]
    fn only_export(&mut self) -> Replica {
        let exported = self.exported();
        assert_eq!(exported.len(), 1, "{exported:?}");
        exported[0]
    }

    #[track_caller]
    fn open(&mut self, first: &Packet) -> (Flow, Replica) {
        self.exported();
        (Flow::open(self.rig, first), self.only_export())
    }

    #[track_caller]
    fn import(&self, replica: Replica) -> Outcome {
        self.import_all(&[replica])[0]
    }

    #[track_caller]
    fn import_all(&self, replicas: &[Replica]) -> Vec<Outcome> {
        let run = |batch: &[Replica]| {
            let outcomes = self.importer.run_once(batch).unwrap();
            assert_eq!(outcomes.len(), batch.len());
            outcomes
        };
        replicas.chunks(BATCH as usize).flat_map(run).collect()
    }
}
