//! `compress-response`. It chooses the encoding, and the edge compresses.

use http::header::{
    ACCEPT_ENCODING, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE,
};
use http::{HeaderMap, HeaderName, Method, response};

use super::run::{Action, Body, Run};
use crate::compiler::Compiler;
use crate::field::{Checked, Field};
use crate::request::Request;
use crate::value::Eval;
use crate::verdict::{Encoding, Verdict};

/// The edge has no encoder for the last two.
const ALGORITHMS: [(&str, Option<Encoding>); 4] = [
    ("gzip", Some(Encoding::Gzip)),
    ("deflate", Some(Encoding::Deflate)),
    ("br", None),
    ("compress", None),
];

/// In the order of preference.
struct Compress(Vec<Encoding>);

pub fn read(config: &Field, _: &mut Compiler) -> Checked<Body> {
    let listed = config
        .object(&["algorithms"])?
        .field("algorithms")
        .items(16)?;
    let mut encodings = Vec::new();
    for field in &listed {
        encodings.extend(field.choice("algorithm", &ALGORITHMS)?);
    }
    if listed.is_empty() {
        encodings = vec![Encoding::Gzip, Encoding::Deflate];
    }
    Ok(Body::plain(Compress(encodings)))
}

pub fn is_compressible(request: &Request, response: &response::Parts) -> bool {
    let headers = &response.headers;
    let is_grpc = |kind: &str| {
        kind.get(..16)
            .is_some_and(|start| start.eq_ignore_ascii_case("application/grpc"))
    };
    request.head.method != Method::HEAD
        && !matches!(response.status.as_u16(), ..200 | 204..=206 | 304)
        && !headers.contains_key(CONTENT_ENCODING)
        && !headers.contains_key(CONTENT_RANGE)
        && !items(headers, CONTENT_LENGTH).any(|length| length == "0")
        && !items(headers, CONTENT_TYPE).any(is_grpc)
        && !items(headers, CACHE_CONTROL)
            .any(|directive| directive.eq_ignore_ascii_case("no-transform"))
}

impl Action for Compress {
    fn run(&self, run: &mut Run) -> Eval<Verdict> {
        let (request, response) = (run.request()?, run.facts().response()?);
        let is_encoded = response.headers.contains_key(CONTENT_ENCODING);
        let encoding = self
            .negotiate(&request.head.headers)
            .filter(|_| is_compressible(request, response));
        run.record("compress.already_compressed", || is_encoded);
        run.record("compress.negotiated_algorithm", || {
            encoding.map_or("", name)
        });
        run.state.memory.encoding = encoding.or(run.state.memory.encoding);
        Ok(Verdict::Continue)
    }
}

impl Compress {
    /// RFC 9110, 12.5.3.
    fn negotiate(&self, headers: &HeaderMap) -> Option<Encoding> {
        let quality = |wanted: &str| {
            items(headers, ACCEPT_ENCODING).find_map(|item| {
                let (coding, parameter) = item.split_once(';').unwrap_or((item, "q=1"));
                let quality = parameter
                    .split_once('=')
                    .and_then(|(_, number)| number.trim().parse::<f32>().ok());
                coding
                    .trim()
                    .eq_ignore_ascii_case(wanted)
                    .then_some((quality.unwrap_or(0.0) * 1000.0) as u32)
            })
        };
        let rated = self.0.iter().filter_map(|encoding| {
            Some((
                *encoding,
                quality(name(*encoding)).or_else(|| quality("*"))?,
            ))
        });
        let (best, rating) = rated.rev().max_by_key(|(_, rating)| *rating)?;
        (rating > 0 && rating >= quality("identity").unwrap_or(0)).then_some(best)
    }
}

fn name(encoding: Encoding) -> &'static str {
    match encoding {
        Encoding::Gzip => "gzip",
        Encoding::Deflate => "deflate",
    }
}

fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let lines = headers
        .get_all(name)
        .into_iter()
        .filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim)
}
