//! A router that helps with graceful restart. It shares no code with the speaker, and panics on a
//! message that the RFCs forbid.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::ROUTER_ASN;

pub const IPV4: &[u8] = &[1, 4, 0, 1, 0, 1];
pub const IPV6: &[u8] = &[1, 4, 0, 2, 0, 1];
pub const RESTART: &[u8] = &[64, 2, 0, 120];
pub const FOUR_BYTES: &[u8] = &[65, 4, 0, 0, 0xfd, 0xe8];
pub const MODERN: &[&[u8]] = &[IPV4, IPV6, RESTART, FOUR_BYTES];

#[derive(Default)]
pub struct Router {
    /// The values of each route's attributes, by their type. MP_REACH_NLRI has only its next hop.
    pub table: BTreeMap<IpAddr, BTreeMap<u8, Vec<u8>>>,
    pub announcements: usize,
    pub notifications: Vec<(u8, u8)>,
    pub has_open: bool,
    stale: BTreeSet<IpAddr>,
    input: Vec<u8>,
}

pub fn frame(kind: u8, body: &[u8]) -> Vec<u8> {
    let length = (19 + body.len() as u16).to_be_bytes();
    [&[0xff; 16][..], &length, &[kind], body].concat()
}

pub fn keepalive() -> Vec<u8> {
    frame(4, &[])
}

/// An OPEN with a parameter for each capability.
pub fn open(capabilities: &[&[u8]]) -> Vec<u8> {
    let parameter = |it: &&[u8]| [&[2, it.len() as u8], *it].concat();
    let parameters: Vec<_> = capabilities.iter().flat_map(parameter).collect();
    let [.., high, low] = ROUTER_ASN.to_be_bytes();
    let head = [4, high, low, 0, 90, 10, 0, 0, 254, parameters.len() as u8];
    frame(1, &[&head[..], &parameters].concat())
}

impl Router {
    pub fn receive(&mut self, bytes: &[u8]) {
        self.input.extend(bytes);
        while self.input.len() >= 19 && self.input.len() >= number(&self.input[16..18]) {
            let length = number(&self.input[16..18]);
            let message: Vec<_> = self.input.drain(..length).collect();
            assert!(length <= 4096 && message[..16] == [0xff; 16]);
            match (message[18], &message[19..]) {
                (1, body) => self.open(body),
                (2, body) => self.update(body),
                (3, body) => {
                    self.notifications.push((body[0], body[1]));
                    self.table.clear();
                }
                (4, []) => {}
                other => panic!("{other:?}"),
            }
        }
    }

    pub fn disconnect(&mut self) {
        self.stale = self.table.keys().copied().collect();
        self.input.clear();
        self.has_open = false;
    }

    fn open(&mut self, body: &[u8]) {
        assert!(!std::mem::replace(&mut self.has_open, true));
        assert_eq!([body[9], body[11] + 2], [body.len() as u8 - 10; 2]);
        let (mut rest, mut kept) = (&body[12..], Vec::new());
        while !rest.is_empty() {
            let kind = take(&mut rest, 1)[0];
            let value = counted(&mut rest, 1);
            if kind == 64 {
                kept.extend(
                    value[2..]
                        .chunks(4)
                        .filter(|it| it[3] == 0x80)
                        .map(|it| it[1]),
                );
            }
        }
        (self.table).retain(|address, _| kept.contains(&(1 + u8::from(address.is_ipv6()))));
    }

    fn update(&mut self, mut body: &[u8]) {
        let mut end_of_v6 = (body == [0; 4]).then_some(false);
        let mut withdrawn = prefixes(counted(&mut body, 2), 4);
        let mut rest = counted(&mut body, 2);
        let (mut announced, mut attributes) = (prefixes(body, 4), BTreeMap::new());
        while !rest.is_empty() {
            let head = take(&mut rest, 2);
            let mut value = counted(&mut rest, 1 + usize::from(head[0] & 0x10 != 0));
            let flags = match head[1] {
                1 | 2 | 3 | 5 => 0x40,
                14 | 15 => 0x80,
                _ => 0xc0,
            };
            assert_eq!(head[0] & !0x10, flags);
            if matches!(head[1], 14 | 15) {
                assert_eq!(take(&mut value, 3), [0, 2, 1]);
            }
            if head[1] == 14 {
                let next_hop = counted(&mut value, 1);
                announced = prefixes(&value[1..], 16);
                value = next_hop;
            } else if head[1] == 15 {
                withdrawn = prefixes(value, 16);
                end_of_v6 = value.is_empty().then_some(true);
            }
            assert_eq!(attributes.insert(head[1], value.to_vec()), None);
        }
        if let Some(is_v6) = end_of_v6 {
            withdrawn.extend(self.stale.extract_if(.., |it| it.is_ipv6() == is_v6));
        }
        for address in withdrawn {
            self.table.remove(&address);
        }
        for address in announced {
            self.announcements += 1;
            self.stale.remove(&address);
            self.table.insert(address, attributes.clone());
        }
    }
}

fn prefixes(bytes: &[u8], size: usize) -> Vec<IpAddr> {
    let address = |prefix: &[u8]| match prefix {
        [32, rest @ ..] => IpAddr::from(<[u8; 4]>::try_from(rest).unwrap()),
        [128, rest @ ..] => IpAddr::from(<[u8; 16]>::try_from(rest).unwrap()),
        _ => panic!("{prefix:?} is no host route"),
    };
    bytes.chunks(1 + size).map(address).collect()
}

fn take<'a>(bytes: &mut &'a [u8], count: usize) -> &'a [u8] {
    bytes
        .split_off(..count)
        .expect("a part overruns its message")
}

fn counted<'a>(bytes: &mut &'a [u8], width: usize) -> &'a [u8] {
    let length = number(take(bytes, width));
    take(bytes, length)
}

fn number(bytes: &[u8]) -> usize {
    bytes.iter().fold(0, |sum, &it| sum * 256 + usize::from(it))
}
