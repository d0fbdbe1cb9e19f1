//! The edge beside nginx, HAProxy and Traefik: the proxy's CPU time for the same load.

mod idle;
mod peers;
pub mod routes;

use std::fs;
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use rustls::HandshakeKind;
use smartnat_tests::edge::{
    Ca, EdgeLab, Identity, Load, Nginx, Patch, Visitor, http_tunnel, service,
};
use smartnat_tests::{Folder, Lab, Mode, Process, Run, V4, eventually};

use self::peers::Peer;
use crate::contender::build_name;
use crate::footprint::cpu_time;
use crate::report::Spread;
use crate::rounds::{Runner, Sample, Series, in_turn};
use crate::threads::{Core, on_core};
use crate::web_load::{LARGE, SMALL, Work};

const HOST: &str = "bench.test";
const POD_PORT: u16 = 8080;
const CIPHER: &str = "TLS_AES_128_GCM_SHA256";

/// One proxy in a network of its own, between h2load and nginx.
struct Rig {
    name: &'static str,
    proxy: Proxy,
    work: Work,
    requests: u64,
    _upstream: Nginx,
    _files: Folder,
}

enum Proxy {
    Edge(Box<EdgeLab>),
    Peer(Process, Lab),
}

/// Ours and the fastest peer's rounds, and a line with every proxy's.
pub fn measure(
    case: &str,
    work: Work,
    baseline: Option<&Path>,
    rounds: usize,
    is_quick: bool,
) -> Result<([Series; 2], Option<String>)> {
    let identity = Ca::new().issue(&[HOST]);
    let requests = work.requests() / if is_quick { 4 } else { 1 };
    let edge = |binary| Rig::edge(binary, &identity, work, requests);
    if baseline.is_some() {
        return Ok((in_turn(case, rounds, [edge(None)?, edge(baseline)?])?, None));
    }
    let [a, b, c] = Peer::ALL.map(|peer| Rig::peer(peer, &identity, work, requests));
    let [ours, peers @ ..] = in_turn(case, rounds, [edge(None)?, a?, b?, c?])?;
    let median = |series: &Series| Spread::of(series).median;
    let each = peers.each_ref().map(|peer| {
        let ratio = median(peer) / median(&ours);
        format!("{} {}, ratio {ratio:.2}", peer.name, Spread::of(peer))
    });
    let fastest = (peers.into_iter()).min_by(|a, b| median(a).total_cmp(&median(b)));
    let note = format!("{case}: {} (goal: 2)", each.join("; "));
    Ok(([ours, fastest.expect("there are peers")], Some(note)))
}

impl Rig {
    fn edge(binary: Option<&Path>, identity: &Identity, work: Work, requests: u64) -> Result<Self> {
        let mut lab = EdgeLab::new(Lab::new(Mode::Auto));
        if let Some(binary) = binary {
            (lab.agent.binary, lab.edge.binary) = (binary.into(), binary.into());
        }
        lab.edge.set_flag("--access-log", "off");
        let lab = on_core(Core::Last, || Ok(lab.started()))?;
        let tunnel =
            http_tunnel("bench", HOST, "pod").with("spec.tlsTermination.secretName", "tls");
        let pod = service("pod", POD_PORT, &V4.pods[..1]);
        lab.apply(&[&pod[..], &[tunnel, identity.secret("tls")]].concat());
        let proxy = Proxy::Edge(lab.into());
        Self::new(build_name(binary), proxy, Folder::scratch(), work, requests)
    }

    fn peer(peer: Peer, identity: &Identity, work: Work, requests: u64) -> Result<Self> {
        let (net, files) = (Lab::new(Mode::Auto), Folder::scratch());
        let command = peer.command(&net.node, &files, identity, work)?;
        let log = files.join("proxy.log");
        let process = on_core(Core::Last, || Ok(Process::spawn(command, &log)))?;
        Self::new(
            peer.name(),
            Proxy::Peer(process, net),
            files,
            work,
            requests,
        )
    }

    /// Returns it warm, with its connections to the upstream open.
    fn new(
        name: &'static str,
        proxy: Proxy,
        files: Folder,
        work: Work,
        requests: u64,
    ) -> Result<Self> {
        fs::write(files.join("large"), vec![b'x'; LARGE as usize])?;
        let (root, small) = (files.display(), "x".repeat(SMALL as usize));
        let server = format!(
            "keepalive_requests 1000000000; keepalive_timeout 600s; sendfile on;\n\
             server {{ listen {POD_PORT} backlog=4096; root {root};\n\
             location = /small {{ return 200 {small}; }} }}"
        );
        let net = proxy.net();
        let upstream = on_core(Core::First, || {
            Ok(Nginx::start(&net.pods[0], POD_PORT, &server))
        })?;
        let visitor = Visitor::new(&net.client, V4.router, V4.public);
        eventually(&format!("{name} serves"), || {
            match visitor.try_send(&format!("https://{HOST}/small")) {
                Ok(reply) if reply.status == 200 => Ok(()),
                other => Err(format!("{other:?}")),
            }
        });
        check_sessions(name, Visitor::new(&net.client, V4.router, V4.public))?;
        let rig = Self {
            name,
            proxy,
            work,
            requests,
            _upstream: upstream,
            _files: files,
        };
        rig.load(requests / 8)?;
        Ok(rig)
    }

    fn load(&self, requests: u64) -> Result<()> {
        let batch = self.work.batch(requests);
        ensure!(
            requests.is_multiple_of(batch),
            "{requests} requests leave a batch short"
        );
        (0..requests / batch).try_for_each(|_| self.run_h2load(batch))
    }

    /// Fails unless every reply is whole, and came as the case says.
    fn run_h2load(&self, requests: u64) -> Result<()> {
        let Self { name, work, .. } = *self;
        let (scheme, port) = match work {
            Work::Http1 => ("http", 80),
            _ => ("https", 443),
        };
        let (path, size) = work.resource();
        let mut h2load = self.proxy.net().client.command("h2load");
        h2load.args(work.h2load_flags()).args([
            &format!("--requests={requests}"),
            &format!("--connect-to={}:{port}", V4.public),
            &format!("--tls13-ciphers={CIPHER}"),
            "--groups=X25519",
            "--connection-inactivity-timeout=30",
            &format!("{scheme}://{HOST}{path}"),
        ]);
        let report = on_core(Core::First, || Ok(h2load.run()))?;
        let load = Load::parse(&report);
        ensure!(
            load.classes[0] == requests && load.bytes == requests * size,
            "{name} did not serve all of {requests} requests: {load:?}"
        );
        ensure!(
            report.contains(CIPHER) == (work != Work::Http1)
                && report.contains("protocol: h2") == (work == Work::Http2Tls),
            "{name} chose another cipher or protocol:\n{report}"
        );
        Ok(())
    }
}

/// Fails unless the proxy gives a new client one ticket, and resumes the session with that.
fn check_sessions(name: &str, visitor: Visitor) -> Result<()> {
    let (visitor, request) = (
        visitor.trusting_anything(),
        format!("GET /small HTTP/1.1\r\nHost: {HOST}\r\n\r\n"),
    );
    let mut first = visitor.tls(HOST)?;
    first.write_all(request.as_bytes())?;
    first.read_exact(&mut [0])?;
    let tickets = first.conn.tls13_tickets_received();
    let second = visitor.tls(HOST)?.conn.handshake_kind();
    ensure!(
        (tickets, second) == (1, Some(HandshakeKind::Resumed)),
        "{name} sent {tickets} tickets, and the next handshake was {second:?}"
    );
    Ok(())
}

impl Proxy {
    fn net(&self) -> &Lab {
        match self {
            Self::Edge(lab) => &lab.net,
            Self::Peer(_, net) => net,
        }
    }
}

impl Runner for Rig {
    fn name(&self) -> &'static str {
        self.name
    }

    fn round(&mut self) -> Result<Sample> {
        let process = match &mut self.proxy {
            Proxy::Edge(lab) => lab.edge.process().id(),
            Proxy::Peer(process, _) => process.id(),
        };
        let before = cpu_time(process)?;
        self.load(self.requests)?;
        let each = (cpu_time(process)? - before).as_secs_f64() / self.requests as f64;
        Ok(Sample::of(match self.work {
            Work::Bulk => each * 1e3 * (1e9 / LARGE as f64),
            _ => each * 1e6,
        }))
    }
}
