//! How far a standby is behind, how long a new one takes, and what the owner pays.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use smartnat_common::maps;
use smartnat_tests::{Agent, Maps};

use crate::cases::{Case, Entry, LARGE_TABLE, Load, MANY, Method};
use crate::contender::{Contender, Running};
use crate::packets::{Packets, Trial};
use crate::report::{self, Outcome, Spread};
use crate::rounds::{in_turn, progress};
use crate::standby::{Pair, is_synced};

const FLOWS_PER_SECOND: u32 = 50_000;
const SAMPLE_EVERY: Duration = Duration::from_millis(1);
const GIVE_UP: Duration = Duration::from_secs(120);
const HISTOGRAM: &str = "smartnat_replication_lag_seconds_bucket{";

const LARGE: Entry = Entry {
    contender: Contender::Replicated {
        max_flows: Some(LARGE_TABLE),
    },
    ..MANY
};

/// The time from a flow's confirmation until the standby's table has it.
pub fn lag(wire: &Path, is_quick: bool) -> Result<String> {
    progress("failover-lag");
    let entry = Entry {
        load: Load::Confirming,
        flows: FLOWS_PER_SECOND * if is_quick { 2 } else { 10 },
        ..LARGE
    };
    let mut trial = Trial::start(entry, wire)?;
    let pair = pair(&mut trial)?;
    let (at_owner, at_standby) = (flow_count(&pair.agent), flow_count(&pair.standby));
    let (is_done, began) = (AtomicBool::new(false), Instant::now());
    let (mut confirmed, mut copied) = (Vec::new(), Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut is_last = false;
            while !is_last {
                is_last = is_done.load(Ordering::SeqCst);
                let count = at_standby();
                copied.push((Instant::now(), count));
                thread::sleep(SAMPLE_EVERY);
            }
        });
        let sent = trial.confirm_at(FLOWS_PER_SECOND, || {
            confirmed.push((Instant::now(), at_owner()));
        });
        let outcome = sent.and_then(|()| wait_for_copy(&at_standby, at_owner()));
        is_done.store(true, Ordering::SeqCst);
        outcome
    })?;

    let mut lags = Vec::from_iter(confirmed.iter().map(|&(at, count)| {
        let (seen, _) = copied[copied.partition_point(|&(_, copies)| copies < count)];
        seen.saturating_duration_since(at).as_secs_f64() * 1000.0
    }));
    lags.sort_by(f64::total_cmp);
    let percentile = |percent: usize| lags[(lags.len() - 1) * percent / 100];
    let &(ended, flows) = confirmed.last().context("no flow was opened")?;
    let rate = f64::from(flows) / (ended - began).as_secs_f64();
    let pair = self::pair(&mut trial)?;
    let [median, most] = reported_lag([&pair.agent, &pair.standby])?;
    Ok(format!(
        "lag of replication at {rate:.0} flows a second (goal: 50 ms at {FLOWS_PER_SECOND})\n  \
         in the standby's table: median {:.1} ms, 99th percentile {:.1}, longest {:.1}\n  \
         in the agents' histogram: median within {median} ms, 99th percentile within {most}",
        percentile(50),
        percentile(99),
        percentile(100),
    ))
}

/// The time from the start of a standby's agent with no pins, until it has every flow and says so.
pub fn copy(wire: &Path, is_quick: bool) -> Result<String> {
    progress("failover-copy: opening the flows");
    let flows = if is_quick { 100_000 } else { 1_000_000 };
    let mut trial = Trial::start(Entry { flows, ..LARGE }, wire)?;
    let Pair { agent, standby, .. } = pair(&mut trial)?;
    let (flows, mut times) = (flow_count(agent)(), Vec::new());
    for number in 1..=3 {
        progress(&format!("failover-copy: round {number} of 3"));
        standby.cleanup();
        let began = Instant::now();
        standby.restart();
        let ready = began.elapsed();
        wait_for_copy(flow_count(standby), flows)?;
        while !is_synced(standby) {
            ensure!(began.elapsed() < GIVE_UP, "the standby is never synced");
        }
        times.push([began.elapsed(), ready].map(|it| it.as_secs_f64()));
    }
    let [whole, ready] = [0, 1].map(|at| Spread::over(times.iter().map(|it| it[at])));
    let (whole, ready) = whole.zip(ready).expect("there is a round");
    Ok(format!(
        "a new standby has {flows} flows {whole} s after its start, and is ready after {ready} \
         (goal: 10 s for a million)"
    ))
}

/// `xdp-new`, which confirms no flow and so exports none, and the same with flows that are confirmed.
pub fn cost(wire: &Path, is_quick: bool) -> Result<String> {
    let mut lines = vec![report::header()];
    for (name, load) in [
        ("xdp-new", Load::Opening),
        ("xdp-confirm", Load::Confirming),
    ] {
        let entries =
            [Contender::Replicated { max_flows: None }, MANY.contender].map(|contender| Entry {
                contender,
                load,
                ..MANY
            });
        let runners = entries.map(|it| Packets::new(it, wire, is_quick));
        let [ours, mut peer] = in_turn(name, if is_quick { 3 } else { 7 }, runners)?;
        peer.name = "no replication";
        let case = Case {
            name,
            about: "",
            method: Method::Packets(entries),
            target: 0.9,
        };
        lines.push(Outcome { case, ours, peer }.row());
    }
    Ok(lines.join("\n"))
}

fn pair(trial: &mut Trial) -> Result<&mut Pair> {
    match &mut trial.running {
        Running::Replicated(pair) => Ok(pair),
        _ => bail!("the contender has no standby"),
    }
}

/// Reads the programs' own count, which costs the agent nothing.
fn flow_count(agent: &Agent) -> impl Fn() -> u32 + use<> {
    let fill = Maps::of(agent).get(maps::FILL);
    move || fill.iter().flatten().sum()
}

fn wait_for_copy(count: impl Fn() -> u32, flows: u32) -> Result<()> {
    let began = Instant::now();
    while count() < flows {
        ensure!(
            began.elapsed() < GIVE_UP,
            "the standby has {} of {flows} flows after {GIVE_UP:?}",
            count()
        );
        thread::sleep(SAMPLE_EVERY);
    }
    Ok(())
}

/// The bounds of the buckets that hold the median and the 99th percentile, in milliseconds.
fn reported_lag(agents: [&Agent; 2]) -> Result<[f64; 2]> {
    let mut buckets = BTreeMap::<u64, u64>::new();
    for agent in agents {
        let (_, page) = agent.get("/metrics")?;
        for line in page.lines().filter(|line| line.starts_with(HISTOGRAM)) {
            let (_, rest) = line.split_once("le=\"").context("a bucket has no bound")?;
            let (bound, _) = rest.split_once('"').context("a bucket has no bound")?;
            let count: u64 = line.rsplit(' ').next().unwrap_or_default().parse()?;
            // The bits of positive numbers sort as the numbers do.
            *buckets.entry(bound.parse::<f64>()?.to_bits()).or_default() += count;
        }
    }
    let total = buckets.values().copied().max().unwrap_or(0);
    ensure!(total > 0, "the agents' histogram of the lag is empty");
    Ok([50, 99].map(|percent| {
        let found = buckets.iter().find(|(_, n)| **n * 100 >= total * percent);
        found.map_or(f64::INFINITY, |(bound, _)| f64::from_bits(*bound) * 1000.0)
    }))
}
