//! Imports the flows that one peer sends, and asks again for those that the policy denied.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use smartnat_common::replica::{Outcome, Replica};
use smartnat_dataplane::replicas::Importer;
use tokio::time::Instant;

use super::shared::{Shared, blocking, lock, now};
use super::wire::{self, Message};
use crate::channel::{Channel, Error};

/// After a whole copy, the next is asked for no sooner than this, or three times as long as it took.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// A node is synced after so many copies, even if the policy has changed during each.
const COPIES_TO_SYNC: u32 = 3;

/// Decides when to ask for another whole copy.
struct Copies {
    /// When the copy that is under way was asked for.
    asked: Option<Instant>,
    not_before: Instant,
    /// The oldest generation of the policy that has denied a replica since the last request.
    denied_by: Option<u64>,
    received: u32,
}

pub async fn run(
    shared: &Arc<Shared>,
    peer: &str,
    mut channel: Channel,
    synced: impl FnOnce(),
) -> Result<Infallible, Error> {
    shared.until_reading().await;
    let mut synced = Some(synced);
    let mut policy = shared.policy.subscribe();
    let mut copies = Copies::new(Instant::now());
    channel.sender.send(&wire::hello()).await?;
    loop {
        let due = copies.next_request(*policy.borrow_and_update());
        let message = tokio::select! {
            biased;
            () = tokio::time::sleep_until(copies.not_before), if due.is_some() => {
                copies.ask(Instant::now());
                channel.sender.send(&wire::copy_request()).await?;
                continue;
            }
            _ = policy.changed() => continue,
            message = channel.receiver.receive() => message?,
        };
        let flows = match wire::decode(&message, now()?.tick())? {
            Message::Flows(flows) => flows,
            Message::Hello | Message::Unknown => continue,
            Message::Acknowledgement(_) | Message::CopyRequest => return Err(Error::Damaged),
        };

        let (generation, for_import) = (*policy.borrow(), shared.clone());
        let counts = blocking(move || import(&for_import, flows.replicas)).await?;
        for (outcome, count) in Outcome::ALL.into_iter().zip(counts).filter(|it| it.1 != 0) {
            let labels = [peer, &format!("{outcome:?}")];
            (shared.metrics.received.with_label_values(&labels)).inc_by(count);
            if outcome.is_denial() {
                copies.denied_by.get_or_insert(generation);
            }
        }
        if flows.ends_copy
            && copies.end(*policy.borrow(), synced.is_some(), Instant::now())
            && let Some(synced) = synced.take()
        {
            synced();
        }
        (channel.sender.send(&wire::acknowledgement(flows.number))).await?;
    }
}

/// Returns how many had each outcome.
fn import(shared: &Shared, mut replicas: Vec<Replica>) -> Result<[u64; Outcome::ALL.len()]> {
    let mut counts = [0; Outcome::ALL.len()];
    // It is locked first, so that no other peer's kill comes between the check and the import.
    let mut importer = lock(&shared.importer);
    let importer = match &mut *importer {
        Some(importer) => importer,
        absent => absent.insert(Importer::open(&shared.pin_dir)?),
    };
    let (mut ended, now) = (lock(&shared.ended), std::time::Instant::now());
    replicas.retain(|replica| {
        ended.observe(replica, now);
        let is_stale = ended.is_stale(replica, now);
        counts[Outcome::Obsolete as usize] += u64::from(is_stale);
        !is_stale
    });
    drop(ended);
    for outcome in importer.import(&replicas)? {
        counts[outcome as usize] += 1;
    }
    Ok(counts)
}

impl Copies {
    /// A server sends the first copy unasked.
    fn new(now: Instant) -> Self {
        Self {
            asked: Some(now),
            not_before: now,
            denied_by: None,
            received: 0,
        }
    }

    fn next_request(&self, policy: u64) -> Option<Instant> {
        let is_outdated = self.denied_by.is_some_and(|denied_by| denied_by != policy);
        (is_outdated && self.asked.is_none()).then_some(self.not_before)
    }

    fn ask(&mut self, now: Instant) {
        (self.asked, self.denied_by) = (Some(now), None);
    }

    /// Returns false if the node should not call itself synced before another copy.
    fn end(&mut self, policy: u64, is_syncing: bool, now: Instant) -> bool {
        let took = self.asked.take().map(|asked| now.duration_since(asked));
        self.received = self.received.saturating_add(1);
        if is_syncing && self.received < COPIES_TO_SYNC && self.next_request(policy).is_some() {
            return false;
        }
        self.not_before = now + SHORTEST_PAUSE.max(3 * took.unwrap_or_default());
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_asked_for_again_only_after_a_denial_and_a_change() {
        let start = Instant::now();
        let mut copies = Copies::new(start);
        let end = start + Duration::from_secs(2);
        assert!(copies.end(1, true, end));
        assert_eq!(copies.next_request(1), None);
        copies.denied_by = Some(1);
        assert_eq!(copies.next_request(1), None);
        assert_eq!(copies.next_request(2), Some(end + Duration::from_secs(6)));
        copies.ask(end);
        copies.denied_by = Some(2);
        assert_eq!(copies.next_request(3), None);
    }

    #[test]
    fn a_policy_that_changes_during_the_first_copy_delays_the_sync_but_not_for_ever() {
        let now = Instant::now();
        let mut copies = Copies::new(now);
        for policy in 1..COPIES_TO_SYNC.into() {
            copies.denied_by = Some(policy - 1);
            assert!(!copies.end(policy, true, now));
            assert_eq!(copies.next_request(policy), Some(now));
            copies.ask(now);
        }
        copies.denied_by = Some(0);
        assert!(copies.end(9, true, now));
    }
}
