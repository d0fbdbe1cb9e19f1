//! `smartnat explain`.

use std::net::{IpAddr, SocketAddr};
use std::process::ExitCode;

use smartnat_api::values;
use smartnat_core::plan::Protocol;
use smartnat_dataplane::Host;
use smartnat_dataplane::inspect::Maps;

use super::layout::notes;
use super::output::{Format, Output, print, print_json};
use super::{Global, block_on};
use crate::agent::socket;
use crate::explain::{Explanation, Packet, Verdict, explain};

#[derive(clap::Args)]
#[command(after_help = "Example: smartnat explain --from 198.51.100.7 tcp://203.0.113.10:8000")]
pub struct Args {
    /// The packet's source. With a port, the backend is exact and an open flow is found
    #[arg(long, env = "SMARTNAT_EXPLAIN_FROM", value_name = "IP[:PORT]", value_parser = source)]
    from: (IpAddr, Option<u16>),

    /// Where the packet is sent
    #[arg(value_name = "PROTO://IP:PORT", value_parser = destination)]
    to: (Protocol, SocketAddr),

    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args, global: &Global) -> anyhow::Result<ExitCode> {
    let ((source, source_port), (protocol, destination)) = (args.from, args.to);
    if source.is_ipv4() != destination.is_ipv4() {
        eprintln!("error: {source} cannot send to {destination}; use one address family");
        return Ok(ExitCode::from(2));
    }
    let packet = Packet {
        protocol,
        source,
        source_port,
        destination,
    };
    let maps = Maps::open(&global.pin_dir)?;
    let view = socket::ask_view_briefly(&global.state_dir).ok();
    let mut explanation =
        block_on(async { explain(&maps, &Host::watch()?, view.as_ref(), packet) })?;
    // An agent that has not answered is not waited for again.
    if let Some(Ok(probed)) = view.map(|_| socket::ask_probes(&global.state_dir)) {
        explanation.add_health_check(probed);
    }
    match args.output.format {
        Format::Text => print(&text(&explanation))?,
        Format::Json => print_json(&explanation)?,
    }
    Ok(ExitCode::from(u8::from(
        explanation.verdict == Verdict::Drop,
    )))
}

fn text(explanation: &Explanation) -> String {
    let steps = explanation.steps.iter();
    let mut rows: Vec<_> = steps.map(|it| (it.step, it.text.as_str())).collect();
    if let Some(seen) = &explanation.seen {
        rows.extend([("", ""), ("Seen", &seen.message), ("Totals", &seen.totals)]);
    }
    notes(
        rows.into_iter()
            .map(|(step, text)| [step.to_owned(), text.to_owned()]),
    ) + "\n"
}

fn source(text: &str) -> Result<(IpAddr, Option<u16>), String> {
    match (text.parse::<IpAddr>(), text.parse::<SocketAddr>()) {
        (Ok(address), _) => Ok((address.to_canonical(), None)),
        (_, Ok(socket)) => Ok((socket.ip().to_canonical(), Some(socket.port()))),
        _ => Err("write one like 198.51.100.7, 198.51.100.7:40000 or [2001:db8::7]:40000".into()),
    }
}

fn destination(text: &str) -> Result<(Protocol, SocketAddr), String> {
    let parsed = text.split_once("://").and_then(|(protocol, socket)| {
        let socket: SocketAddr = socket.trim_end_matches('/').parse().ok()?;
        let socket = SocketAddr::new(socket.ip().to_canonical(), socket.port());
        Some((values::protocol(protocol).ok()?, socket))
    });
    parsed.ok_or_else(|| "write one like tcp://203.0.113.10:443 or udp://[2001:db8::10]:53".into())
}
