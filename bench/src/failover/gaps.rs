//! The longest wait for a reply while the owner of an address restarts, is drained, or dies.

use anyhow::{Context, Result};
use smartnat_tests::{FailoverLab, Lab, Layout, Mode, Traffic, V4};

use super::keepalived::Keepalived;
use super::streams::{self, Damage, Kind};
use crate::report::Spread;
use crate::rounds::progress;

/// In the order of a round, each with the goals for UDP and for TCP.
const EVENTS: [(&str, [&str; 2]); 3] = [
    ("restart", ["none", "none"]),
    ("drain", ["50", "50"]),
    ("death", ["400", "500"]),
];

/// What holds the address on the two nodes of a lab.
trait Pair: Send {
    /// Waits until one node has the address, and the other could take it.
    fn owner(&mut self, lab: &FailoverLab) -> usize;
    /// Ends the node's programs with SIGTERM, and starts them again.
    fn restart(&mut self, lab: &mut FailoverLab, node: usize);
    fn drain(&mut self, lab: &FailoverLab, node: usize);
    fn undrain(&mut self, lab: &FailoverLab, node: usize);
}

struct Smartnat;

pub fn measure(is_quick: bool) -> Result<String> {
    let rounds = if is_quick { 3 } else { 7 };
    let (mut ours, mut peer) = (Vec::new(), Vec::new());
    for number in 1..=rounds {
        progress(&format!("failover-gaps: round {number} of {rounds}"));
        ours.push(round(Smartnat::start).context("smartnat")?);
        peer.push(round(|lab| Keepalived::start(lab)).context("keepalived")?);
    }
    let mut lines = vec![line([
        "longest gap",
        "ms",
        "smartnat",
        "keepalived",
        "goal",
    ])];
    for (index, (event, goals)) in EVENTS.into_iter().enumerate().rev() {
        let both = [&ours, &peer].map(|rounds| Vec::from_iter(rounds.iter().map(|it| &it[index])));
        let spreads = |figure: &dyn Fn(&Damage) -> f64| {
            both.each_ref().map(|rounds| {
                let spread = Spread::over(rounds.iter().map(|it| figure(it)));
                spread.expect("there is a round").to_string()
            })
        };
        for (at, kind) in Kind::ALL.into_iter().enumerate() {
            let [ours, peer] = spreads(&|it| it.gaps[at]);
            let goal = goals.get(at).unwrap_or(&"");
            lines.push(line([event, kind.name(), &ours, &peer, goal]));
        }
        let [ours, peer] = spreads(&|it| it.lost_datagrams as f64);
        lines.push(line([event, "datagrams lost", &ours, &peer, ""]));
        let [ours, peer] = both.each_ref().map(|rounds| {
            let living: usize = rounds.iter().map(|it| it.living).sum();
            let all: usize = rounds.iter().map(|it| it.streams).sum();
            format!("{living} of {all}")
        });
        lines.push(line([event, "streams that live", &ours, &peer, "all"]));
    }
    Ok(lines.join("\n"))
}

/// Each of [`EVENTS`] happens to the owner, in a new lab and to new streams.
fn round<P: Pair>(start: impl FnOnce(&mut FailoverLab) -> P) -> Result<[Damage; 3]> {
    let mut lab = FailoverLab::new(Layout::nodes(2).mode(Mode::Auto));
    let _servers = lab.ends.serve(Traffic::STREAM_PORT);
    let ends = Lab {
        mode: lab.ends.mode,
        client: lab.ends.client.clone(),
        node: lab.ends.node.clone(),
        pods: lab.ends.pods.clone(),
    };
    let mut pair = start(&mut lab);
    let owner = pair.owner(&lab);
    let restart = streams::through(&ends, || pair.restart(&mut lab, owner))?;
    let owner = pair.owner(&lab);
    let drain = streams::through(&ends, || pair.drain(&lab, owner))?;
    pair.undrain(&lab, owner);
    let owner = pair.owner(&lab);
    let death = streams::through(&ends, || lab.cut(owner))?;
    Ok([restart, drain, death])
}

fn line([event, what, ours, peer, goal]: [&str; 5]) -> String {
    format!("{event:<11} {what:<17}  {ours:>18}  {peer:>18}  {goal:>4}")
}

impl Smartnat {
    fn start(lab: &mut FailoverLab) -> Self {
        for node in &mut lab.nodes {
            node.agent.unset_flag("--max-flows");
        }
        lab.configure(&FailoverLab::pool("Layer2"), &Traffic::apps());
        lab.start_from_files();
        Self
    }
}

impl Pair for Smartnat {
    fn owner(&mut self, lab: &FailoverLab) -> usize {
        lab.settle();
        lab.owner(V4.public)
    }

    fn restart(&mut self, lab: &mut FailoverLab, node: usize) {
        lab.nodes[node].agent.terminate();
        lab.nodes[node].agent.restart();
    }

    fn drain(&mut self, lab: &FailoverLab, node: usize) {
        lab.drain(node);
    }

    fn undrain(&mut self, lab: &FailoverLab, node: usize) {
        lab.undrain(node);
    }
}

impl Pair for Keepalived {
    fn owner(&mut self, lab: &FailoverLab) -> usize {
        self.master(lab)
    }

    fn restart(&mut self, lab: &mut FailoverLab, node: usize) {
        self.stop(node);
        self.resume(lab, node);
    }

    fn drain(&mut self, _: &FailoverLab, node: usize) {
        self.stop(node);
    }

    fn undrain(&mut self, lab: &FailoverLab, node: usize) {
        self.resume(lab, node);
    }
}
