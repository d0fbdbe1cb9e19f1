//! The two ways in which a session crosses the network.

mod bbr;
pub mod proxy;
pub mod quic;
pub mod quic_socket;
pub mod tcp;

use std::fmt;

use crate::mux::Pipe;

pub type Pipes = Vec<Box<dyn Pipe>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Carrier {
    Tcp,
    Quic,
}

impl fmt::Display for Carrier {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Tcp => "tcp",
            Self::Quic => "quic",
        })
    }
}
