//! Counts the kinds of change that incremental updates made, to show that the generator reaches them.

use super::model::is_egress;
use crate::sync::block::PortBlock;
use crate::sync::tables::{Tables, Write};

/// For a public port range, and for an egress pod: how many of its blocks were added, edited, moved
/// to another object, and removed.
#[derive(Debug, Default)]
pub struct Coverage {
    ranges: [usize; 4],
    egress: [usize; 4],
}

impl Coverage {
    /// `before` is the state that `writes` start from.
    pub fn count(&mut self, before: &Tables, writes: &[Write]) {
        for write in writes {
            let Write::Frontend(block, new) = write else {
                continue;
            };
            let kind = match (before.frontends.get(block), new) {
                (None, _) => 0,
                (Some(old), Some(new)) if old.object == new.object => 1,
                (Some(_), Some(_)) => 2,
                (Some(_), None) => 3,
            };
            if is_egress(block) {
                self.egress[kind] += 1;
            } else if block.port_bits < PortBlock::ONE_PORT {
                self.ranges[kind] += 1;
            }
        }
    }

    pub fn assert_reached(&self) {
        let mut counts = self.ranges.iter().chain(&self.egress);
        assert!(counts.all(|&count| count >= 20), "{self:?}");
    }
}
