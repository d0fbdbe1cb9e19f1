//! The time that real TCP sockets take through the node, with both ends on one core.

use std::io::{self, Read, Write};
use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};

use crate::contender::{Contender, Running, check_ready};
use crate::network::{INSIDE, Network};
use crate::return_path;
use crate::rounds::{Runner, Sample};
use crate::site::{MAPPINGS, Site};
use crate::threads::on_rig_core;

const CHUNK: usize = 250_000;
const GIGABYTE: usize = 1_000_000_000;

#[derive(Clone, Copy, Debug)]
pub enum Work {
    Bulk,
    Connect,
}

pub struct Sockets {
    contender: Contender,
    work: Work,
    is_quick: bool,
    _running: Running,
    network: Network,
}

impl Sockets {
    pub fn start(contender: Contender, work: Work, is_quick: bool) -> Result<Self> {
        let mut network = Network::new()?;
        let running = match contender {
            Contender::Returning => {
                let agents = return_path::start(&mut network)?;
                check_ready(&agents.nat, MAPPINGS)?;
                Running::Returning(agents)
            }
            _ => contender.start(&network.node, Site::TCP, INSIDE)?,
        };
        Ok(Self {
            contender,
            work,
            is_quick,
            _running: running,
            network,
        })
    }

    /// Milliseconds for each gigabyte, half of them in each direction.
    fn bulk(&self) -> Result<f64> {
        let gigabytes = if self.is_quick { 2 } else { 8 };
        let chunks = gigabytes * GIGABYTE / CHUNK / 2;
        let [near, far] = &self.network.connect(Site::TCP.frontend(0))?;
        let start = Instant::now();
        for (mut from, mut to) in [(near, far), (far, near)] {
            thread::scope(|scope| {
                let sender = scope.spawn(move || -> io::Result<()> {
                    let chunk = vec![1; CHUNK];
                    (0..chunks).try_for_each(|_| from.write_all(&chunk))
                });
                let mut chunk = vec![0; CHUNK];
                (0..chunks).try_for_each(|_| to.read_exact(&mut chunk))?;
                sender
                    .join()
                    .map_err(|_| anyhow!("the sender panicked"))??;
                anyhow::Ok(())
            })?;
        }
        Ok(start.elapsed().as_secs_f64() * 1e3 / gigabytes as f64)
    }

    /// Microseconds for each connection. All rounds together stay below conntrack's default limit.
    fn connect(&self) -> Result<f64> {
        let count = if self.is_quick { 10_000 } else { 25_000 };
        let start = Instant::now();
        for mapping in (0..MAPPINGS).cycle().take(count) {
            let backend = self.network.ask(Site::TCP.frontend(mapping))?;
            ensure!(
                Site::TCP.backends(mapping).contains(&backend),
                "a connection reached {backend}, which is not its backend"
            );
        }
        Ok(start.elapsed().as_secs_f64() * 1e6 / count as f64)
    }
}

impl Runner for Sockets {
    fn name(&self) -> &'static str {
        self.contender.name()
    }

    fn round(&mut self) -> Result<Sample> {
        let work = || match self.work {
            Work::Bulk => self.bulk(),
            Work::Connect => self.connect(),
        };
        let cost = self.network.client.enter(|| on_rig_core(work))?;
        Ok(Sample::of(cost))
    }
}
