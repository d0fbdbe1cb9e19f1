//! Writes UPDATE messages for host routes.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::message::{self, Family, HEADER, LONGEST, UNICAST, UPDATE};
use super::open::two_byte_asn;

/// More would leave a message too little room for prefixes.
pub const MAX_COMMUNITIES: usize = 900;
const DEFAULT_LOCAL_PREF: u32 = 100;
/// The header, two lengths, and the longest start of MP_REACH_NLRI.
const OVERHEAD: usize = HEADER + 4 + 25;

const OPTIONAL: u8 = 0x80;
const TRANSITIVE: u8 = 0x40;
const EXTENDED_LENGTH: u8 = 0x10;

const ORIGIN: [u8; 2] = [TRANSITIVE, 1];
const AS_PATH: [u8; 2] = [TRANSITIVE, 2];
const NEXT_HOP: [u8; 2] = [TRANSITIVE, 3];
const LOCAL_PREF: [u8; 2] = [TRANSITIVE, 5];
const COMMUNITIES: [u8; 2] = [OPTIONAL | TRANSITIVE, 8];
const MP_REACH_NLRI: [u8; 2] = [OPTIONAL, 14];
const MP_UNREACH_NLRI: [u8; 2] = [OPTIONAL, 15];
const AS4_PATH: [u8; 2] = [OPTIONAL | TRANSITIVE, 17];

const IGP: u8 = 0;
const SEQUENCE_OF_ONE: [u8; 2] = [2, 1];

/// What an announcement says about its prefixes, which have the next hop's family.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Path {
    pub next_hop: IpAddr,
    pub communities: BTreeSet<u32>,
    pub local_pref: Option<u32>,
}

#[derive(Clone, Copy)]
pub struct Speaker {
    pub asn: u32,
    pub is_internal: bool,
    pub has_four_byte_asn: bool,
}

pub fn announce(out: &mut Vec<u8>, speaker: Speaker, path: &Path, addresses: &[IpAddr]) {
    let common = attributes(speaker, path);
    for prefixes in batches(addresses, common.len()) {
        match path.next_hop {
            IpAddr::V4(_) => write(out, &[], &common, &prefixes),
            IpAddr::V6(next_hop) => {
                let afi = Family::V6.afi();
                let value = [
                    &afi[..],
                    &[UNICAST, 16],
                    &next_hop.octets(),
                    &[0],
                    &prefixes,
                ];
                // RFC 7606 wants the prefixes first.
                let mut all = attribute(MP_REACH_NLRI, &value.concat());
                all.extend(&common);
                write(out, &[], &all, &[]);
            }
        }
    }
}

pub fn withdraw(out: &mut Vec<u8>, family: Family, addresses: &[IpAddr]) {
    for prefixes in batches(addresses, 0) {
        write_withdrawal(out, family, &prefixes);
    }
}

/// Tells the router to drop what it has kept from the last session and has not heard again.
pub fn end_of_rib(out: &mut Vec<u8>, family: Family) {
    write_withdrawal(out, family, &[]);
}

fn write_withdrawal(out: &mut Vec<u8>, family: Family, prefixes: &[u8]) {
    match family {
        Family::V4 => write(out, prefixes, &[], &[]),
        Family::V6 => {
            let value = [&family.afi()[..], &[UNICAST], prefixes].concat();
            write(out, &[], &attribute(MP_UNREACH_NLRI, &value), &[]);
        }
    }
}

fn write(out: &mut Vec<u8>, withdrawn: &[u8], attributes: &[u8], prefixes: &[u8]) {
    let [first, second] = [withdrawn, attributes].map(|part| (part.len() as u16).to_be_bytes());
    let body = [&first, withdrawn, &second, attributes, prefixes];
    message::write(out, UPDATE, &body);
}

fn attributes(speaker: Speaker, path: &Path) -> Vec<u8> {
    let wide = [&SEQUENCE_OF_ONE[..], &speaker.asn.to_be_bytes()].concat();
    let narrow = [SEQUENCE_OF_ONE, two_byte_asn(speaker.asn)].concat();
    let mut list = attribute(ORIGIN, &[IGP]);
    list.extend(match (speaker.is_internal, speaker.has_four_byte_asn) {
        (true, _) => attribute(AS_PATH, &[]),
        (false, true) => attribute(AS_PATH, &wide),
        (false, false) => attribute(AS_PATH, &narrow),
    });
    if let IpAddr::V4(next_hop) = path.next_hop {
        list.extend(attribute(NEXT_HOP, &next_hop.octets()));
    }
    if speaker.is_internal {
        let preference = path.local_pref.unwrap_or(DEFAULT_LOCAL_PREF);
        list.extend(attribute(LOCAL_PREF, &preference.to_be_bytes()));
    }
    if !path.communities.is_empty() {
        let value = path.communities.iter().flat_map(|it| it.to_be_bytes());
        list.extend(attribute(COMMUNITIES, &value.collect::<Vec<_>>()));
    }
    if !(speaker.is_internal || speaker.has_four_byte_asn) && speaker.asn > u16::MAX.into() {
        list.extend(attribute(AS4_PATH, &wide));
    }
    list
}

fn attribute([flags, kind]: [u8; 2], value: &[u8]) -> Vec<u8> {
    match (value.len() as u16).to_be_bytes() {
        [0, low] => [&[flags, kind, low], value].concat(),
        [high, low] => [&[flags | EXTENDED_LENGTH, kind, high, low], value].concat(),
    }
}

/// The encoded prefixes of each message, whose attributes take `used` bytes.
fn batches(addresses: &[IpAddr], used: usize) -> impl Iterator<Item = Vec<u8>> {
    let is_v4 = addresses.iter().all(IpAddr::is_ipv4);
    let count = (LONGEST - OVERHEAD).saturating_sub(used) / if is_v4 { 5 } else { 17 };
    addresses.chunks(count.max(1)).map(|batch| {
        let prefix = |address: &IpAddr| match address {
            IpAddr::V4(v4) => [&[32], &v4.octets()[..]].concat(),
            IpAddr::V6(v6) => [&[128], &v6.octets()[..]].concat(),
        };
        batch.iter().flat_map(prefix).collect()
    })
}
