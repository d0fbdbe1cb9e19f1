//! `smartnat explain`.

use std::net::{IpAddr, SocketAddr};
use std::process::ExitCode;

use smartnat_api::values;
use smartnat_core::edge::Question;
use smartnat_core::plan::Protocol;
use smartnat_dataplane::Host;
use smartnat_dataplane::inspect::Maps;

use super::layout::notes;
use super::output::{Format, Output, print, print_json};
use super::{Global, block_on, explain_request};
use crate::agent::socket;
use crate::explain::{Explanation, Packet, Verdict, explain};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  smartnat explain --from 198.51.100.7 tcp://203.0.113.10:8000
  smartnat explain --from 198.51.100.7 https://app.example.com/admin")]
pub struct Args {
    /// The packet's source. With a port, the backend is exact and an open flow is found
    #[arg(long, env = "SMARTNAT_EXPLAIN_FROM", value_name = "IP[:PORT]", value_parser = source)]
    from: (IpAddr, Option<u16>),

    /// Where the packet is sent, or an http://, https:// or tls:// URL that the edge serves
    #[arg(value_name = "PROTO://IP:PORT", value_parser = destination)]
    to: Destination,

    /// The method of the request for a URL [default: GET]
    #[arg(long, env = "SMARTNAT_EXPLAIN_METHOD", value_parser = explain_request::method)]
    method: Option<String>,

    /// A header of the request for a URL; may be repeated
    #[arg(long, env = "SMARTNAT_EXPLAIN_HEADER", value_name = "NAME: VALUE")]
    #[arg(hide_env_values = true, value_parser = explain_request::header)]
    header: Vec<(String, String)>,

    #[command(flatten)]
    output: Output,
}

#[derive(Clone)]
enum Destination {
    Port(Protocol, SocketAddr),
    Url(String),
}

pub fn run(args: &Args, global: &Global) -> anyhow::Result<ExitCode> {
    let (source, source_port) = args.from;
    let is_http = matches!(&args.to, Destination::Url(url) if url.starts_with("http"));
    if !is_http && (args.method.is_some() || !args.header.is_empty()) {
        eprintln!("error: --method and --header need an http:// or https:// URL");
        return Ok(ExitCode::from(2));
    }
    let (protocol, destination) = match &args.to {
        Destination::Port(protocol, destination) => (*protocol, *destination),
        Destination::Url(url) => {
            let question = Question {
                client: source,
                url: url.clone(),
                method: args.method.clone().unwrap_or_else(|| "GET".into()),
                headers: args.header.clone(),
            };
            return explain_request::run(&question, source_port, args.output.format, global);
        }
    };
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
    let question = Question::about_port(source, protocol, destination);
    let view = socket::ask_view_briefly(&global.state_dir);
    if view.as_ref().is_err_and(|it| !socket::has_timed_out(it))
        && socket::ask_sessions(&global.state_dir).is_ok_and(|it| it.connector.is_some())
    {
        return explain_request::run(&question, source_port, args.output.format, global);
    }
    let (maps, view) = (Maps::open(&global.pin_dir)?, view.ok());
    let mut explanation =
        block_on(async { explain(&maps, &Host::watch()?, view.as_ref(), packet) })?;
    // An agent that has not answered is not waited for again.
    if let Some(Ok(probed)) = view.map(|_| socket::ask_probes(&global.state_dir)) {
        explanation.add_health_check(probed);
        explanation.add_tunnel(&question, &global.state_dir)?;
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

fn destination(text: &str) -> Result<Destination, String> {
    let (scheme, rest) = text.split_once("://").unwrap_or(("tcp", text));
    if (explain_request::SCHEMES.iter()).any(|it| it.eq_ignore_ascii_case(scheme)) {
        return explain_request::url(scheme, rest).map(Destination::Url);
    }
    let socket = rest.trim_end_matches('/').parse::<SocketAddr>().ok();
    let socket = socket.map(|it| SocketAddr::new(it.ip().to_canonical(), it.port()));
    match (values::protocol(scheme), socket) {
        (Ok(protocol), Some(socket)) => Ok(Destination::Port(protocol, socket)),
        _ => Err(
            "write one like tcp://203.0.113.10:443, udp://[2001:db8::10]:53 or \
                  https://app.example.com/path"
                .into(),
        ),
    }
}
