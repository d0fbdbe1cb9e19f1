//! The gateway's memory while it holds many connectors that carry nothing.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use smartnat_tests::edge::Upstream;
use smartnat_tests::{Lab, Mode};

use super::Contender;
use super::gateway::{Gateway, public_url};
use super::network::PrivateSide;
use crate::footprint::resident;
use crate::rounds::progress;

pub const NAME: &str = "tunnel-idle";

const CONNECTORS: usize = 1000;
const BATCH: usize = 50;
/// The agent hands freed memory back every 5 s.
const SETTLING: Duration = Duration::from_secs(6);

/// A line for each of smartnat's carriers among `only`.
pub fn measure(only: &[Contender], is_quick: bool) -> Result<Vec<String>> {
    let count = CONNECTORS / if is_quick { 10 } else { 1 };
    let carriers = Contender::among(only).filter_map(Contender::carrier);
    carriers.map(|carrier| hold(carrier, count)).collect()
}

fn hold(carrier: &str, count: usize) -> Result<String> {
    let net = Lab::new(Mode::Auto);
    let private = PrivateSide::near(&net);
    let _upstream = Upstream::start(&private.netns, "private", 80);
    let mut gateway = Gateway::start(net, None, count)?;
    let ids = gateway.process_ids();
    thread::sleep(SETTLING);
    let empty = resident(ids[0])?[0] + resident(ids[1])?[0];

    let (mut connectors, mut urls) = (Vec::new(), Vec::new());
    for first in (0..count).step_by(BATCH) {
        progress(&format!("{NAME}: {carrier}, {first} of {count} connectors"));
        connectors.extend((first..count.min(first + BATCH)).map(|number| {
            let name = format!("idle-{number}");
            let what = ["http://127.0.0.1:80", "--subdomain", &name];
            gateway.connector(&private.netns, &name, carrier, &what)
        }));
        let batch = connectors[first..].iter_mut();
        urls.extend(batch.map(|it| public_url(it, "https")));
    }
    thread::sleep(SETTLING);
    let ([edge, edge_peak], [agent, agent_peak]) = (resident(ids[0])?, resident(ids[1])?);

    let status = gateway.lab.agent.status();
    let sessions = status["sessions"].as_array().map_or(0, Vec::len);
    ensure!(
        sessions == count,
        "the gateway has {sessions} sessions for {count} connectors"
    );
    for url in [&urls[0], &urls[count - 1]] {
        let reply = gateway.lab.visitor().try_send(&format!("{url}/"))?;
        ensure!(reply.status == 200, "{url} answered {}", reply.status);
    }
    Ok(format!(
        "{NAME}: {count} connectors by {carrier}: {} MiB (goal: 200 with {CONNECTORS}), and {empty} \
         with none; the edge {edge}, {edge_peak} at its peak; the agent {agent}, {agent_peak} at its peak",
        edge + agent
    ))
}
