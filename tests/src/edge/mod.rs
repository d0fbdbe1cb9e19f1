//! The lab of the edge: its process, certificates, objects, upstreams and clients.
//!
//! ```no_run
//! # use smartnat_tests::edge::*;
//! let lab = EdgeLab::start();
//! let site = Ingress::new("site").path("a.test", "/", "web").tls("a.test", "a");
//! lab.apply(&[site.object(), lab.ca.issue(&["a.test"]).secret("a")]);
//! let reply = lab.visitor().get("https://a.test/hello");
//! assert_eq!(reply.seen().target, "/hello");
//! ```

mod ca;
mod dns;
mod http1;
mod http2;
mod lab;
mod message;
mod objects;
mod process;
mod raw;
mod servers;
mod tools;
mod upstream;
mod visitor;

pub use ca::{Ca, Identity};
pub use dns::Dns;
pub use http1::{Http1, Transport};
pub use http2::Http2;
pub use lab::EdgeLab;
pub use message::{Reply, Request, Seen};
pub use objects::{Ingress, Patch, edge_pool, http_tunnel, secret, service, tls_tunnel};
pub use process::Edge;
pub use raw::RawServer;
pub use servers::{Grpc, Nginx, Pebble};
pub use tools::Load;
pub use upstream::{Body, Upstream};
pub use visitor::{Tls, Visitor};
