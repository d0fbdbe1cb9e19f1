//! The flags of `smartnat run` that concern owned addresses.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::SignedDuration;

use crate::hook::Hook;

const DEFAULT_PORT: u16 = 7950;
/// The chart mounts a Secret here that only those who use failover must make.
const DEFAULT_KEY_FILE: &str = "/etc/smartnat/peer/key";

#[derive(clap::Args, Clone, Debug)]
#[group(id = "failover")]
pub struct Options {
    /// The other NAT nodes, when objects come from files; the list may include this node
    #[arg(long, env = "SMARTNAT_PEERS", value_name = "IP[:PORT],...")]
    #[arg(value_delimiter = ',', value_parser = peer)]
    peers: Vec<Option<PeerAddress>>,

    /// Where the other NAT nodes reach this one, by TCP and UDP, once a pool announces
    #[arg(long, env = "SMARTNAT_PEER_LISTEN", value_name = "IP:PORT")]
    #[arg(default_value = "[::]:7950", value_parser = listen)]
    pub peer_listen: SocketAddr,

    /// The key that all NAT nodes share, of 32 bytes or more; without one there are no peers
    /// [default: /etc/smartnat/peer/key, if it exists]
    #[arg(long, env = "SMARTNAT_PEER_KEY_FILE", value_name = "FILE")]
    peer_key_file: Option<PathBuf>,

    /// A node that answers nothing for three of these loses its addresses
    #[arg(long, env = "SMARTNAT_HEARTBEAT_INTERVAL", value_name = "DURATION")]
    #[arg(default_value = "100ms", value_parser = interval)]
    pub heartbeat_interval: Duration,

    /// How long a node keeps its addresses while its programs forward and its agent is away
    #[arg(long, env = "SMARTNAT_TAKEOVER_AFTER", value_name = "DURATION")]
    #[arg(default_value = "120s", value_parser = smartnat_api::values::duration)]
    pub takeover_after: Duration,

    /// The program or http:// URL that moves an address to this node, for `announce: Hook`
    #[arg(long, env = "SMARTNAT_ADDRESS_HOOK", value_name = "PROGRAM|URL")]
    pub address_hook: Option<Hook>,

    /// Holds SECRET/password for each BGPPeer's passwordSecret
    #[arg(long, env = "SMARTNAT_BGP_SECRETS_DIR", value_name = "DIR")]
    #[arg(default_value = "/etc/smartnat/bgp")]
    pub bgp_secrets_dir: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct PeerAddress {
    ip: IpAddr,
    port: Option<u16>,
}

impl Options {
    /// Only the default may be absent. One that cannot be examined is read, which gives the cause.
    pub fn peer_key_file(&self) -> Option<&Path> {
        let default = Path::new(DEFAULT_KEY_FILE);
        (self.peer_key_file.as_deref())
            .or_else(|| default.try_exists().unwrap_or(true).then_some(default))
    }

    /// A peer without a port has this node's.
    pub fn peers(&self) -> impl Iterator<Item = SocketAddr> {
        let peers = self.peers.iter().flatten();
        peers.map(|it| SocketAddr::new(it.ip, it.port.unwrap_or(self.peer_listen.port())))
    }
}

/// An empty item, as after a trailing comma, is no peer.
fn peer(text: &str) -> Result<Option<PeerAddress>, String> {
    if text.trim().is_empty() {
        return Ok(None);
    }
    let peer = address(text)?;
    let is_link_local = matches!(peer.ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
    if peer.ip.is_unspecified() || peer.ip.is_multicast() || is_link_local {
        return Err("give a node's own address, which is not link-local".into());
    }
    Ok(Some(peer))
}

fn listen(text: &str) -> Result<SocketAddr, String> {
    address(text).map(|it| SocketAddr::new(it.ip, it.port.unwrap_or(DEFAULT_PORT)))
}

/// An IPv4 address may be in brackets too, since a pod's template cannot know its family.
fn address(text: &str) -> Result<PeerAddress, String> {
    let text = text.trim();
    let bare = text.replace(['[', ']'], "");
    let (ip, port) = match text.parse().or_else(|_| bare.parse::<SocketAddr>()) {
        Ok(socket) => (Ok(socket.ip()), Some(socket.port())),
        Err(_) if text.contains("]:") => (text.parse(), None),
        Err(_) => (bare.parse(), None),
    };
    match (ip, port) {
        (Ok(ip), None | Some(1..)) => Ok(PeerAddress {
            ip: IpAddr::to_canonical(&ip),
            port,
        }),
        _ => Err("write an address like 10.0.0.2, 10.0.0.2:7950 or [fd00::2]:7950".into()),
    }
}

fn interval(text: &str) -> Result<Duration, String> {
    const RANGE: RangeInclusive<Duration> = Duration::from_millis(10)..=Duration::from_secs(10);
    let signed = text.trim().parse::<SignedDuration>().ok();
    (signed.and_then(|it| Duration::try_from(it).ok()))
        .filter(|it| RANGE.contains(it))
        .ok_or_else(|| "is not a duration from 10ms to 10s; write one like 100ms".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_reads_the_same_however_it_is_typed() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let ip = match random.bool() {
                true => IpAddr::from(random.u32(..).to_be_bytes()),
                false => IpAddr::from(random.u128(1 << 64..).to_be_bytes()),
            };
            let port = random.u16(1..);
            for text in [format!(" {ip} "), format!("[{ip}]")] {
                assert_eq!(address(&text), Ok(PeerAddress { ip, port: None }));
            }
            for text in [
                SocketAddr::new(ip, port).to_string(),
                format!("[{ip}]:{port}"),
            ] {
                assert_eq!(listen(&text), Ok(SocketAddr::new(ip, port)));
            }
        }
    }

    #[test]
    fn what_is_no_node_is_refused() {
        for text in [
            "nat-2",
            "10.0.0.2:0",
            "[fd00::2]:beef",
            "0.0.0.0",
            "fe80::1",
        ] {
            assert!(peer(text).is_err(), "{text}");
        }
        assert_eq!(peer(" "), Ok(None));
        assert!(interval("100").is_err() && interval("1ms").is_err());
    }
}
