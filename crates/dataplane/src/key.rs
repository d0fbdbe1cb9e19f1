//! A key that nodes share: the peers', or that of the return path.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ring::digest::{SHA256, digest};
use smartnat_common::return_path::Token;

const SHORTEST: usize = 32;
const LONGEST: u64 = 64 << 10;
const REMEDY: &str = "make one with `head -c 32 /dev/urandom | base64`, and give it to every node";

#[derive(Clone)]
pub struct Key(pub [u8; 32]);

impl Key {
    /// `flag` names the file in an error.
    pub fn read(flag: &str, path: &Path) -> Result<Self> {
        let context = || format!("cannot use {flag} {}; {REMEDY}", path.display());
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(LONGEST + 1).read_to_end(&mut bytes))
            .with_context(context)?;
        Self::from_bytes(&bytes).with_context(context)
    }

    /// White space around a key of text does not count, since editors add and change it.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.len() as u64 <= LONGEST, "it is over {LONGEST} bytes");
        let bytes = match str::from_utf8(bytes) {
            Ok(text) => text.trim_start_matches('\u{feff}').trim().as_bytes(),
            Err(_) => bytes,
        };
        let length = bytes.len();
        ensure!(
            length >= SHORTEST,
            "it has {length} bytes, and needs at least {SHORTEST}"
        );
        Ok(Self(digest(&SHA256, bytes).as_ref().try_into()?))
    }

    /// The return path's tokens. They travel in the clear, and tell nothing about the key.
    pub fn return_tokens(&self) -> [Token; 4] {
        let hash = digest(&SHA256, &[b"smartnat return path", &self.0[..]].concat());
        bytemuck::pod_read_unaligned(hash.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "0123456789abcdef0123456789abcdef";

    #[test]
    fn a_key_is_the_same_however_an_editor_saved_it() {
        let key = |text: String| Key::from_bytes(text.as_bytes()).unwrap().0;
        for saved in [format!("{TEXT}\n"), format!("\u{feff}{TEXT}\r\n\r\n")] {
            assert_eq!(key(saved), key(TEXT.into()));
        }
        assert_ne!(key(format!("{TEXT}0")), key(TEXT.into()));
    }

    #[test]
    fn a_short_or_endless_key_is_refused_with_the_remedy() {
        assert!(Key::from_bytes(format!("{}\n", &TEXT[1..]).as_bytes()).is_err());
        assert!(Key::from_bytes(&[0xff; 32]).is_ok());
        let error = Key::read("--key", Path::new("/dev/zero")).err().unwrap();
        assert!(format!("{error:#}").contains("/dev/urandom"), "{error:#}");
    }
}
