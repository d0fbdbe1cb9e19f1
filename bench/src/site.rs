//! The addresses and Mappings that every contender is configured with.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use smartnat_tests::{App, Protocol};

pub const MAPPINGS: u32 = 1000;
pub const BACKEND_PORT: u16 = 8080;
const FIRST_PORT: u16 = 20_000;
const LONG_LIST: u32 = 10_000;

const LINK_OUTSIDE: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 0);
const LINK_INSIDE: Ipv4Addr = Ipv4Addr::new(10, 1, 0, 0);
const PODS: Ipv4Addr = Ipv4Addr::new(10, 244, 0, 0);
const CLIENTS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);
/// Listed prefixes take every other /24 from here, so that no two of them merge.
const PARTNERS: Ipv4Addr = Ipv4Addr::new(100, 64, 0, 0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}

#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub family: Family,
    pub protocol: Protocol,
    /// The first Mapping lists 10,000 prefixes, and every client sends to it from between them.
    pub denying: bool,
}

impl Site {
    pub const TCP: Self = Self {
        family: Family::V4,
        protocol: Protocol::Tcp,
        denying: false,
    };

    pub fn name(mapping: u32) -> String {
        format!("app-{mapping}")
    }

    pub fn app(self, mapping: u32) -> App {
        App::new(&Self::name(mapping))
            .addresses([self.public()])
            .port(self.protocol, self.frontend(mapping).port(), BACKEND_PORT)
            .allow(self.allowed_sources(mapping))
            .pods(self.backends(mapping))
    }

    pub fn node_outside(self) -> IpAddr {
        self.address(LINK_OUTSIDE, 1)
    }

    pub fn public(self) -> IpAddr {
        self.address(LINK_OUTSIDE, 10)
    }

    pub fn router_outside(self) -> IpAddr {
        self.address(LINK_OUTSIDE, 254)
    }

    /// The address that source NAT uses.
    pub fn node_inside(self) -> IpAddr {
        self.address(LINK_INSIDE, 1)
    }

    pub fn router_inside(self) -> IpAddr {
        self.address(LINK_INSIDE, 254)
    }

    pub fn standby_outside(self) -> IpAddr {
        self.address(LINK_OUTSIDE, 2)
    }

    pub fn standby_inside(self) -> IpAddr {
        self.address(LINK_INSIDE, 2)
    }

    /// What source NAT uses when there is a standby.
    pub fn floating_sources(self) -> [IpAddr; 2] {
        [240, 241].map(|host| self.address(LINK_INSIDE, host))
    }

    pub fn link_prefix_length(self) -> u8 {
        self.prefix_length(24)
    }

    pub fn pod_network(self) -> String {
        self.prefix(PODS, 0, 16)
    }

    pub fn frontend(self, mapping: u32) -> SocketAddr {
        (self.public(), FIRST_PORT + mapping as u16).into()
    }

    pub fn backends(self, mapping: u32) -> [IpAddr; 2] {
        [1, 2].map(|i| self.address(PODS, 2 * mapping + i))
    }

    pub fn has_long_list(self, mapping: u32) -> bool {
        self.denying && mapping == 0
    }

    pub fn allowed_sources(self, mapping: u32) -> Vec<String> {
        let partner = |i: u32| self.prefix(PARTNERS, i << 9, 24);
        if self.has_long_list(mapping) {
            return (0..LONG_LIST).map(partner).collect();
        }
        let partners = (0..3).map(|i| partner(3 * mapping + i));
        [self.prefix(CLIENTS, 0, 16)]
            .into_iter()
            .chain(partners)
            .collect()
    }

    pub fn mapping_of(self, flow: u32) -> u32 {
        if self.denying { 0 } else { flow % MAPPINGS }
    }

    /// No two flows have the same.
    pub fn client(self, flow: u32) -> SocketAddr {
        let address = if self.denying {
            self.address(
                PARTNERS,
                (flow % LONG_LIST) << 9 | 1 << 8 | (flow / LONG_LIST + 1),
            )
        } else {
            self.address(CLIENTS, flow % 65_521 + 1)
        };
        (address, 32_768 + (flow % 28_001) as u16).into()
    }

    fn address(self, base: Ipv4Addr, offset: u32) -> IpAddr {
        let bits = base.to_bits() + offset;
        match self.family {
            Family::V4 => Ipv4Addr::from_bits(bits).into(),
            // The same plan, with a /24 as a /56.
            Family::V6 => {
                Ipv6Addr::from_bits(0x2001_0db8 << 96 | u128::from(bits) << 64 | 1).into()
            }
        }
    }

    fn prefix(self, base: Ipv4Addr, offset: u32, length: u8) -> String {
        let network = match self.address(base, offset) {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & !1).into(),
            v4 => v4,
        };
        format!("{network}/{}", self.prefix_length(length))
    }

    fn prefix_length(self, v4_length: u8) -> u8 {
        if self.family == Family::V4 {
            v4_length
        } else {
            v4_length + 32
        }
    }
}
