//! `add-headers` and `remove-headers`, and the headers that other actions are configured with.

use http::header::{HOST, LOCATION};
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_encode_byte;

use super::run::{Action, Body, Run};
use super::url;
use crate::compiler::Compiler;
use crate::error::excerpt;
use crate::expr::{Facts, Part, Template};
use crate::field::{Checked, Field};
use crate::value::{self, Eval};
use crate::verdict::Verdict;

pub const MAX_HEADERS: usize = 256;
const MAX_VALUE: usize = 64 << 10;

/// They frame a message or belong to one connection. Changing one would let the edge and a pod
/// disagree about where a request ends.
pub const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "content-length",
    "http2-settings",
    "keep-alive",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub struct Headers(Vec<(HeaderName, Source)>);

enum Source {
    Constant(HeaderValue),
    Computed(Template),
}

struct Add(Headers);

struct Remove(Vec<HeaderName>);

pub fn read_add(config: &Field, compiler: &mut Compiler) -> Checked<Body> {
    let field = config
        .object(&["headers"])?
        .require("headers", "a map from names to values")?;
    let headers = Headers::read(&field, compiler)?;
    if headers.0.is_empty() {
        return Err(field.error("is empty; give at least one header"));
    }
    Ok(Body::plain(Add(headers)))
}

pub fn read_remove(config: &Field, _: &mut Compiler) -> Checked<Body> {
    let field = config
        .object(&["headers"])?
        .require("headers", "a list of names")?;
    Ok(Body::plain(Remove(
        field.list(MAX_HEADERS, read_removable)?,
    )))
}

pub fn read_removable(field: &Field) -> Checked<HeaderName> {
    match changeable(&field.text()?, field)? {
        HOST => Err(field.error("every request needs a host; replace it with add-headers instead")),
        name => Ok(name),
    }
}

pub fn name(text: &str, field: &Field) -> Checked<HeaderName> {
    HeaderName::try_from(text.trim()).map_err(|_| {
        field.error(format!(
            "`{}` is not a header's name; use letters, digits and hyphens",
            excerpt(text)
        ))
    })
}

/// The only value. With several, the edge and the pod might not check the same one.
pub fn single<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let mut values = headers.get_all(name).iter();
    values
        .next()
        .filter(|_| values.next().is_none())?
        .to_str()
        .ok()
}

impl Headers {
    pub fn read(field: &Field, compiler: &mut Compiler) -> Checked<Self> {
        let mut headers = Vec::new();
        for (key, field) in field.entries(MAX_HEADERS)? {
            let name = changeable(key, &field)?;
            let template = Template::read(&field, compiler)?;
            // YAML's block forms end with a line break.
            let last = template.parts.len().saturating_sub(1);
            let has_control = template
                .parts
                .iter()
                .enumerate()
                .any(|(index, part)| match part {
                    Part::Text(text) => {
                        if index == last { text.trim_end() } else { text }.contains(is_control)
                    }
                    Part::Value(_) => false,
                });
            if has_control {
                return Err(field.error("has a line break or a control character; remove it"));
            }
            let source = match template.constant() {
                Some(text) => Source::Constant(
                    header_value(&name, &text).map_err(|message| field.error(message))?,
                ),
                None => Source::Computed(template),
            };
            headers.push((name, source));
        }
        Ok(Self(headers))
    }

    pub fn render(&self, facts: &Facts) -> Eval<Vec<(HeaderName, HeaderValue)>> {
        let render = |name: &HeaderName, source: &Source| match source {
            Source::Constant(value) => Ok(value.clone()),
            Source::Computed(template) if name == LOCATION => url::location(
                &url::render(template, facts)?,
                url::starts_with_host(template),
            ),
            Source::Computed(template) => header_value(name, &template.render(facts)?)
                .map_err(|message| format!("{name} {message}")),
        };
        self.0
            .iter()
            .map(|(name, source)| Ok((name.clone(), render(name, source)?)))
            .collect()
    }
}

impl Action for Add {
    fn run(&self, run: &mut Run) -> Eval<Verdict> {
        let added = self.0.render(&run.facts())?;
        run.record("add_headers.headers_added", || {
            value::map(
                added
                    .iter()
                    .map(|(name, value)| (name.as_str(), value::lossy(value.as_bytes()))),
            )
        });
        let headers = run.headers_mut()?;
        for (name, value) in added {
            if name == HOST {
                headers.remove(HOST);
            }
            headers
                .try_append(name, value)
                .map_err(|_| "there are too many headers")?;
        }
        Ok(Verdict::Continue)
    }
}

impl Action for Remove {
    fn run(&self, run: &mut Run) -> Eval<Verdict> {
        let records = run.records;
        let headers = run.headers_mut()?;
        let removed: Vec<_> = self
            .0
            .iter()
            .filter(|name| remove(headers, name) && records)
            .collect();
        run.record("remove_headers.headers_removed", || {
            value::list(removed.iter().map(|name| name.as_str()))
        });
        Ok(Verdict::Continue)
    }
}

/// Also in its spellings with underscores, which CGI and its heirs take for the same header.
pub fn remove(headers: &mut HeaderMap, name: &HeaderName) -> bool {
    let wanted = name.as_str().as_bytes();
    let is_same = |other: &&HeaderName| {
        let other = other.as_str().as_bytes();
        other.len() == wanted.len()
            && other
                .iter()
                .zip(wanted)
                .all(|(a, b)| a == b || (*a, *b) == (b'_', b'-'))
    };
    let mut was_there = false;
    while let Some(found) = headers.keys().find(is_same).cloned() {
        was_there = headers.remove(found).is_some();
    }
    was_there
}

fn changeable(text: &str, field: &Field) -> Checked<HeaderName> {
    let name = name(text, field)?;
    if HOP_BY_HOP.contains(&name.as_str()) {
        return Err(field.error(format!("the edge sets {name} itself; leave it out")));
    }
    Ok(name)
}

fn is_control(character: char) -> bool {
    character.is_ascii_control() && character != '\t'
}

/// Control characters are percent-encoded, so a value is always one line.
fn header_value(name: &HeaderName, text: &str) -> Result<HeaderValue, &'static str> {
    if text.len() > MAX_VALUE {
        return Err("is over 64 KiB; shorten it");
    }
    let mut value = String::with_capacity(text.len());
    for character in text.trim().chars() {
        match character {
            _ if is_control(character) => value.push_str(percent_encode_byte(character as u8)),
            _ => value.push(character),
        }
    }
    if name == HOST
        && !value
            .parse::<Authority>()
            .is_ok_and(|host| url::is_host_and_port(&host))
    {
        return Err("is not a host; give a name, with or without a port");
    }
    HeaderValue::try_from(value).map_err(|_| "is not a header's value; use printable characters")
}
