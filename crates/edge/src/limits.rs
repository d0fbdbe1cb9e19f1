//! The limits that no flag changes. The manual lists them.

use std::time::Duration;

pub const MAX_HEAD_BYTES: usize = 64 * 1024;
pub const MAX_HEADER_FIELDS: usize = 256;
pub const MAX_TARGET_BYTES: usize = 32 * 1024;
/// Of a ClientHello, with the headers of its records.
pub const MAX_HELLO_BYTES: usize = 64 * 1024;

/// Open at once on one HTTP/2 connection.
pub const MAX_STREAMS: u32 = 256;
/// A connection whose client cancels more streams than this in [`RESET_WINDOW`] is closed.
pub const MAX_RESETS: u32 = 1000;
pub const RESET_WINDOW: Duration = Duration::from_secs(10);

/// Of a body that a policy reads, to check its signature.
pub const MAX_SIGNED_BODY: usize = 10 << 20;
/// The time for all of it, so that a slow client cannot hold the room of others.
pub const SIGNED_BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// Of all such bodies together, of those of one object, and of those from one source.
pub const MAX_SIGNED_BODIES: usize = 256 << 20;
pub const MAX_SIGNED_BODIES_OF_ROUTE: usize = 64 << 20;
pub const MAX_SIGNED_BODIES_OF_SOURCE: usize = 24 << 20;
/// A request can be sent again only while no more than this of its body has been sent.
pub const MAX_REPLAY_BYTES: usize = 64 * 1024;

/// Of the answer to a policy's own request.
pub const MAX_FETCH_BYTES: usize = 1 << 20;
pub const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
/// Password hashes that wait or run, for one route.
pub const MAX_QUEUED_HASHES: usize = 64;
/// A request passes at most this many hosts by `forward-internal`, the first one included.
pub const MAX_HOPS: usize = 8;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a UDP flow may be silent in a drain. Its next datagram then starts a new one elsewhere.
pub const DRAINING_FLOW_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a WebSocket or a relayed connection may be silent in both directions.
pub const TUNNEL_TIMEOUT: Duration = Duration::from_secs(3600);
/// The same for a port of the outbound tunnel, and how long a gateway waits for a connector's answer.
pub const REMOTE_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
