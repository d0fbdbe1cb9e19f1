//! `deny`, `close-connection` and `custom-response`.

use std::borrow::Cow;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, StatusCode};
use serde::de::IgnoredAny;

use super::headers::Headers;
use super::run::{Action, Body, Run};
use crate::compiler::{Compiler, Phase};
use crate::expr::{Facts, Part, Template};
use crate::field::{Checked, Field, Object};
use crate::value::Eval;
use crate::verdict::{Answer, Verdict};

struct Deny(StatusCode);

struct Close;

struct Custom {
    status: StatusCode,
    headers: Headers,
    body: Template,
    /// The body, if it has no expression.
    text: Option<Bytes>,
    inferred_type: Option<HeaderValue>,
}

pub fn read_deny(config: &Field, compiler: &mut Compiler) -> Checked<Body> {
    let config = config.object(&["status_code"])?;
    if let Some(field) = config
        .get("status_code")
        .filter(|_| compiler.phase == Phase::Connect)
    {
        return Err(field
            .error("a connection has no status; remove it, or move the rule to on_http_request"));
    }
    Ok(Body::plain(Deny(status(
        &config,
        200,
        599,
        StatusCode::FORBIDDEN,
    )?)))
}

pub fn read_close(config: &Field, _: &mut Compiler) -> Checked<Body> {
    config.object(&[])?;
    Ok(Body::plain(Close))
}

pub fn read_custom(config: &Field, compiler: &mut Compiler) -> Checked<Body> {
    let config = config.object(&["status_code", "body", "content", "headers"])?;
    let status = status(&config, 200, 599, StatusCode::OK)?;
    let field = match (config.get("body"), config.get("content")) {
        (Some(_), Some(older)) => {
            return Err(older.error("is the older name of body; remove one of them"));
        }
        (body, content) => body.or(content),
    };
    let mut body = Template { parts: Vec::new() };
    if let Some(field) = field {
        body = Template::read(&field, compiler)?;
        if matches!(status.as_u16(), 204 | 205 | 304) && !body.parts.is_empty() {
            return Err(field.error(format!(
                "a {} has no body; remove it, or change the status",
                status.as_u16()
            )));
        }
    }
    Ok(Body::plain(Custom {
        status,
        headers: Headers::read(&config.field("headers"), compiler)?,
        text: body
            .text()
            .map(|text| Bytes::copy_from_slice(text.as_bytes())),
        inferred_type: infer_type(&body).map(HeaderValue::from_static),
        body,
    }))
}

pub fn status(config: &Object, min: u32, max: u32, default: StatusCode) -> Checked<StatusCode> {
    let code = config.optional("status_code", |field| field.integer(min..=max))?;
    Ok(code
        .and_then(|code| StatusCode::from_u16(code as u16).ok())
        .unwrap_or(default))
}

impl Action for Deny {
    fn run(&self, _: &mut Run) -> Eval<Verdict> {
        Ok(Answer::refusal(self.0, "Denied").into())
    }
}

impl Action for Close {
    fn run(&self, _: &mut Run) -> Eval<Verdict> {
        Ok(Verdict::Close("ClosedByPolicy"))
    }
}

impl Action for Custom {
    fn run(&self, run: &mut Run) -> Eval<Verdict> {
        let facts = run.facts();
        let mut answer = Answer::new(self.status, "CustomResponse");
        let headers = answer.response.headers_mut();
        for (name, value) in self.headers.render(&facts)? {
            headers.append(name, value);
        }
        if let Some(inferred) = &self.inferred_type {
            headers
                .entry(CONTENT_TYPE)
                .or_insert_with(|| inferred.clone());
        }
        *answer.response.body_mut() = match &self.text {
            Some(text) => text.clone(),
            None => {
                // Values are escaped for this type, so a browser must not guess another.
                headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
                let types = headers.get_all(CONTENT_TYPE).iter();
                let types: String = types
                    .map(|value| String::from_utf8_lossy(value.as_bytes()))
                    .collect();
                self.render(&types.to_ascii_lowercase(), &facts)?
                    .into_owned()
                    .into()
            }
        };
        Ok(answer.into())
    }
}

impl Custom {
    fn render(&self, content_type: &str, facts: &Facts) -> Eval<Cow<'_, str>> {
        let is_markup = ["html", "xml", "xsl"]
            .iter()
            .any(|name| content_type.contains(name));
        let is_json = content_type.contains("json");
        let mut json = JsonPosition::default();
        self.body.render_with(facts, |out, value, _| {
            if is_markup {
                push_html(out, value);
            } else if is_json {
                json.push(out, value);
            } else {
                out.push_str(value);
            }
            Ok(())
        })
    }
}

/// Only from the author's own text, so that a client cannot choose the type.
fn infer_type(body: &Template) -> Option<&'static str> {
    let start = match body.parts.first()? {
        Part::Text(text) => text.trim_start_matches('\u{feff}').trim_start(),
        Part::Value(_) => "",
    };
    let may_be_json = body
        .text()
        .is_none_or(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
    Some(match start.as_bytes() {
        [b'<', b'?', ..] => "text/xml; charset=utf-8",
        [b'<', ..] => "text/html; charset=utf-8",
        [b'{' | b'[', ..] if may_be_json => "application/json",
        _ => "text/plain; charset=utf-8",
    })
}

fn push_html(out: &mut String, value: &str) {
    for character in value.chars() {
        match character {
            '&' => out.push_str("&amp;"),
            '<' => out.push_str("&lt;"),
            '>' => out.push_str("&gt;"),
            '"' => out.push_str("&quot;"),
            '\'' => out.push_str("&#39;"),
            _ => out.push(character),
        }
    }
}

/// Follows a JSON text as it grows, to know whether it ends inside a string.
#[derive(Default)]
struct JsonPosition {
    seen: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl JsonPosition {
    /// The value becomes part of the open string, or else exactly one JSON value.
    fn push(&mut self, out: &mut String, value: &str) {
        for byte in out[self.seen..].bytes() {
            self.is_in_string ^= byte == b'"' && !self.is_escaped;
            self.is_escaped = byte == b'\\' && !self.is_escaped;
        }
        self.seen = out.len();
        let quoted = serde_json::Value::from(value).to_string();
        out.push_str(if self.is_in_string {
            &quoted[1..quoted.len() - 1]
        } else if serde_json::from_str::<IgnoredAny>(value).is_ok() {
            value
        } else {
            &quoted
        });
    }
}
