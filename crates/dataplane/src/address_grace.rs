//! Remembers addresses that have just left the node.
//!
//! Network managers remove an address and add it again when they reload. During a grace period its
//! frontends stay in the maps, forwarding nothing, so that its connections survive the reload.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

pub const GRACE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct AddressGrace {
    held: BTreeSet<IpAddr>,
    left: BTreeMap<IpAddr, Instant>,
}

impl AddressGrace {
    /// Takes the addresses that the node holds now, and returns those in their grace period.
    pub fn update(&mut self, held: BTreeSet<IpAddr>, now: Instant) -> BTreeSet<IpAddr> {
        self.left
            .extend(self.held.difference(&held).map(|address| (*address, now)));
        self.left
            .retain(|address, since| !held.contains(address) && now - *since < GRACE);
        self.held = held;
        self.left.keys().copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_kept_until_it_returns_or_the_grace_ends() {
        let (one, none) = (
            BTreeSet::from([IpAddr::from([192, 0, 2, 1])]),
            BTreeSet::new(),
        );
        let (mut address_grace, start) = (AddressGrace::default(), Instant::now());
        let steps = [
            (&one, 0, &none),
            (&none, 1, &one),
            (&one, 2, &none),
            (&none, 3, &one),
            (&none, 62, &one),
            (&none, 63, &none),
        ];
        for (held, second, expected) in steps {
            assert_eq!(
                &address_grace.update(held.clone(), start + Duration::from_secs(second)),
                expected
            );
        }
    }
}
