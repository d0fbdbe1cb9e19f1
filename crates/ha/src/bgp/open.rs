//! The OPEN message and its capabilities.

use std::collections::BTreeSet;

use super::message::{self, Family, Refusal, UNICAST};
use super::notification as code;

/// Stands for a 4-byte ASN where only two bytes fit (RFC 6793).
const AS_TRANS: u16 = 23_456;
const VERSION: u8 = 4;
const CAPABILITIES: u8 = 2;
/// Announces 16-bit lengths of parameters (RFC 9072).
const EXTENDED: u8 = 255;

const MULTIPROTOCOL: u8 = 1;
const ROUTE_REFRESH: u8 = 2;
const GRACEFUL_RESTART: u8 = 64;
const FOUR_BYTE_ASN: u8 = 65;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Open {
    pub asn: u32,
    pub hold_seconds: u16,
    pub router_id: u32,
    pub has_four_byte_asn: bool,
    pub families: BTreeSet<Family>,
    pub restart: Option<Restart>,
}

/// The graceful restart capability (RFC 4724).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Restart {
    /// How long the other side keeps the routes of a closed session.
    pub seconds: u16,
    /// The R bit.
    pub is_restarting: bool,
    /// The F bit. Without it the other side drops those routes when the next session opens.
    pub has_forwarded: bool,
}

pub fn two_byte_asn(asn: u32) -> [u8; 2] {
    u16::try_from(asn).unwrap_or(AS_TRANS).to_be_bytes()
}

impl Open {
    pub fn read(body: &[u8]) -> Result<Self, Refusal> {
        let malformed = || Refusal::nonsense(code::MALFORMED_OPEN, &[], "a malformed OPEN");
        let (&[version, a, b, c, d, id @ ..], rest) =
            body.split_first_chunk::<9>().ok_or_else(malformed)?;
        if version != VERSION {
            let what = "an OPEN of another version than BGP-4";
            return Err(Refusal::nonsense(code::BAD_VERSION, &[0, VERSION], what));
        }
        let mut open = Self {
            asn: u16::from_be_bytes([a, b]).into(),
            hold_seconds: u16::from_be_bytes([c, d]),
            router_id: u32::from_be_bytes(id),
            has_four_byte_asn: false,
            families: BTreeSet::new(),
            restart: None,
        };
        let (width, rest) = match rest {
            [1..=255, EXTENDED, rest @ ..] => (2, rest),
            _ => (1, rest),
        };
        let Some((mut parameters, [])) = counted(rest, width) else {
            return Err(malformed());
        };
        let mut is_multiprotocol = false;
        while let [kind, rest @ ..] = parameters {
            if *kind != CAPABILITIES {
                let what = "an OPEN with an unknown parameter";
                return Err(Refusal::nonsense(code::BAD_PARAMETER, &[], what));
            }
            let mut capabilities;
            (capabilities, parameters) = counted(rest, width).ok_or_else(malformed)?;
            while let [kind, rest @ ..] = capabilities {
                let value;
                (value, capabilities) = counted(rest, 1).ok_or_else(malformed)?;
                open.learn(*kind, value).ok_or_else(malformed)?;
                is_multiprotocol |= *kind == MULTIPROTOCOL;
            }
        }
        if !is_multiprotocol {
            open.families.insert(Family::V4);
        }
        Ok(open)
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let mut list = Vec::new();
        let mut add = |kind, value: &[u8]| {
            list.extend([kind, value.len() as u8]);
            list.extend(value);
        };
        for &family in &self.families {
            add(MULTIPROTOCOL, &[0, family as u8, 0, UNICAST]);
        }
        add(ROUTE_REFRESH, &[]);
        if self.has_four_byte_asn {
            add(FOUR_BYTE_ASN, &self.asn.to_be_bytes());
        }
        if let Some(restart) = self.restart {
            let head = u16::from(restart.is_restarting) << 15 | restart.seconds;
            let mut value = head.to_be_bytes().to_vec();
            for &family in &self.families {
                let flags = u8::from(restart.has_forwarded) << 7;
                value.extend([0, family as u8, UNICAST, flags]);
            }
            add(GRACEFUL_RESTART, &value);
        }
        let length = list.len() as u8;
        let body: [&[u8]; _] = [
            &[VERSION],
            &two_byte_asn(self.asn),
            &self.hold_seconds.to_be_bytes(),
            &self.router_id.to_be_bytes(),
            &[length + 2, CAPABILITIES, length],
            &list,
        ];
        message::write(out, message::OPEN, &body);
    }

    /// `None` if a known capability is malformed. Unknown ones are ignored (RFC 5492).
    fn learn(&mut self, capability: u8, value: &[u8]) -> Option<()> {
        match capability {
            MULTIPROTOCOL => {
                let [high, low, _, safi] = value.try_into().ok()?;
                self.families.extend(Family::from_wire([high, low], safi));
            }
            FOUR_BYTE_ASN => {
                self.asn = u32::from_be_bytes(value.try_into().ok()?);
                self.has_four_byte_asn = true;
            }
            GRACEFUL_RESTART => {
                let (head, families) = value.split_first_chunk()?;
                let head = u16::from_be_bytes(*head);
                self.restart = Some(Restart {
                    seconds: head & 0xfff,
                    is_restarting: head >> 15 != 0,
                    has_forwarded: families.get(3).is_some_and(|flags| flags >> 7 != 0),
                });
            }
            _ => {}
        }
        Some(())
    }
}

/// Splits off a value that follows its length of `width` bytes.
fn counted(bytes: &[u8], width: usize) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_at_checked(width)?;
    rest.split_at_checked((length.iter()).fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
}
