//! Plays both the clients and the pods, and judges each frame that comes out of the node.

use std::net::IpAddr;

use super::frame::Frame;
use super::layout::{CLIENT_SIDE, POD_SIDE};
use super::rig::{NODE_MACS, WIRE_MACS};
use crate::site::{BACKEND_PORT, Site};

const HOPS: u8 = 64;

pub struct Flows {
    site: Site,
    /// The address of source NAT. A bare redirect has none, and its frames must arrive as they were sent.
    source: Option<IpAddr>,
    seen: Vec<Option<Translation>>,
}

/// What the contender chose for a flow. It must keep to it.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Translation {
    backend: u8,
    source_port: u16,
}

impl Flows {
    pub fn new(site: Site, count: u32, source: Option<IpAddr>) -> Self {
        Self {
            site,
            source,
            seen: vec![None; count as usize],
        }
    }

    /// The frame that `side` sends on a flow. A pod cannot answer before a request has arrived.
    pub fn frame(&self, side: u8, flow: u32) -> Option<Frame> {
        let (site, mapping) = (self.site, self.site.mapping_of(flow));
        let (source, destination) = if side == CLIENT_SIDE {
            (site.client(flow), site.frontend(mapping))
        } else if let Some(source) = self.source {
            let chosen = self.seen[flow as usize]?;
            let backend = site.backends(mapping)[usize::from(chosen.backend)];
            (
                (backend, BACKEND_PORT).into(),
                (source, chosen.source_port).into(),
            )
        } else {
            (site.frontend(mapping), site.client(flow))
        };
        Some(Frame {
            source_mac: WIRE_MACS[usize::from(side)],
            destination_mac: NODE_MACS[usize::from(side)],
            source,
            destination,
            hops_left: HOPS,
            flow,
        })
    }

    /// Whether a frame that came out on `side` is right in every field.
    pub fn accept(&mut self, side: u8, frame: &Frame) -> bool {
        let Some(seen) = self.seen.get_mut(frame.flow as usize) else {
            return false;
        };
        if self.source.is_none() {
            let origin = if side == POD_SIDE {
                CLIENT_SIDE
            } else {
                POD_SIDE
            };
            return self.frame(origin, frame.flow) == Some(*frame);
        }
        if side == POD_SIDE && seen.is_none() {
            let backends = self.site.backends(self.site.mapping_of(frame.flow));
            *seen = Some(Translation {
                backend: u8::from(frame.destination.ip() == backends[1]),
                source_port: frame.source.port(),
            });
        }
        // What a side receives mirrors what it sends.
        self.frame(side, frame.flow).is_some_and(|own| {
            *frame
                == Frame {
                    source_mac: own.destination_mac,
                    destination_mac: own.source_mac,
                    source: own.destination,
                    destination: own.source,
                    hops_left: HOPS - 1,
                    flow: own.flow,
                }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::site::Family;

    const SITE: Site = Site {
        family: Family::V4,
        protocol: smartnat_tests::Protocol::Udp,
        denying: false,
    };

    fn translated_request() -> Frame {
        Frame {
            source_mac: NODE_MACS[1],
            destination_mac: WIRE_MACS[1],
            source: (SITE.node_inside(), 5000).into(),
            destination: (SITE.backends(3)[1], BACKEND_PORT).into(),
            hops_left: 63,
            flow: 3,
        }
    }

    #[test]
    fn only_a_whole_translation_counts() {
        let accepts =
            |side, frame| Flows::new(SITE, 8, Some(SITE.node_inside())).accept(side, &frame);
        let good = translated_request();
        assert!(accepts(POD_SIDE, good));
        assert!(!accepts(CLIENT_SIDE, good));
        for bad in [
            Frame {
                source: SITE.client(3),
                ..good
            },
            Frame {
                destination: SITE.frontend(3),
                ..good
            },
            Frame {
                destination: (SITE.backends(4)[1], BACKEND_PORT).into(),
                ..good
            },
            Frame {
                destination_mac: NODE_MACS[0],
                ..good
            },
            Frame {
                hops_left: 64,
                ..good
            },
            Frame { flow: 8, ..good },
        ] {
            assert!(!accepts(POD_SIDE, bad), "{bad:?}");
        }
    }

    #[test]
    fn a_flow_must_keep_its_source_port() {
        let (mut flows, first) = (
            Flows::new(SITE, 8, Some(SITE.node_inside())),
            translated_request(),
        );
        assert!(flows.accept(POD_SIDE, &first));
        let moved = Frame {
            source: (SITE.node_inside(), 5001).into(),
            ..first
        };
        assert!(!flows.accept(POD_SIDE, &moved));
    }
}
