//! Runs one rule's expressions on a SYN, as nftables' virtual machine would.
//!
//! The attribute numbers are those of `linux/netfilter/nf_tables.h`, named where they are read.

use std::cmp::Ordering;
use std::io;

use smartnat_dataplane::inspect::protocol_number;
use smartnat_dataplane::netlink::Attributes;

use super::ruleset::{DATA_VALUE, LIST_ELEMENT, Table, number};
use super::syn::{Bytes, Syn, known};
use super::xtables::{self, CT_NEW};

const NAME: u16 = 1;
const DATA: u16 = 2;
const DATA_VERDICT: u16 = 2;
const REGISTER_BYTES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Accept,
    Drop,
    Capture,
    Jump(String),
    Goto(String),
    Return,
}

enum Step {
    Next,
    Mismatch,
    End(Action),
}

pub struct Machine<'a> {
    syn: &'a Syn,
    table: &'a Table,
    registers: [Option<u8>; REGISTER_BYTES],
    /// A condition could not be judged, and was passed over.
    pub is_doubtful: bool,
}

impl<'a> Machine<'a> {
    pub fn new(syn: &'a Syn, table: &'a Table) -> Self {
        Self {
            syn,
            table,
            registers: [None; REGISTER_BYTES],
            is_doubtful: false,
        }
    }

    /// `None` if the rule does not match, or has no verdict.
    pub fn run(&mut self, rule: &[u8]) -> io::Result<Option<Action>> {
        for expression in Attributes(rule).all(LIST_ELEMENT).map(Attributes) {
            let (name, it) = (expression.text(NAME), expression.nested(DATA));
            let step = match name.as_deref().unwrap_or_default() {
                "lookup" => self.lookup(it)?,
                name => self.step(name, it),
            };
            match step {
                None => self.is_doubtful = true,
                Some(Step::Next) => {}
                Some(Step::Mismatch) => return Ok(None),
                Some(Step::End(action)) => return Ok(Some(action)),
            }
        }
        Ok(None)
    }

    /// `None` if it cannot be judged.
    fn step(&mut self, name: &str, it: Attributes) -> Option<Step> {
        match name {
            "payload" | "meta" | "ct" | "fib" => {
                // Without a destination register it sets something, and is no condition.
                if let Some(destination) = number(it, 1) {
                    self.store(destination, self.fetch(name, it));
                }
                Some(Step::Next)
            }
            "bitwise" => {
                let [source, destination, length] = [1, 2, 3].map(|kind| number(it, kind));
                let (input, mask, xor) = (self.load(source?, length?), value(it, 4), value(it, 5));
                let output = input.zip(mask.zip(xor)).map(|(input, (mask, xor))| {
                    let bytes = input.iter().zip(mask).zip(xor);
                    bytes.map(|((a, mask), xor)| Some(a & mask ^ xor)).collect()
                });
                self.store(destination?, output);
                Some(Step::Next)
            }
            "cmp" => {
                let (source, operator, other) = (number(it, 1)?, number(it, 2)?, value(it, 3)?);
                let order = self.load(source, other.len() as u32)?.as_slice().cmp(other);
                let operators = [
                    Ordering::is_eq,
                    Ordering::is_ne,
                    Ordering::is_lt,
                    Ordering::is_le,
                    Ordering::is_gt,
                    Ordering::is_ge,
                ];
                Some(condition(operators.get(operator as usize)?(order)))
            }
            "range" => {
                let (source, is_inverted) = (number(it, 1)?, number(it, 2)? != 0);
                let (from, to) = (value(it, 3)?, value(it, 4)?);
                let own = self.load(source, from.len() as u32)?;
                Some(condition((from..=to).contains(&&*own) != is_inverted))
            }
            "immediate" => Some(self.assign(number(it, 1)?, it.nested(2))),
            "match" => {
                let (name, revision, info) = (it.text(1)?, number(it, 2)?, it.get(3)?);
                xtables::matches(&name, revision, info, self.syn).map(condition)
            }
            "target" => Some(match &*it.text(1)? {
                "REJECT" => Step::End(Action::Drop),
                "DNAT" | "REDIRECT" | "TPROXY" => Step::End(Action::Capture),
                _ => Step::Next,
            }),
            "reject" => Some(Step::End(Action::Drop)),
            "nat" if number(it, 1) == Some(libc::NFT_NAT_SNAT as u32) => {
                Some(Step::End(Action::Accept))
            }
            "nat" | "redir" | "tproxy" => Some(Step::End(Action::Capture)),
            "counter" | "log" | "notrack" => Some(Step::Next),
            // The SYN is within every limit, and the flag asks for those that are over it.
            "limit" => Some(condition(number(it, 5).unwrap_or(0) & 1 == 0)),
            _ => {
                self.registers.fill(None);
                None
            }
        }
    }

    fn lookup(&mut self, it: Attributes) -> io::Result<Option<Step>> {
        let (Some(set), Some(source), destination) = (it.text(1), number(it, 2), number(it, 3))
        else {
            return Ok(None);
        };
        let length = self.table.key_length(&set)?;
        let Some(key) = length.and_then(|length| self.load(source, length)) else {
            self.registers.fill(None);
            // A map of verdicts might accept it.
            self.is_doubtful = true;
            return Ok((destination == Some(0)).then_some(Step::End(Action::Accept)));
        };
        let is_inverted = number(it, 5).unwrap_or(0) & 1 != 0;
        Ok(Some(match (self.table.element(&set, &key)?, destination) {
            (Some(data), Some(destination)) => self.assign(destination, Attributes(&data)),
            (element, _) => condition(element.is_some() != is_inverted),
        }))
    }

    /// What an expression loads from the packet, or knows about it.
    fn fetch(&self, name: &str, it: Attributes) -> Option<Bytes> {
        let (syn, key) = (self.syn, number(it, 2)?.cast_signed());
        Some(match (name, key) {
            ("payload", base) => {
                let header = match base {
                    libc::NFT_PAYLOAD_NETWORK_HEADER => syn.network_header(),
                    libc::NFT_PAYLOAD_TRANSPORT_HEADER => syn.transport_header(),
                    _ => return None,
                };
                let (offset, length) = (number(it, 3)? as usize, number(it, 4)? as usize);
                header.get(offset..)?.get(..length)?.to_vec()
            }
            ("meta", libc::NFT_META_NFPROTO) => known(&[syn.family()]),
            ("meta", libc::NFT_META_L4PROTO) => known(&[protocol_number(syn.protocol)]),
            ("meta", libc::NFT_META_IIF) => known(&syn.interface.as_ref()?.0.to_ne_bytes()),
            ("meta", libc::NFT_META_IIFNAME) => {
                let mut name = known(syn.interface.as_ref()?.1.as_bytes());
                name.resize(libc::IFNAMSIZ, Some(0));
                name
            }
            ("ct", libc::NFT_CT_STATE) => known(&u32::from(CT_NEW).to_ne_bytes()),
            ("ct", libc::NFT_CT_STATUS) => known(&[0; 4]),
            // The type of the destination address.
            ("fib", 3) if number(it, 3)? & 2 != 0 => {
                known(&u32::from(libc::RTN_LOCAL).to_ne_bytes())
            }
            _ => return None,
        })
    }

    /// Register 0 takes a verdict.
    fn assign(&mut self, register: u32, data: Attributes) -> Step {
        if register != 0 {
            self.store(register, data.get(DATA_VALUE).map(known));
            return Step::Next;
        }
        let verdict = data.nested(DATA_VERDICT);
        let chain = verdict.text(2).unwrap_or_default();
        Step::End(match number(verdict, 1).map(u32::cast_signed) {
            Some(libc::NF_DROP) => Action::Drop,
            Some(libc::NFT_JUMP) => Action::Jump(chain),
            Some(libc::NFT_GOTO) => Action::Goto(chain),
            Some(libc::NFT_RETURN) => Action::Return,
            Some(libc::NFT_CONTINUE | libc::NFT_BREAK) => return Step::Mismatch,
            _ => Action::Accept,
        })
    }

    /// `None` unless every byte is known.
    fn load(&self, register: u32, length: u32) -> Option<Vec<u8>> {
        let bytes = self.registers.get(offset(register)..)?;
        bytes.get(..length as usize)?.iter().copied().collect()
    }

    /// A value is padded to whole words. One that is unknown may be of any length.
    fn store(&mut self, register: u32, value: Option<Bytes>) {
        let mut value = value.unwrap_or(vec![None; REGISTER_BYTES]);
        value.resize(value.len().next_multiple_of(4), Some(0));
        let cells = self.registers.iter_mut().skip(offset(register));
        cells.zip(value).for_each(|(cell, byte)| *cell = byte);
    }
}

/// Registers 1 to 4 have 16 bytes each, and those from 8 are the same bytes in words.
fn offset(register: u32) -> usize {
    match register as usize {
        register @ 0..8 => register.saturating_sub(1) * 16,
        register => (register - 8).saturating_mul(4),
    }
}

fn value(attributes: Attributes<'_>, kind: u16) -> Option<&[u8]> {
    attributes.nested(kind).get(DATA_VALUE)
}

fn condition(holds: bool) -> Step {
    if holds { Step::Next } else { Step::Mismatch }
}

#[cfg(test)]
mod tests {
    use super::super::ruleset::attribute;
    use super::*;

    fn expression(name: &str, numbers: &[(u16, u32)], rest: &[u8]) -> Vec<u8> {
        let numbers = (numbers.iter()).flat_map(|(kind, it)| attribute(*kind, &it.to_be_bytes()));
        let data: Vec<_> = numbers.chain(rest.iter().copied()).collect();
        let name = attribute(NAME, format!("{name}\0").as_bytes());
        attribute(LIST_ELEMENT, &[name, attribute(DATA, &data)].concat())
    }

    #[test]
    fn a_rule_is_judged_and_no_damage_to_it_panics() {
        let port = attribute(3, &attribute(DATA_VALUE, &443_u16.to_be_bytes()));
        let info = [attribute(1, b"multiport\0"), attribute(3, &[0; 48])].concat();
        let rule = [
            expression("payload", &[(1, 1), (2, 2), (3, 2), (4, 2)], &[]),
            expression("cmp", &[(1, 1), (2, 0)], &port),
            expression("match", &[(2, 1)], &info),
            expression("reject", &[], &[]),
        ]
        .concat();
        let run = |rule: &[u8], port: u16| {
            let syn = Syn {
                protocol: smartnat_core::plan::Protocol::Tcp,
                source: None,
                destination: ([192, 0, 2, 1], port).into(),
                interface: None,
            };
            let table = Table::default();
            let mut machine = Machine::new(&syn, &table);
            (machine.run(rule).unwrap(), machine.is_doubtful)
        };
        // The match is on source ports, which are unknown.
        assert_eq!(run(&rule, 443), (Some(Action::Drop), true));
        assert_eq!(run(&rule, 80), (None, false));
        for (at, byte) in (0..rule.len()).flat_map(|at| [0, 1, 7, 255].map(|byte| (at, byte))) {
            let mut damaged = rule.clone();
            damaged[at] = byte;
            for bytes in [&damaged[..], &damaged[..at]] {
                assert!(matches!(run(bytes, 443).0, None | Some(Action::Drop)));
            }
        }
    }
}
