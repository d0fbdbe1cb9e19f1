//! What the wire's programs and the benchmark agree on. Both compile this file.

/// Keys of the `PORTS` map, and the first byte of an envelope's payload.
pub const CLIENT_SIDE: u8 = 0;
pub const POD_SIDE: u8 = 1;

/// The Ethernet, IPv4 and UDP headers of the datagram that carries a frame to the wire.
pub const ENVELOPE_HEADERS: usize = 42;
/// Where the frame starts in that datagram: on a cache line, as a NIC would place it.
pub const FRAME_OFFSET: usize = 64;

/// The 64-byte Ethernet minimum less its checksum, and the same payload over IPv6.
pub const FRAME_V4: usize = 60;
pub const FRAME_V6: usize = 80;

/// A record in `ARRIVALS` is the side, the frame's length, and the frame.
pub const RECORD_HEADER: usize = 2;
pub const RECORD: usize = 96;
