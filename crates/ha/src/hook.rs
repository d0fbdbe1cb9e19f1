//! `announce: Hook`: a program or a sidecar tells the network which node has an address.

mod program;
#[cfg(test)]
mod tests;
mod url;

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use futures::StreamExt;
use futures::future::{AbortHandle, abortable};
use futures::stream::FuturesUnordered;
use prometheus::{IntCounterVec, Opts, Registry};
use smartnat_api::field::is_control;
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use self::url::Url;

const NO_HOOK: &str = "the pool has `announce: Hook` and this agent has no hook; start it with \
                       --address-hook PROGRAM or --address-hook http://HOST:PORT/PATH";
/// How many calls may run at once. Repeats have places of their own, so that they delay no move.
const MAX_CALLS: usize = 8;
const MAX_REPEATS: usize = 2;
/// How much of a hook's output is held, in bytes, and shown, in characters.
const MAX_OUTPUT: usize = 4096;
const MAX_EXCERPT: usize = 300;

/// The value of `--address-hook`: a program's path, or an `http://` URL.
#[derive(Clone, Debug)]
pub struct Hook(Target);

#[derive(Clone, Debug)]
enum Target {
    Program(PathBuf),
    Url(Url),
}

/// What the hook is told beside the address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub node: String,
    pub interface: String,
    pub term: u32,
    pub is_source: bool,
}

type Outcomes = BTreeMap<IpAddr, Result<(), String>>;

#[derive(Clone, Copy)]
struct Timing {
    timeout: Duration,
    first_retry: Duration,
    last_retry: Duration,
    repeat: Duration,
}

struct Caller {
    hook: Option<Hook>,
    timing: Timing,
    calls: Semaphore,
    repeats: Semaphore,
    counter: Option<IntCounterVec>,
    outcomes: watch::Sender<Outcomes>,
}

/// Calls the hook for each address that is new or whose `Call` changed, retries with backoff,
/// repeats each minute, and cancels the calls of addresses that left. `outcomes` has the last
/// answer to each desired call. Returns when the sender of `desired` is gone.
pub async fn run(
    hook: Option<Hook>,
    metrics: Registry,
    desired: watch::Receiver<BTreeMap<IpAddr, Call>>,
    outcomes: watch::Sender<BTreeMap<IpAddr, Result<(), String>>>,
) {
    let timing = Timing {
        timeout: Duration::from_secs(30),
        first_retry: Duration::from_millis(500),
        last_retry: Duration::from_secs(30),
        repeat: Duration::from_secs(60),
    };
    (Caller::new(hook, timing, &metrics, outcomes).follow(desired)).await;
}

impl Caller {
    fn new(
        hook: Option<Hook>,
        timing: Timing,
        metrics: &Registry,
        outcomes: watch::Sender<Outcomes>,
    ) -> Self {
        let counter = hook.as_ref().and_then(|_| {
            let failed = |error: &_| warn!("cannot count the calls of the address hook: {error}");
            register(metrics).inspect_err(failed).ok()
        });
        Self {
            hook,
            timing,
            calls: Semaphore::new(MAX_CALLS),
            repeats: Semaphore::new(MAX_REPEATS),
            counter,
            outcomes,
        }
    }

    async fn follow(&self, mut desired: watch::Receiver<BTreeMap<IpAddr, Call>>) {
        // These are futures of this task, so none can publish an outcome after it was cancelled.
        let mut running = FuturesUnordered::new();
        let mut started = BTreeMap::<IpAddr, (Call, AbortHandle)>::new();
        loop {
            let wanted = desired.borrow_and_update().clone();
            started.retain(|address, (call, handle)| {
                let stays = wanted.get(address) == Some(call);
                if !stays {
                    handle.abort();
                    (self.outcomes).send_if_modified(|all| all.remove(address).is_some());
                }
                stays
            });
            for (address, call) in wanted {
                started.entry(address).or_insert_with(|| {
                    let (future, handle) = abortable(self.keep_calling(address, call.clone()));
                    running.push(future);
                    (call, handle)
                });
            }
            loop {
                tokio::select! {
                    biased;
                    changed = desired.changed() => match changed {
                        Ok(()) => break,
                        Err(_) => return,
                    },
                    Some(_) = running.next() => {}
                }
            }
        }
    }

    async fn keep_calling(&self, address: IpAddr, call: Call) {
        let Some(hook) = &self.hook else {
            return self.publish(address, Err(NO_HOOK.into()));
        };
        let (mut places, mut backoff) = (&self.calls, self.timing.first_retry);
        loop {
            let place = places.acquire().await;
            let outcome = self.call_once(hook, address, &call).await;
            drop(place);
            let pause;
            (places, pause, backoff) = match outcome {
                Ok(()) => (&self.repeats, self.timing.repeat, self.timing.first_retry),
                Err(_) => {
                    let next = self.timing.last_retry.min(backoff * 2);
                    (&self.calls, backoff, next)
                }
            };
            self.publish(address, outcome);
            sleep(pause).await;
        }
    }

    async fn call_once(&self, hook: &Hook, address: IpAddr, call: &Call) -> Result<(), String> {
        let answer = async {
            match &hook.0 {
                Target::Program(path) => program::run(path, address, call).await,
                Target::Url(url) => url.post(address, call).await,
            }
        };
        let limit = self.timing.timeout;
        let (label, outcome) = match timeout(limit, answer).await {
            Ok(Ok(())) => ("ok", Ok(())),
            Ok(Err(why)) => ("failed", Err(why)),
            Err(_) => ("timeout", Err(format!("did not finish in {limit:?}"))),
        };
        if let Some(counter) = &self.counter {
            counter.with_label_values(&[label]).inc();
        }
        outcome.map_err(|why| format!("the address hook {hook} {why}"))
    }

    fn publish(&self, address: IpAddr, outcome: Result<(), String>) {
        let differs =
            |all: &mut Outcomes| all.insert(address, outcome.clone()).as_ref() != Some(&outcome);
        // The election logs a failure, as the address's obstacle.
        if self.outcomes.send_if_modified(differs) && outcome.is_ok() {
            info!(%address, "the address hook succeeded");
        }
    }
}

fn register(metrics: &Registry) -> prometheus::Result<IntCounterVec> {
    let options = Opts::new(
        "smartnat_address_hook_calls_total",
        "Calls of the address hook.",
    );
    let counter = IntCounterVec::new(options, &["outcome"])?;
    // A series that begins at one shows no increase.
    for outcome in ["ok", "failed", "timeout"] {
        counter.with_label_values(&[outcome]);
    }
    metrics.register(Box::new(counter.clone()))?;
    Ok(counter)
}

impl Call {
    fn kind(&self) -> &'static str {
        match self.is_source {
            true => "source",
            false => "public",
        }
    }
}

/// `what`, and the end of the hook's output on one line, since programs end with their error.
fn with_output(what: String, output: &[u8]) -> String {
    let text = String::from_utf8_lossy(output);
    let words = text.split(|it: char| it.is_whitespace() || is_control(it));
    let line = (words.filter(|it| !it.is_empty()).collect::<Vec<_>>()).join(" ");
    match line.char_indices().nth_back(MAX_EXCERPT - 1) {
        _ if line.is_empty() => what,
        Some((start @ 1.., _)) => format!("{what}: ...{}", &line[start..]),
        _ => format!("{what}: {line}"),
    }
}

impl FromStr for Hook {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once("://") {
            Some((scheme, _)) if scheme.eq_ignore_ascii_case("http") => {
                Ok(Self(Target::Url(Url::parse(text)?)))
            }
            Some((scheme, _)) if !scheme.contains('/') => Err(
                "a hook's URL starts with http://; for TLS, give a program or a sidecar that \
                 makes the request"
                    .into(),
            ),
            _ if text.trim().is_empty() || text.contains('\0') => {
                Err("give a program's path, or an http:// URL".into())
            }
            _ => Ok(Self(Target::Program(text.into()))),
        }
    }
}

impl fmt::Display for Hook {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            Target::Program(path) => path.display().fmt(formatter),
            Target::Url(url) => url.fmt(formatter),
        }
    }
}
