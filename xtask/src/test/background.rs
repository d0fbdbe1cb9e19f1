//! Compiles for a later suite while an earlier one waits for servers and timeouts.

use std::fs;
use std::panic::resume_unwind;
use std::thread::{self, JoinHandle};

use anyhow::Result;

use crate::shell::{Run, command};

/// Work that runs when its result is needed, unless it was started earlier.
pub struct Job<T> {
    work: fn() -> Result<T>,
    thread: Option<JoinHandle<Result<T>>>,
}

impl<T: Send + 'static> Job<T> {
    pub fn new(work: fn() -> Result<T>) -> Self {
        Self { work, thread: None }
    }

    /// It gets the lowest priority, so that it makes no test time out.
    pub fn start(&mut self) {
        let work = self.work;
        self.thread = Some(thread::spawn(move || {
            // On Linux a nice value belongs to a thread, and its child processes inherit it.
            let this = fs::read_link("/proc/thread-self")?;
            let mut renice = command("renice");
            renice.args(["19", "-p"]).args(this.file_name()).read()?;
            work()
        }));
    }

    pub fn finish(&mut self) -> Result<T> {
        match self.thread.take() {
            Some(thread) => thread.join().unwrap_or_else(|panic| resume_unwind(panic)),
            None => (self.work)(),
        }
    }
}

impl<T> Drop for Job<T> {
    /// Leaves no compiler running after xtask has ended.
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_job_that_started_early_has_the_lowest_priority() {
        let niceness = || command("nice").read();
        let (own, mut job) = (niceness().unwrap(), Job::new(niceness));
        job.start();
        assert_eq!(job.finish().unwrap(), "19\n");
        assert_eq!(Job::new(niceness).finish().unwrap(), own);
    }
}
