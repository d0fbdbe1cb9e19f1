//! How object names and protocols are written in the maps.

use anyhow::{Context, Result};
use bytemuck::Zeroable;
use smartnat_common::policy::Name;
use smartnat_common::{TCP, UDP};
use smartnat_core::plan::{ObjectRef, Protocol};

pub fn encode_name(object: &ObjectRef) -> Result<Name> {
    let (text, mut name) = (object.to_string(), Name::zeroed());
    let room = name
        .name
        .get_mut(..text.len())
        .with_context(|| format!("the name {text} is too long"))?;
    room.copy_from_slice(bytemuck::cast_slice(text.as_bytes()));
    Ok(name)
}

pub fn decode_name(name: &Name) -> ObjectRef {
    let text = String::from_utf8_lossy(bytemuck::bytes_of(name));
    let mut parts = text.trim_end_matches('\0').splitn(3, '/');
    let mut next = || parts.next().unwrap_or_default();
    ObjectRef {
        kind: next().to_owned().into(),
        namespace: next().into(),
        name: next().into(),
    }
}

pub const fn protocol_number(protocol: Protocol) -> u8 {
    match protocol {
        Protocol::Tcp => TCP,
        Protocol::Udp => UDP,
    }
}
