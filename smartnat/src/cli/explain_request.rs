//! `smartnat explain` for a URL: the kernel's verdict on the connection, then the edge's on the request.

use std::net::SocketAddr;
use std::process::ExitCode;

use hyper::header::{HeaderName, HeaderValue};
use hyper::{Method, Uri};
use serde::Serialize;
use smartnat_api::kind::Kind;
use smartnat_core::edge::{self, End, Question};
use smartnat_core::plan::Protocol;
use smartnat_dataplane::Host;
use smartnat_dataplane::inspect::{Maps, label};

use super::layout::notes;
use super::output::{Format, print, print_json};
use super::{Global, block_on};
use crate::agent::socket;
use crate::explain::{self, Packet};

pub const SCHEMES: [&str; 3] = ["http", "https", "tls"];

/// The field names are the keys of the JSON.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Explanation {
    verdict: Verdict,
    reason: Option<String>,
    /// `None` unless it is refused, and would cross the outbound tunnel.
    refused_by: Option<End>,
    object: Option<String>,
    /// The public address and port that the client connects to.
    port: Option<SocketAddr>,
    /// Of the edge's own answer.
    status: Option<u16>,
    upstream: Option<String>,
    steps: Vec<Step>,
    kernel: Option<explain::Explanation>,
}

#[derive(Clone, Copy, Serialize)]
enum Verdict {
    Forward,
    /// By the edge itself, as a route asks for.
    Answer,
    Refuse,
    /// By the kernel.
    Drop,
}

#[derive(Serialize)]
struct Step {
    step: String,
    text: String,
}

pub fn run(
    question: &Question,
    source_port: Option<u16>,
    format: Format,
    global: &Global,
) -> anyhow::Result<ExitCode> {
    let edge = socket::ask_edge(&global.state_dir, question)?;
    let edge = edge.unwrap_or_else(|| edge::Explanation {
        steps: vec![(
            "Edge".into(),
            "none runs on this node; start `smartnat edge`".into(),
        )],
        refusal: Some("EdgeNotRunning".into()),
        ..Default::default()
    });
    let port = (edge.port).filter(|it| it.is_ipv4() == question.client.is_ipv4());
    let kernel = port.map(|destination| {
        let packet = Packet {
            protocol: Protocol::Tcp,
            source: question.client,
            source_port,
            destination,
        };
        let maps = Maps::open(&global.pin_dir)?;
        let view = socket::ask_view_briefly(&global.state_dir).ok();
        block_on(async { explain::explain(&maps, &Host::watch()?, view.as_ref(), packet) })
    });
    let explanation = join(kernel.transpose()?, edge);
    match format {
        Format::Text => {
            let rows = explanation.steps.iter();
            print(&(notes(rows.map(|it| [it.step.clone(), it.text.clone()])) + "\n"))?;
        }
        Format::Json => print_json(&explanation)?,
    }
    let is_refused = matches!(explanation.verdict, Verdict::Refuse | Verdict::Drop);
    Ok(ExitCode::from(u8::from(is_refused)))
}

/// With the scheme in lower case, and without the fragment, which no client sends.
pub fn url(scheme: &str, rest: &str) -> Result<String, String> {
    let rest = rest.split('#').next().unwrap_or_default();
    let url = format!("{}://{rest}", scheme.to_ascii_lowercase());
    match url.parse::<Uri>() {
        Ok(uri) if uri.host().is_some_and(|it| !it.is_empty()) => Ok(url),
        _ => Err("write a URL like https://app.example.com/path, with %20 for a space".into()),
    }
}

pub fn method(text: &str) -> Result<String, String> {
    let method = text.trim().to_ascii_uppercase().parse::<Method>();
    (method.map(|it| it.to_string())).map_err(|_| "write one like GET or POST".into())
}

pub fn header(text: &str) -> Result<(String, String), String> {
    let checked = text.split_once(':').and_then(|(name, value)| {
        let name = name.trim().parse::<HeaderName>().ok()?;
        HeaderValue::from_bytes(value.trim().as_bytes()).ok()?;
        Some((name.to_string(), value.trim().to_owned()))
    });
    checked.ok_or_else(|| "write one like 'Authorization: Bearer TOKEN'".into())
}

fn join(kernel: Option<explain::Explanation>, edge: edge::Explanation) -> Explanation {
    let step = |(step, text)| Step { step, text };
    let connection = kernel.iter().flat_map(|it| &it.steps).map(|it| {
        let label = match it.step {
            "Verdict" => "Kernel",
            "Object" => "Pool",
            "Source" => "Port source",
            other => other,
        };
        (label.to_owned(), it.text.clone())
    });
    let mut steps: Vec<_> = connection.chain(edge.steps).map(step).collect();
    let dropped = (kernel.as_ref()).filter(|it| it.verdict == explain::Verdict::Drop);
    let dropped = dropped.map(|it| it.reason.as_deref().unwrap_or_default().to_owned());
    let at = edge
        .refused_by
        .map(|it| format!(" at the {}", it.name()))
        .unwrap_or_default();
    let (verdict, text) = match (&dropped, &edge.refusal, edge.status, &edge.upstream) {
        (Some(reason), ..) => (
            Verdict::Drop,
            format!("DROP as {reason}, before the edge sees it"),
        ),
        (_, Some(reason), Some(status), _) => (
            Verdict::Refuse,
            format!("REFUSE as {reason}{at}, with {status}"),
        ),
        (_, Some(reason), None, _) => (Verdict::Refuse, format!("REFUSE as {reason}{at}")),
        (_, _, Some(status), _) => (Verdict::Answer, format!("ANSWER with {status}")),
        (_, _, _, Some(upstream)) => (Verdict::Forward, format!("FORWARD to {upstream}")),
        _ => (Verdict::Forward, "FORWARD".into()),
    };
    steps.push(step(("Verdict".into(), text)));
    let is_binding = edge
        .object
        .as_ref()
        .is_some_and(|it| it.kind == Kind::TunnelBinding.name());
    Explanation {
        verdict,
        refused_by: match dropped {
            Some(_) => is_binding.then_some(End::Gateway),
            None => edge.refused_by,
        },
        object: edge.object.as_ref().map(label),
        port: edge.port,
        status: edge.status.filter(|_| dropped.is_none()),
        upstream: edge.upstream.filter(|_| dropped.is_none()),
        reason: dropped.or(edge.refusal),
        steps,
        kernel,
    }
}
