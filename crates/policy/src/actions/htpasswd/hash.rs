//! The password hashes of an htpasswd file.

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use sha_crypt::{PasswordVerifier, ShaCrypt};

use crate::actions::basic_auth::equal_secrets;

/// Each is about a second of CPU, which any client can ask for.
const MAX_BCRYPT_COST: u32 = 14;
const MAX_SHA_ROUNDS: u32 = 1_000_000;

const ALPHABET: &[u8; 64] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const DAMAGED: &str = "has a damaged hash; make it again with htpasswd -B";
const TOO_SLOW: &str =
    "has a hash that is too slow; use a bcrypt cost of at most 14, or 1,000,000 rounds";

pub enum Hash {
    Bcrypt(String),
    ShaCrypt(String),
    Md5Crypt {
        magic: &'static str,
        salt: String,
        sum: String,
    },
    /// The digest, followed by the salt if there is one.
    Sha1(Vec<u8>),
    Plain(Vec<u8>),
}

impl Hash {
    /// The error says nothing of the text.
    pub fn parse(bytes: &[u8]) -> Result<Self, &'static str> {
        if let Some(password) = bytes.strip_prefix(b"{PLAIN}") {
            return if password.is_empty() {
                Err("has no password; give one")
            } else {
                Ok(Self::Plain(password.to_vec()))
            };
        }
        let text = str::from_utf8(bytes).map_err(|_| DAMAGED)?;
        if let Some(encoded) = text.strip_prefix("{SHA}").or(text.strip_prefix("{SSHA}")) {
            let sum = BASE64_STANDARD.decode(encoded).ok();
            return sum
                .filter(|sum| sum.len() >= 20)
                .map(Self::Sha1)
                .ok_or(DAMAGED);
        }
        let is_sum = |sum: &str, length| {
            sum.len() == length && sum.bytes().all(|byte| ALPHABET.contains(&byte))
        };
        match text.split('$').collect::<Vec<_>>()[..] {
            ["", "2a" | "2b" | "2y", ..] => match text
                .parse::<bcrypt::HashParts>()
                .map(|parts| parts.get_cost())
            {
                Ok(4..=MAX_BCRYPT_COST) => Ok(Self::Bcrypt(text.to_owned())),
                Ok(..4) | Err(_) => Err(DAMAGED),
                Ok(_) => Err(TOO_SLOW),
            },
            ["", id @ ("1" | "apr1"), salt, sum] if salt.len() <= 8 && is_sum(sum, 22) => {
                let magic = if id == "1" { "$1$" } else { "$apr1$" };
                Ok(Self::Md5Crypt {
                    magic,
                    salt: salt.to_owned(),
                    sum: sum.to_owned(),
                })
            }
            ["", id @ ("5" | "6"), ref rounds @ .., salt, sum]
                if is_sum(sum, if id == "5" { 43 } else { 86 }) =>
            {
                let rounds = match rounds {
                    [] => Some(5000),
                    [rounds] => rounds
                        .strip_prefix("rounds=")
                        .and_then(|rounds| rounds.parse().ok()),
                    _ => None,
                };
                let is_valid =
                    !salt.starts_with("rounds=") && sha_crypt::PasswordHashRef::new(text).is_ok();
                match rounds.filter(|_| is_valid) {
                    Some(1000..=MAX_SHA_ROUNDS) => Ok(Self::ShaCrypt(text.to_owned())),
                    Some(..1000) | None => Err(DAMAGED),
                    Some(_) => Err(TOO_SLOW),
                }
            }
            ["", "1" | "apr1" | "5" | "6", ..] => Err(DAMAGED),
            _ => Err("has no bcrypt, apr1, SHA or sha-crypt hash; make one with htpasswd -B"),
        }
    }

    pub fn is_slow(&self) -> bool {
        !matches!(self, Self::Sha1(_) | Self::Plain(_))
    }

    pub fn verify(&self, password: &[u8]) -> bool {
        match self {
            Self::Bcrypt(hash) => bcrypt::verify(password, hash).unwrap_or(false),
            Self::ShaCrypt(hash) => ShaCrypt::default()
                .verify_password(password, hash.as_str())
                .is_ok(),
            Self::Md5Crypt { magic, salt, sum } => {
                equal_secrets(&md5_crypt(magic, salt.as_bytes(), password), sum.as_bytes())
            }
            Self::Sha1(stored) => {
                let (sum, salt) = stored.split_at(20);
                equal_secrets(
                    digest(&SHA1_FOR_LEGACY_USE_ONLY, &[password, salt].concat()).as_ref(),
                    sum,
                )
            }
            Self::Plain(stored) => equal_secrets(password, stored),
        }
    }
}

/// The MD5-based crypt of FreeBSD, which Apache uses with another `magic`.
fn md5_crypt(magic: &str, salt: &[u8], password: &[u8]) -> Vec<u8> {
    let alternate = Md5::digest([password, salt, password].concat());
    let mut input = [password, magic.as_bytes(), salt].concat();
    input.extend(alternate.iter().cycle().take(password.len()));
    let mut bits = password.len();
    while bits > 0 {
        input.push(if bits & 1 == 1 { 0 } else { password[0] });
        bits >>= 1;
    }
    let mut sum = Md5::digest(input);
    for round in 0..1000 {
        let (first, last) = if round % 2 == 1 {
            (password, &sum[..])
        } else {
            (&sum[..], password)
        };
        let salt = if round % 3 == 0 { &[] } else { salt };
        let again = if round % 7 == 0 { &[] } else { password };
        sum = Md5::digest([first, salt, again, last].concat());
    }
    let groups: [&[usize]; 6] = [
        &[0, 6, 12],
        &[1, 7, 13],
        &[2, 8, 14],
        &[3, 9, 15],
        &[4, 10, 5],
        &[11],
    ];
    let encode = |group: &[usize]| {
        let bits = group
            .iter()
            .fold(0, |bits, index| bits << 8 | usize::from(sum[*index]));
        (0..=group.len()).map(move |digit| ALPHABET[bits >> (6 * digit) & 63])
    };
    groups.into_iter().flat_map(encode).collect()
}
