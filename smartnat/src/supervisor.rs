//! Owns the long-lived tasks of a process. None is meant to end, so the first that does ends the
//! process, with its name and the cause.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{mem, thread};

use anyhow::{Context, Error, Result, anyhow};
use futures::FutureExt;
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};

pub struct Supervisor {
    tasks: Mutex<JoinSet<()>>,
    failed: mpsc::UnboundedSender<Error>,
    failures: tokio::sync::Mutex<mpsc::UnboundedReceiver<Error>>,
}

/// Cancels its task when it is dropped, which is no failure.
pub struct TaskGuard(AbortHandle);

/// What a task returns if it ends after all.
pub trait Exit: Send + 'static {
    fn into_cause(self) -> Option<Error>;
}

impl Supervisor {
    pub fn new() -> Self {
        let (failed, failures) = mpsc::unbounded_channel();
        Self {
            tasks: Mutex::default(),
            failed,
            failures: failures.into(),
        }
    }

    /// Runs `main` on this thread until it returns or panics, or a task ends. All tasks are
    /// cancelled before this returns.
    pub async fn run(&self, main: impl Future<Output = Result<()>>) -> Result<()> {
        let result = tokio::select! {
            biased;
            Some(failure) = async { self.failures.lock().await.recv().await } => Err(failure),
            outcome = AssertUnwindSafe(main).catch_unwind() => {
                outcome.unwrap_or_else(|panic| Err(panicked("main loop", &*panic)))
            }
        };
        let mut tasks = mem::take(&mut *self.tasks());
        tasks.shutdown().await;
        result
    }

    pub fn spawn<E: Exit>(&self, name: &str, task: impl Future<Output = E> + Send + 'static) {
        self.start(name, task);
    }

    /// For a task that is needed only as long as some object exists.
    pub fn spawn_guarded(
        &self,
        name: &str,
        task: impl Future<Output: Exit> + Send + 'static,
    ) -> TaskGuard {
        TaskGuard(self.start(name, task))
    }

    /// For blocking work. A thread cannot be cancelled, so it runs until the process exits.
    pub fn spawn_thread<E: Exit>(
        &self,
        name: &'static str,
        work: impl FnOnce() -> E + Send + 'static,
    ) -> Result<()> {
        let failed = self.failed.clone();
        let supervised = move || failed.send(failure(name, catch_unwind(AssertUnwindSafe(work))));
        let thread = thread::Builder::new().name(name.into()).spawn(supervised);
        (thread.map(drop)).with_context(|| format!("cannot start the thread \"{name}\""))
    }

    fn start(&self, name: &str, task: impl Future<Output: Exit> + Send + 'static) -> AbortHandle {
        let (name, failed) = (name.to_owned(), self.failed.clone());
        let mut tasks = self.tasks();
        // Frees the tasks that their guards have cancelled.
        while tasks.try_join_next().is_some() {}
        tasks.spawn(async move {
            let outcome = AssertUnwindSafe(task).catch_unwind().await;
            let _ = failed.send(failure(&name, outcome));
        })
    }

    fn tasks(&self) -> MutexGuard<'_, JoinSet<()>> {
        self.tasks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for TaskGuard {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Exit for () {
    fn into_cause(self) -> Option<Error> {
        None
    }
}

impl Exit for Error {
    fn into_cause(self) -> Option<Error> {
        Some(self)
    }
}

fn failure(name: &str, outcome: thread::Result<impl Exit>) -> Error {
    match outcome.map(Exit::into_cause) {
        Ok(None) => anyhow!("the task \"{name}\" ended unexpectedly"),
        Ok(Some(cause)) => cause.context(format!("the task \"{name}\" failed")),
        Err(panic) => panicked(name, &*panic),
    }
}

fn panicked(name: &str, panic: &(dyn Any + Send)) -> Error {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let message = formatted.or(panic.downcast_ref::<&str>().copied());
    let message = message.unwrap_or("no message");
    anyhow!("the task \"{name}\" panicked: {message}")
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::sync::oneshot;

    use super::*;

    fn explode() {
        panic!("index {} is out of range", std::hint::black_box(7));
    }

    /// Also checks that a healthy task is gone by then, as a leader needs before it resigns.
    async fn cause(
        start: impl FnOnce(&Supervisor),
        main: impl Future<Output = Result<()>>,
    ) -> String {
        let (supervisor, (alive, mut healthy)) = (Supervisor::new(), oneshot::channel::<()>());
        supervisor.spawn("healthy", async move {
            let _alive = alive;
            pending::<()>().await
        });
        start(&supervisor);
        let error = supervisor.run(main).await.unwrap_err();
        assert_eq!(
            healthy.try_recv(),
            Err(oneshot::error::TryRecvError::Closed)
        );
        format!("{error:#}")
    }

    #[tokio::test]
    async fn a_task_that_ends_in_any_way_is_named_with_its_cause() {
        assert_eq!(
            cause(|it| it.spawn("election", async {}), pending()).await,
            r#"the task "election" ended unexpectedly"#
        );
        let error = anyhow!("socket closed").context("netlink");
        assert_eq!(
            cause(|it| it.spawn("dataplane", async { error }), pending()).await,
            r#"the task "dataplane" failed: netlink: socket closed"#
        );
        assert_eq!(
            cause(|it| it.spawn("watch", async { explode() }), pending()).await,
            r#"the task "watch" panicked: index 7 is out of range"#
        );
        assert_eq!(
            cause(|it| it.spawn_thread("files", explode).unwrap(), pending()).await,
            r#"the task "files" panicked: index 7 is out of range"#
        );
    }

    #[tokio::test]
    async fn the_main_loop_keeps_its_error_and_is_named_when_it_panics() {
        let failing = async { Err(anyhow!("cannot listen")) };
        assert_eq!(cause(|_| {}, failing).await, "cannot listen");
        assert_eq!(
            cause(|_| {}, async { panic!("overflow") }).await,
            r#"the task "main loop" panicked: overflow"#
        );
    }

    #[tokio::test]
    async fn a_guarded_task_fails_like_any_other_until_its_guard_is_dropped() {
        let supervisor = Supervisor::new();
        let main = async {
            let (alive, cancelled) = oneshot::channel::<()>();
            drop(supervisor.spawn_guarded("dropped", async move {
                let _alive = alive;
                pending::<()>().await
            }));
            cancelled.await.unwrap_err();
            let _guard = supervisor.spawn_guarded("kept", async {});
            pending().await
        };
        let error = supervisor.run(main).await.unwrap_err();
        assert_eq!(error.to_string(), r#"the task "kept" ended unexpectedly"#);
    }
}
