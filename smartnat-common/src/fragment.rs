//! What the programs keep about fragmented datagrams.

use bytemuck::{Pod, Zeroable};

use crate::address::Ip6;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct DatagramKey {
    pub src: Ip6,
    pub dst: Ip6,
    pub id: u32,
    /// Zero for IPv6, whose fragments need not name it.
    pub protocol: u32,
}

/// The verdict on a datagram's first fragment, and the ports that later fragments lack.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Datagram {
    pub verdict: u32,
    pub expires: u32,
    /// Replaces the sender's IP identification, which is no longer unique after NAT.
    pub id: u32,
    pub src_port: u16,
    pub dst_port: u16,
    pub object: u16,
    pub protocol: u16,
}
