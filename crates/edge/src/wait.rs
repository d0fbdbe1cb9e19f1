//! Timers and signals that cost a busy connection almost nothing.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;
use tokio::time::{Instant, Sleep, sleep_until};

/// A timer for a deadline that keeps moving later. It is set again only when it fires too early.
#[derive(Default)]
pub struct Timer(Option<Pin<Box<Sleep>>>);

impl Timer {
    pub fn poll_until(&mut self, cx: &mut Context, deadline: Instant) -> Poll<()> {
        let sleep = (self.0).get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if sleep.deadline() > deadline {
            sleep.as_mut().reset(deadline);
        }
        loop {
            ready!(sleep.as_mut().poll(cx));
            if sleep.deadline() == deadline {
                return Poll::Ready(());
            }
            sleep.as_mut().reset(deadline);
        }
    }
}

/// A flag that is raised once.
#[derive(Default)]
pub struct Signal {
    is_raised: AtomicBool,
    notify: Arc<Notify>,
}

/// Wakes one task for one [`Signal`]. It takes the signal's lock only when it is first polled, so it
/// must always be polled with the same waker.
#[derive(Default)]
pub struct Subscription(Option<Pin<Box<OwnedNotified>>>);

impl Signal {
    pub fn raise(&self) {
        self.is_raised.store(true, Ordering::SeqCst);
        self.notify.notify_waiters();
    }

    pub fn is_raised(&self) -> bool {
        self.is_raised.load(Ordering::SeqCst)
    }

    pub fn poll_raised(&self, cx: &mut Context, subscription: &mut Subscription) -> bool {
        if subscription.0.is_none() {
            let notified = Box::pin(self.notify.clone().notified_owned());
            let _ = subscription.0.insert(notified).as_mut().poll(cx);
        }
        self.is_raised()
    }
}
