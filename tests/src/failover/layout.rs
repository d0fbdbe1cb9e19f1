//! The shape of a [`FailoverLab`](crate::FailoverLab), and its addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::{Addresses, Lab, Mode};

pub type Mac = [u8; 6];

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// At most seven.
    pub nodes: usize,
    pub mode: Mode,
    pub has_two_nics: bool,
    /// The public addresses are on no subnet, so the router needs routes to them.
    pub is_routed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Segment {
    /// Between the router and the nodes.
    Outside,
    /// Between the nodes and the worker.
    Inside,
}

impl Layout {
    /// The pool's `sourceAddresses`, which are on the inner subnets.
    pub const SOURCES: [&str; 2] = ["10.0.0.240/29", "fd00:10::f0/125"];

    /// In TC, with two NICs, and with the public addresses on the outer subnets.
    pub fn nodes(nodes: usize) -> Self {
        Self {
            nodes,
            mode: Mode::Tc,
            has_two_nics: true,
            is_routed: false,
        }
    }

    #[must_use]
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    #[must_use]
    pub fn one_nic(mut self) -> Self {
        self.has_two_nics = false;
        self
    }

    #[must_use]
    pub fn routed(mut self) -> Self {
        self.is_routed = true;
        self
    }

    /// A node's own address.
    pub fn node(self, segment: Segment, family: Addresses, node: usize) -> IpAddr {
        self.host(segment, family, node as u8 + 1)
    }

    /// The router's address on the nodes' link.
    pub fn router(self, family: Addresses) -> IpAddr {
        self.host(Segment::Outside, family, 254)
    }

    pub fn worker(self, family: Addresses) -> IpAddr {
        self.host(Segment::Inside, family, 254)
    }

    pub fn bystander(self, segment: Segment, family: Addresses) -> IpAddr {
        self.host(segment, family, 200)
    }

    /// The device of each node, and of the bystander.
    pub fn device(self, segment: Segment) -> &'static str {
        match self.link(segment) {
            Segment::Outside => Lab::OUTSIDE,
            Segment::Inside => "int0",
        }
    }

    /// The switch's bridge.
    pub fn bridge(self, segment: Segment) -> &'static str {
        match self.link(segment) {
            Segment::Outside => "outside",
            Segment::Inside => "inside",
        }
    }

    /// The switch's end of a node's cable.
    pub fn port(self, segment: Segment, node: usize) -> String {
        format!("nat{}-{}", node + 1, self.device(segment))
    }

    /// A node keeps it through a reboot.
    pub fn mac(self, segment: Segment, node: usize) -> Mac {
        [2, 0, 0, 0, self.link(segment) as u8, node as u8 + 1]
    }

    /// One segment for each NIC.
    pub fn links(self) -> &'static [Segment] {
        &Segment::ALL[..1 + usize::from(self.has_two_nics)]
    }

    fn link(self, segment: Segment) -> Segment {
        match self.has_two_nics {
            true => segment,
            false => Segment::Outside,
        }
    }

    fn host(self, segment: Segment, family: Addresses, host: u8) -> IpAddr {
        let ([a, b, c], [x, y, z]) = match segment {
            Segment::Inside => ([10, 0, 0], [0xfd00, 0x10, 0]),
            Segment::Outside if self.is_routed => ([198, 18, 0], [0x2001, 0xdb8, 0xf]),
            Segment::Outside => ([203, 0, 113], [0x2001, 0xdb8, 0]),
        };
        match family.public {
            IpAddr::V4(_) => Ipv4Addr::new(a, b, c, host).into(),
            IpAddr::V6(_) => Ipv6Addr::new(x, y, z, 0, 0, 0, 0, host.into()).into(),
        }
    }
}

impl Segment {
    pub const ALL: [Self; 2] = [Self::Outside, Self::Inside];
}
