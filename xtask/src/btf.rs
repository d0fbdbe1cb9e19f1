//! Marks `i8` as a character type in an object's BTF, so that bpftool prints `[i8; N]` as text.
//!
//! Rust has no type that the compiler describes that way.

use anyhow::{Context, Result};

/// The magic number, version 1, no flags, and a header of 24 bytes.
const HEADER: [u8; 8] = [0x9f, 0xeb, 1, 0, 24, 0, 0, 0];
const KIND_INT: u32 = 1 << 24;
const SIGNED: u32 = 1 << 24;
const CHAR: u32 = 2 << 24;

pub fn mark_characters(object: &mut [u8]) -> Result<()> {
    let header = find(object, &HEADER).context("the object has no BTF")?;
    let word = |index: usize| {
        let bytes = object[header + 4 * index..].first_chunk();
        bytes.map_or(0, |bytes| u32::from_le_bytes(*bytes) as usize)
    };
    let (types, strings) = (header + 24 + word(2), header + 24 + word(4));
    let Some(before_name) = find(&object[strings..][..word(5)], b"\0i8\0") else {
        return Ok(());
    };
    let record = |encoding: u32| {
        [before_name as u32 + 1, KIND_INT, 1, encoding | 8]
            .map(u32::to_le_bytes)
            .concat()
    };
    let at = find(&object[types..strings], &record(SIGNED))
        .context("the BTF of i8 is not as expected")?;
    object[types + at..][..16].copy_from_slice(&record(CHAR));
    Ok(())
}

fn find(bytes: &[u8], wanted: &[u8]) -> Option<usize> {
    bytes
        .windows(wanted.len())
        .position(|window| window == wanted)
}
