mod packets;
mod simulation;

use std::time::Duration;

use smartnat_common::bfd::Control;
use smartnat_core::floating::Bfd;

const MILLISECOND: u64 = 1_000_000;

fn config(milliseconds: u64) -> Bfd {
    Bfd {
        interval: Duration::from_millis(milliseconds),
        multiplier: 3,
    }
}

/// Built from bytes, so that it checks the layout too. Intervals are in microseconds.
fn control(state_and_flags: u8, [mine, yours, tx, rx]: [u32; 4]) -> Control {
    let words = [mine, yours, tx, rx, 0].map(u32::to_be_bytes).concat();
    bytemuck::pod_read_unaligned(&[&[0x20, state_and_flags, 3, 24], &words[..]].concat())
}
