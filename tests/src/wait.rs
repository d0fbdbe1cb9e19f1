//! Waiting for a condition instead of for a time.

use std::fmt::Debug;
use std::time::{Duration, Instant};
use std::{env, thread};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// Stretches a timeout by `SMARTNAT_TEST_SLOWDOWN`, which an emulated machine sets.
pub fn scaled(timeout: Duration) -> Duration {
    let factor = env::var("SMARTNAT_TEST_SLOWDOWN").map_or(1, |text| {
        text.parse()
            .expect("SMARTNAT_TEST_SLOWDOWN must be a whole number")
    });
    timeout * factor
}

/// Whether a test should do less, because the machine is emulated.
pub fn is_slow() -> bool {
    scaled(PATIENCE) > PATIENCE
}

/// Calls `attempt` until it succeeds. Panics with the last error when it never does.
#[track_caller]
pub fn eventually<T, E: Debug>(what: &str, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + scaled(PATIENCE);
    let mut pause = Duration::from_millis(5);
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) if Instant::now() > deadline => {
                panic!("gave up waiting until {what}; last seen: {error:?}")
            }
            Err(_) => thread::sleep(pause),
        }
        pause = (pause * 2).min(Duration::from_millis(200));
    }
}

/// Calls `read` until it returns `expected`.
#[track_caller]
pub fn eventually_eq<T, U>(what: &str, expected: U, mut read: impl FnMut() -> T)
where
    T: PartialEq<U> + Debug,
    U: Debug,
{
    eventually(&format!("{what} is {expected:?}"), || {
        let seen = read();
        if seen == expected { Ok(()) } else { Err(seen) }
    });
}
