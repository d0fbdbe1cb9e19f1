//! Reads nftables' chains, rules and sets through netlink.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use anyhow::{Context, Result};
use smartnat_dataplane::netlink::{Attributes, Request, is_unsupported};

/// The size of `nfgenmsg`, whose first byte is the family.
const HEADER: usize = 4;
const DORMANT: u32 = 1;
const NESTED: u16 = 1 << 15;

// Netlink attribute numbers. A table's name, and the table of anything else, come first.
const TABLE: u16 = 1;
const TABLE_FLAGS: u16 = 2;
const CHAIN_NAME: u16 = 3;
const CHAIN_HOOK: u16 = 4;
const CHAIN_POLICY: u16 = 5;
const HOOK_NUMBER: u16 = 1;
const HOOK_PRIORITY: u16 = 2;
const RULE_CHAIN: u16 = 2;
const RULE_EXPRESSIONS: u16 = 4;
const SET_NAME: u16 = 2;
const SET_KEY_LENGTH: u16 = 5;
const SET_ELEMENTS: u16 = 3;
const ELEMENT_KEY: u16 = 1;
const ELEMENT_DATA: u16 = 2;
pub const LIST_ELEMENT: u16 = 1;
pub const DATA_VALUE: u16 = 1;

#[derive(Default)]
pub struct Ruleset(BTreeMap<(Table, String), Chain>);

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Table {
    family: u8,
    pub name: String,
}

pub struct Chain {
    pub table: Table,
    pub name: String,
    pub drops_by_default: bool,
    /// Each rule's list of expressions.
    pub rules: Vec<Vec<u8>>,
    /// A base chain's hook and priority.
    hook: Option<(u32, i32)>,
}

impl Ruleset {
    /// It is empty if the kernel has no nftables.
    pub fn read() -> Result<Self> {
        match Self::try_read() {
            Err(error) if is_unsupported(&error) || error.raw_os_error() == Some(libc::EINVAL) => {
                Ok(Self::default())
            }
            ruleset => ruleset.context("cannot list netfilter's rules"),
        }
    }

    pub(super) fn chain(&self, table: &Table, name: &str) -> Option<&Chain> {
        self.0.get(&(table.clone(), name.to_owned()))
    }

    /// The base chains that a packet for the host passes, in their order.
    pub(super) fn inbound(&self, family: u8) -> Vec<&Chain> {
        let families = [family, libc::NFPROTO_INET as u8];
        let hooks = [libc::NF_INET_PRE_ROUTING, libc::NF_INET_LOCAL_IN].map(i32::cast_unsigned);
        let mut chains: Vec<_> = (self.0.values())
            .filter(|it| families.contains(&it.table.family))
            .filter(|it| it.hook.is_some_and(|(hook, _)| hooks.contains(&hook)))
            .collect();
        chains.sort_by_key(|it| it.hook);
        chains
    }

    fn try_read() -> io::Result<Self> {
        let mut dormant = BTreeSet::new();
        each(libc::NFT_MSG_GETTABLE, |table, it| {
            dormant.extend((number(it, TABLE_FLAGS)? & DORMANT != 0).then_some(table));
            Some(())
        })?;
        let mut chains = BTreeMap::new();
        each(libc::NFT_MSG_GETCHAIN, |table, it| {
            let hook = it.nested(CHAIN_HOOK);
            let priority = number(hook, HOOK_PRIORITY).map(u32::cast_signed);
            let chain = Chain {
                table: table.clone(),
                name: it.text(CHAIN_NAME)?,
                drops_by_default: number(it, CHAIN_POLICY) == Some(0),
                rules: Vec::new(),
                hook: (number(hook, HOOK_NUMBER).zip(priority))
                    .filter(|_| !dormant.contains(&table)),
            };
            chains.insert((table, chain.name.clone()), chain);
            Some(())
        })?;
        each(libc::NFT_MSG_GETRULE, |table, it| {
            let chain = chains.get_mut(&(table, it.text(RULE_CHAIN)?))?;
            chain.rules.push(it.get(RULE_EXPRESSIONS)?.to_vec());
            Some(())
        })?;
        Ok(Self(chains))
    }
}

impl Table {
    pub fn key_length(&self, set: &str) -> io::Result<Option<u32>> {
        let answer = self.about_set(libc::NFT_MSG_GETSET, set).get()?;
        let (_, set) = Attributes::after::<HEADER>(&answer)?;
        Ok(number(set, SET_KEY_LENGTH))
    }

    /// The data of the element that has this key, which is empty unless the set is a map. The kernel
    /// searches, so intervals and concatenations need no code here.
    pub fn element(&self, set: &str, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let key = attribute(ELEMENT_KEY | NESTED, &attribute(DATA_VALUE, key));
        let mut request = self.about_set(libc::NFT_MSG_GETSETELEM, set);
        request.add(
            SET_ELEMENTS | NESTED,
            &attribute(LIST_ELEMENT | NESTED, &key),
        );
        let answer = match request.get() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            answer => answer?,
        };
        let (_, list) = Attributes::after::<HEADER>(&answer)?;
        let element = list.nested(SET_ELEMENTS).nested(LIST_ELEMENT);
        Ok(Some(element.nested(ELEMENT_DATA).0.to_vec()))
    }

    fn about_set(&self, message: i32, set: &str) -> Request {
        let mut request = request(message, self.family);
        request.add(TABLE, format!("{}\0", self.name).as_bytes());
        request.add(SET_NAME, format!("{set}\0").as_bytes());
        request
    }
}

/// nftables' numbers are big-endian.
pub fn number(attributes: Attributes, kind: u16) -> Option<u32> {
    attributes.array(kind).map(u32::from_be_bytes)
}

pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = (4 + value.len()) as u16;
    let mut bytes = [&length.to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn request(message: i32, family: u8) -> Request {
    let kind = (libc::NFNL_SUBSYS_NFTABLES << 8 | message) as u16;
    Request::new(libc::NETLINK_NETFILTER as isize, kind, &[family, 0, 0, 0])
}

/// Calls `visit` with each object of a kind, once the whole list has been read.
fn each(message: i32, mut visit: impl FnMut(Table, Attributes) -> Option<()>) -> io::Result<()> {
    let payloads = request(message, 0).dump(|all: &mut Vec<_>, payload| {
        all.push(payload.to_vec());
        Ok(())
    })?;
    for payload in payloads {
        let (header, attributes) = Attributes::after::<HEADER>(&payload)?;
        let (family, name) = (header[0], attributes.text(TABLE).unwrap_or_default());
        visit(Table { family, name }, attributes);
    }
    Ok(())
}
