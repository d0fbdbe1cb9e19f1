//! The loads that h2load puts on a proxy.

pub const SMALL: u64 = 1 << 10;
pub const LARGE: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Http1,
    Http2Tls,
    Handshake,
    Resume,
    Bulk,
}

impl Work {
    pub fn unit(self) -> &'static str {
        match self {
            Self::Http1 | Self::Http2Tls => "us/request",
            Self::Handshake | Self::Resume => "us/connection",
            Self::Bulk => "ms/GB",
        }
    }

    pub fn requests(self) -> u64 {
        match self {
            Self::Http1 | Self::Http2Tls => 80_000,
            Self::Handshake => 1536,
            Self::Resume => 3200,
            Self::Bulk => 128,
        }
    }

    /// How many of the `requests` one h2load makes. A client that makes only one has no session to resume.
    pub fn batch(self, requests: u64) -> u64 {
        match self {
            Self::Handshake => 16,
            _ => requests,
        }
    }

    pub fn h2load_flags(self) -> &'static [&'static str] {
        match self {
            Self::Http1 => &["--h1", "--clients=64"],
            Self::Http2Tls => &["--clients=8", "--max-concurrent-streams=16"],
            // A client then connects again for each request, and offers its last session.
            Self::Handshake | Self::Resume => {
                &["--h1", "--clients=16", "--header=Connection: close"]
            }
            Self::Bulk => &["--h1", "--clients=4"],
        }
    }

    /// The path, and the size of what it returns.
    pub fn resource(self) -> (&'static str, u64) {
        match self {
            Self::Bulk => ("/large", LARGE),
            _ => ("/small", SMALL),
        }
    }
}
