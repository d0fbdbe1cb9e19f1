//! API keys. One holds the gateway's addresses, its fingerprint and a secret, so joining needs no CA.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::digest::SHA256;
use ring::rand::{SecureRandom, SystemRandom};
use smartnat_api::upstream::{Scheme, Url};

const PREFIX: &str = "snk1_";
const MAX_ADDRESSES: usize = 8;
const CHECKSUM_BYTES: usize = 4;
const MAX_KEY_BYTES: usize = 3072;

/// It has no `Debug` and no `Display`, so that it reaches no log.
#[derive(Clone, PartialEq, Eq)]
pub struct ApiKey {
    text: String,
    /// A connector keeps a session with each.
    pub addresses: Vec<Address>,
    pub fingerprint: Fingerprint,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// A name, or an address without brackets.
    pub host: String,
    pub port: u16,
}

/// The SHA-256 of the gateway's public key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Fingerprint([u8; 32]);

impl ApiKey {
    pub fn generate(addresses: &[Address], fingerprint: Fingerprint) -> anyhow::Result<Self> {
        anyhow::ensure!(
            addresses.len() <= MAX_ADDRESSES,
            "a key has up to {MAX_ADDRESSES} addresses; give fewer"
        );
        let mut secret = [0; 32];
        (SystemRandom::new().fill(&mut secret))
            .map_err(|_| anyhow::anyhow!("the system has no random numbers"))?;
        let list = Vec::from_iter(addresses.iter().map(Address::to_string)).join(",");
        let mut bytes = [&secret[..], &fingerprint.0, list.as_bytes()].concat();
        bytes.extend_from_slice(&sha256(&bytes)[..CHECKSUM_BYTES]);
        Self::parse(&format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(bytes)))
            .map_err(anyhow::Error::msg)
    }

    /// It may be quoted, or broken over lines. The error quotes none of it.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let is_padding = |it: char| it.is_whitespace() || ['\u{feff}', '"', '\''].contains(&it);
        let text = text.replace(is_padding, "");
        let body = text.strip_prefix(PREFIX);
        let body =
            body.ok_or("it does not start with snk1_; use what smartnat key create has printed")?;
        let (addresses, fingerprint) =
            decode(body).ok_or("it is damaged or cut short; copy it again, whole")?;
        Ok(Self {
            text,
            addresses,
            fingerprint,
        })
    }

    pub fn reveal(&self) -> &str {
        &self.text
    }

    /// As a TunnelAccount has it.
    pub fn sha256(&self) -> String {
        digest(&self.text)
    }
}

fn decode(body: &str) -> Option<(Vec<Address>, Fingerprint)> {
    let bytes = BASE64_URL_SAFE_NO_PAD
        .decode(body)
        .ok()
        .filter(|_| body.len() <= MAX_KEY_BYTES)?;
    let (content, checksum) = bytes.split_last_chunk::<CHECKSUM_BYTES>()?;
    let (fingerprint, list) = content.get(32..)?.split_first_chunk()?;
    let addresses = str::from_utf8(list)
        .ok()?
        .split(',')
        .map(|it| it.parse().ok());
    let addresses = addresses.collect::<Option<Vec<_>>>()?;
    (sha256(content).starts_with(checksum) && addresses.len() <= MAX_ADDRESSES)
        .then_some((addresses, Fingerprint(*fingerprint)))
}

/// The SHA-256, in lower-case hex.
pub fn digest(text: &str) -> String {
    sha256(text.as_bytes())
        .map(|it| format!("{it:02x}"))
        .concat()
}

fn sha256(bytes: &[u8]) -> [u8; 32] {
    let mut sum = [0; 32];
    sum.copy_from_slice(ring::digest::digest(&SHA256, bytes).as_ref());
    sum
}

impl Fingerprint {
    /// Of a SubjectPublicKeyInfo in DER.
    pub fn of(public_key: &[u8]) -> Self {
        Self(sha256(public_key))
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let has_host = !text.rsplit('/').find(|it| !it.is_empty()).is_none_or(|it| {
            it.starts_with(':') || it.ends_with(':') || it.bytes().all(|it| it.is_ascii_digit())
        });
        match Url::parse(text, Scheme::Https) {
            Ok(Url {
                scheme: Scheme::Https,
                host,
                port,
            }) if has_host => Ok(Self { host, port }),
            _ => Err(
                "write the gateway's HTTPS port, like gw.example.com:443 or [2001:db8::1]:443"
                    .into(),
            ),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key() -> ApiKey {
        let addresses =
            ["https://GW.example.com/", "[2001:db8::1]:8443"].map(|it| it.parse().unwrap());
        ApiKey::generate(&addresses, Fingerprint::of(b"public")).unwrap()
    }

    #[test]
    fn a_key_reads_the_same_however_it_was_saved() {
        let key = key();
        let addresses = Vec::from_iter(key.addresses.iter().map(Address::to_string));
        assert_eq!(addresses, ["gw.example.com:443", "[2001:db8::1]:8443"]);
        let (start, end) = key.reveal().split_at(60);
        for text in [
            format!("\u{feff}{start}{end}\r\n"),
            format!("\"{start}\n  {end}\""),
        ] {
            assert!(ApiKey::parse(&text) == Ok(key.clone()));
        }
        for bad in [
            "",
            "443",
            ":443",
            "https://",
            "http://a.test",
            "a.test/b",
            "a.test:0",
        ] {
            assert!(bad.parse::<Address>().is_err(), "{bad}");
        }
    }

    #[test]
    fn any_damage_is_noticed() {
        let (key, mut random) = (key(), fastrand::Rng::with_seed(15));
        for _ in 0..3000 {
            let mut text = key.reveal().to_owned();
            let at = random.usize(..text.len());
            match random.u8(..3) {
                0 => text.truncate(at),
                1 => drop(text.remove(at)),
                _ => text.replace_range(at..=at, &random.alphanumeric().to_string()),
            }
            assert_eq!(ApiKey::parse(&text).is_ok(), text == key.reveal());
        }
    }
}
