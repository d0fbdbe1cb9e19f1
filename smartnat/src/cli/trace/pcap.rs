//! Writes pcapng, which unlike plain pcap can carry a comment with each packet.

use std::io::{self, Write};

use smartnat_common::trace::CAPTURED;

const SECTION: u32 = 0x0a0d_0d0a;
const INTERFACE: u32 = 1;
const PACKET: u32 = 6;
const BYTE_ORDER: u32 = 0x1a2b_3c4d;
const VERSION_1_0: u32 = 1;
/// Each packet starts with an IP header of either family.
const LINKTYPE_RAW: u32 = 101;
const COMMENT: u32 = 1;

pub struct Pcap<W>(W);

impl<W: Write> Pcap<W> {
    pub fn new(writer: W) -> io::Result<Self> {
        let mut pcap = Self(writer);
        // The section's length is not known.
        pcap.block(SECTION, &[BYTE_ORDER, VERSION_1_0, u32::MAX, u32::MAX], &[])?;
        pcap.block(INTERFACE, &[LINKTYPE_RAW, CAPTURED as u32], &[])?;
        Ok(pcap)
    }

    /// `bytes` is the captured start of a packet of `length` bytes. `micros` is its Unix time.
    pub fn packet(
        &mut self,
        micros: i64,
        bytes: &[u8],
        length: u32,
        comment: &str,
    ) -> io::Result<()> {
        let captured = bytes.len() as u32;
        let (high, low) = ((micros >> 32) as u32, micros as u32);
        let option = (COMMENT | (comment.len() as u32) << 16).to_le_bytes();
        self.block(
            PACKET,
            &[0, high, low, captured, length.max(captured)],
            &[bytes, &option, comment.as_bytes(), &[0; 4]],
        )
    }

    /// Writes a block in one call, so that the file is valid whenever smartnat is stopped.
    fn block(&mut self, kind: u32, words: &[u32], parts: &[&[u8]]) -> io::Result<()> {
        let mut body: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        for part in parts {
            body.extend_from_slice(part);
            body.resize(body.len().next_multiple_of(4), 0);
        }
        let length = (body.len() as u32 + 12).to_le_bytes();
        let block = [&kind.to_le_bytes()[..], &length, &body, &length].concat();
        self.0.write_all(&block)
    }
}
