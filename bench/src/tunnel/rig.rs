//! One tunnel in a network of its own, between the clients and the server.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use smartnat_tests::{Folder, Lab, Mode, Netns, Process, V4, eventually};

use super::Contender;
use super::gateway::{Gateway, public_url};
use super::network::{PRIVATE, PrivateSide};
use super::peers::{Ends, PUBLIC_PORT};
use crate::footprint::cpu_time;
use crate::rounds::{Runner, Sample};
use crate::threads::{Core, on_core};
use crate::tunnel_load::{self, PORT, Server, Work};

const BYTES: u64 = 600_000_000;
const CONNECTIONS: u64 = 3200;
/// A far download's slow start, which is not measured.
const RAMP: Duration = Duration::from_secs(2);
const WINDOW: Duration = Duration::from_secs(3);

pub struct Rig {
    pub contender: Contender,
    pub is_baseline: bool,
    /// One for each round so far.
    pub readings: Vec<Reading>,
    work: Work,
    is_quick: bool,
    address: SocketAddr,
    clients: Netns,
    /// It goes before the server, whose threads end with their connections.
    tunnel: Tunnel,
    _server: Server,
    _private: PrivateSide,
}

#[derive(Clone, Copy)]
pub struct Reading {
    /// Megabytes or connections.
    pub amount: f64,
    pub elapsed: Duration,
    /// Of both ends. In a far download it includes the slow start.
    pub cpu: Duration,
}

struct Tunnel {
    processes: Vec<Process>,
    gateway: Option<Gateway>,
    _files: Folder,
}

impl Rig {
    /// Returns it warm. Both of the tunnel's ends share one core, and all else has another.
    pub fn start(
        contender: Contender,
        baseline: Option<&Path>,
        work: Work,
        is_quick: bool,
    ) -> Result<Self> {
        let net = Lab::new(Mode::Auto);
        let clients = net.client.clone();
        let (private, server) = on_core(Core::First, || {
            let private = match work {
                Work::Far { loss } => PrivateSide::far(&net, loss),
                _ => PrivateSide::near(&net),
            };
            let server = Server::start(&private.netns)?;
            Ok((private, server))
        })?;
        let (tunnel, address) = on_core(Core::Last, || {
            Tunnel::start(contender, baseline, work, net, &private.netns)
        })?;
        let mut rig = Self {
            contender,
            is_baseline: baseline.is_some(),
            readings: Vec::new(),
            work,
            is_quick,
            address,
            clients,
            tunnel,
            _server: server,
            _private: private,
        };
        let name = rig.name();
        eventually(&format!("{name} serves"), || {
            let mut processes = rig.tunnel.processes.iter_mut();
            assert!(
                processes.all(|it| it.exit_status().is_none()),
                "an end of {name} exited"
            );
            rig.clients.enter(|| tunnel_load::exchange(address, 1, 1))
        });
        if !matches!(work, Work::Far { .. }) {
            rig.load(8)?;
        }
        Ok(rig)
    }

    /// Runs a round, or the given fraction of it, and returns the amount and its time.
    fn load(&self, divisor: u64) -> Result<(f64, Duration)> {
        let Self { address, work, .. } = *self;
        let load = || {
            let start = Instant::now();
            match work {
                Work::Bulk => {
                    let bytes = BYTES / divisor;
                    tunnel_load::exchange(address, bytes / 2, bytes / 2)?;
                    Ok((bytes as f64 / 1e6, start.elapsed()))
                }
                Work::Connect => {
                    let count = CONNECTIONS / divisor;
                    tunnel_load::connections(address, count)?;
                    Ok((count as f64, start.elapsed()))
                }
                Work::Far { .. } => {
                    let (bytes, elapsed) = tunnel_load::download(address, RAMP, WINDOW)?;
                    Ok((bytes as f64 / 1e6, elapsed))
                }
            }
        };
        (self.clients.enter(|| on_core(Core::First, load)))
            .with_context(|| format!("{} did not carry the load", self.name()))
    }
}

impl Runner for Rig {
    fn name(&self) -> &'static str {
        self.contender.name(self.is_baseline)
    }

    fn round(&mut self) -> Result<Sample> {
        let before = self.tunnel.cpu_time()?;
        let (amount, elapsed) = self.load(if self.is_quick { 4 } else { 1 })?;
        let cpu = self.tunnel.cpu_time()?.checked_sub(before);
        let cpu = cpu.with_context(|| format!("a thread of {} ended", self.name()))?;
        self.readings.push(Reading {
            amount,
            elapsed,
            cpu,
        });
        Ok(Sample::of(match self.work {
            Work::Bulk => cpu.as_secs_f64() * 1e6 / amount,
            Work::Connect => elapsed.as_secs_f64() * 1e6 / amount,
            Work::Far { .. } => elapsed.as_secs_f64() * 1e3 / amount,
        }))
    }
}

impl Tunnel {
    /// Also returns where clients reach the server.
    fn start(
        contender: Contender,
        baseline: Option<&Path>,
        work: Work,
        net: Lab,
        private: &Netns,
    ) -> Result<(Self, SocketAddr)> {
        let (files, node) = (Folder::scratch(), net.node.clone());
        let ends = Ends {
            gateway: &node,
            private,
            files: &files,
        };
        let (mut address, mut gateway) = (SocketAddr::new(V4.public, PUBLIC_PORT), None);
        let processes = match contender {
            Contender::Tcp | Contender::Quic => {
                let carrier = contender.carrier().expect("it is smartnat");
                let gateway = gateway.insert(Gateway::start(net, baseline, 1)?);
                let upstream = format!("tcp://127.0.0.1:{PORT}");
                let mut connector = gateway.connector(private, "bench", carrier, &[&upstream]);
                let url = public_url(&mut connector, "tcp");
                let port = url.rsplit(':').next().and_then(|it| it.parse().ok());
                address.set_port(port.with_context(|| format!("{url} has no port"))?);
                vec![connector]
            }
            Contender::Ssh => ends.ssh(work)?.into(),
            Contender::RatholeNoise => ends.rathole_noise()?.into(),
            Contender::RatholeTls => ends.rathole_tls()?.into(),
            Contender::Direct => {
                address = SocketAddr::new(PRIVATE, PORT);
                Vec::new()
            }
        };
        let tunnel = Self {
            processes,
            gateway,
            _files: files,
        };
        Ok((tunnel, address))
    }

    /// That of its processes and their descendants, since sshd forks for each session.
    fn cpu_time(&mut self) -> Result<Duration> {
        let mut ids: Vec<_> = self.processes.iter().map(Process::id).collect();
        ids.extend(self.gateway.iter_mut().flat_map(Gateway::process_ids));
        let parents = parents()?;
        let mut total = Duration::ZERO;
        while let Some(id) = ids.pop() {
            total += cpu_time(id)?;
            let children = parents.iter().filter(|(_, parent)| *parent == id);
            ids.extend(children.map(|(child, _)| child));
        }
        Ok(total)
    }
}

/// Every process with its parent.
fn parents() -> Result<Vec<(u32, u32)>> {
    let pairs = fs::read_dir("/proc")?.flatten().filter_map(|entry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let (_, fields) = stat.rsplit_once(") ")?;
        Some((id, fields.split(' ').nth(1)?.parse().ok()?))
    });
    Ok(pairs.collect())
}
