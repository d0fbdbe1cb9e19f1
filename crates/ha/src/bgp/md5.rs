//! TCP MD5 signatures (RFC 2385).
#![allow(unsafe_code, reason = "no crate in use offers TCP_MD5SIG")]

use std::fs::File;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use socket2::Socket;

const LONGEST: usize = libc::TCP_MD5SIG_MAXKEYLEN;

/// `struct tcp_md5sig`, whose address is a `sockaddr_storage`.
#[repr(C, align(8))]
struct Md5Sig {
    family: u16,
    address: [u8; 126],
    flags_and_prefix: [u8; 2],
    length: u16,
    ifindex: u32,
    key: [u8; LONGEST],
}

/// One to [`LONGEST`] bytes.
pub struct Password(Vec<u8>);

impl Password {
    pub fn read(path: &Path) -> Result<Self> {
        let shown = path.display();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(4096).read_to_end(&mut bytes))
            .with_context(|| {
                format!(
                    "cannot read the password in {shown}; mount the Secret that passwordSecret \
                     names there, with the key `password`, or correct --bgp-secrets-dir"
                )
            })?;
        let mut text = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes);
        while let [rest @ .., b'\n' | b'\r'] = text {
            text = rest;
        }
        ensure!(
            (1..=LONGEST).contains(&text.len()),
            "the password in {shown} is empty or too long; give 1 to {LONGEST} bytes"
        );
        Ok(Self(text.to_vec()))
    }

    /// Signs what `socket` sends to `peer`, and drops what arrives from it unsigned.
    pub fn protect(&self, socket: &Socket, peer: SocketAddr) -> io::Result<()> {
        let mut option = Md5Sig {
            family: libc::AF_INET as u16,
            address: [0; _],
            flags_and_prefix: [0; _],
            length: self.0.len() as u16,
            ifindex: 0,
            key: [0; _],
        };
        option.key[..self.0.len()].copy_from_slice(&self.0);
        // The address follows the port, and in IPv6 also the flow label.
        match peer {
            SocketAddr::V4(v4) => option.address[2..6].copy_from_slice(&v4.ip().octets()),
            SocketAddr::V6(v6) => {
                option.family = libc::AF_INET6 as u16;
                option.address[6..22].copy_from_slice(&v6.ip().octets());
            }
        }
        let (value, size) = ((&raw const option).cast(), size_of::<Md5Sig>() as u32);
        let fd = socket.as_raw_fd();
        // SAFETY: the kernel only reads `size` bytes at `value`, which outlives the call.
        match unsafe { libc::setsockopt(fd, libc::IPPROTO_TCP, libc::TCP_MD5SIG, value, size) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_the_same_however_an_editor_saved_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |text: &str| {
            std::fs::write(&file, text).unwrap();
            Password::read(file.path()).map(|password| password.0)
        };
        for saved in ["a b ", "a b \n", "\u{feff}a b \r\n"] {
            assert_eq!(read(saved).unwrap(), b"a b ");
        }
        assert!(read(&"x".repeat(80)).is_ok());
        for wrong in ["", "\n", &"x".repeat(81)] {
            let error = read(wrong).unwrap_err().to_string();
            assert!(error.contains("1 to 80 bytes"), "{error}");
        }
    }
}
