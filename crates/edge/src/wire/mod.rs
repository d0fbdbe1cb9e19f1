//! HTTP/1, HTTP/2 and plain bytes behind one interface, for clients and upstreams alike.

pub mod channel;
pub mod cork;
pub mod datagram;
pub mod headers;
pub mod http1;
pub mod http2;
pub mod socket;
pub mod tls;
