//! Collects one object's frontends, and splits their port ranges into blocks.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use litemap::LiteMap;
use smartnat_common::policy::ObjectConfig;
use smartnat_core::plan::Protocol;

use crate::sync::block::{PortBlock, Side};
use crate::sync::desired::{DesiredFrontend, DesiredObject};

#[derive(Default)]
pub struct ObjectBuilder(BTreeMap<PortBlock, DesiredFrontend>);

impl ObjectBuilder {
    pub fn add(
        &mut self,
        side: Side,
        address: IpAddr,
        protocol: Protocol,
        ports: RangeInclusive<u16>,
        frontend: DesiredFrontend,
    ) {
        let frontend = DesiredFrontend {
            first_port: *ports.start(),
            ..frontend
        };
        for block in PortBlock::cover(side, address, protocol, ports) {
            // The first one wins. If two public ports map to one port of a pod, its egress flows
            // therefore leave from the lower.
            self.0.entry(block).or_insert(frontend);
        }
    }

    /// Adds a frontend for all TCP and UDP ports of an address.
    pub fn add_all_ports(&mut self, side: Side, address: IpAddr, frontend: DesiredFrontend) {
        for protocol in [Protocol::Tcp, Protocol::Udp] {
            self.add(side, address, protocol, 0..=u16::MAX, frontend);
        }
    }

    pub fn frontends(&self) -> impl Iterator<Item = &DesiredFrontend> {
        self.0.values()
    }

    pub fn finish(self, record: ObjectConfig) -> DesiredObject {
        let mut frontends = LiteMap::with_capacity(self.0.len());
        frontends.extend(self.0);
        DesiredObject { frontends, record }
    }
}
