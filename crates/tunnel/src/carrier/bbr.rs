//! The kernel's BBR on a session's TCP connection. Unlike CUBIC, it keeps its rate on a lossy path.
//!
//! BBR forgets the path's rate after ten round trips, and a quiet session's pings count as such. If the
//! next transfer then begins with a loss, BBR takes the reduced rate for the path's, and raises it by only
//! 25% every eight round trips. So after a pause it is restarted, and doubles as on a new connection.

use std::time::Duration;

use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::time::Instant;

/// A write of less tells nothing about the path's rate.
const MIN_BULK: usize = 16 << 10;
const PAUSE: Duration = Duration::from_secs(2);

pub struct Bbr {
    /// When the last bulk write was flushed, or the connection began. `None` while one is being flushed.
    quiet_since: Option<Instant>,
}

impl Bbr {
    /// `None` if the host does not have it, or does not allow it.
    pub fn start(socket: &TcpStream) -> Option<Self> {
        SockRef::from(socket).set_tcp_congestion(b"bbr").ok()?;
        let quiet_since = Some(Instant::now());
        Some(Self { quiet_since })
    }

    pub fn before_write(&mut self, socket: &TcpStream, size: usize) {
        if size >= MIN_BULK && (self.quiet_since.take()).is_some_and(|it| it.elapsed() >= PAUSE) {
            // Only a change of the algorithm resets its state, and every host allows Reno.
            for algorithm in [&b"reno"[..], b"bbr"] {
                let _ = SockRef::from(socket).set_tcp_congestion(algorithm);
            }
        }
    }

    /// The socket has taken all that was written.
    pub fn after_flush(&mut self) {
        self.quiet_since.get_or_insert_with(Instant::now);
    }
}
