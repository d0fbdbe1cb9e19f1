//! `redirect`, `url-rewrite` and `rewrite-path`.

use http::header::{HOST, LOCATION};
use http::uri::Authority;
use http::{HeaderValue, StatusCode};
use percent_encoding::percent_encode;

use super::headers::Headers;
use super::respond::status;
use super::run::{Action, Body, Run};
use super::substitution::{Substituted, Substitution, group};
use super::url;
use crate::compiler::Compiler;
use crate::field::{Checked, Field};
use crate::path;
use crate::pattern::Pattern;
use crate::value::{self, Eval};
use crate::verdict::{Answer, Verdict};

struct Redirect {
    substitution: Substitution,
    status: StatusCode,
    headers: Headers,
}

struct UrlRewrite(Substitution);

/// nginx's `rewrite`.
struct RewritePath {
    from: Pattern,
    to: String,
}

pub fn read_redirect(config: &Field, compiler: &mut Compiler) -> Checked<Body> {
    let config = config.object(&["from", "to", "status_code", "headers"])?;
    let headers = config.field("headers");
    if let Some((_, field)) = headers
        .entries(usize::MAX)?
        .iter()
        .find(|(name, _)| name.trim().eq_ignore_ascii_case("location"))
    {
        return Err(field.error("`to` gives the location; remove this header"));
    }
    Ok(Body::plain(Redirect {
        substitution: Substitution::read(&config, compiler)?,
        status: status(&config, 300, 399, StatusCode::FOUND)?,
        headers: Headers::read(&headers, compiler)?,
    }))
}

pub fn read_url(config: &Field, compiler: &mut Compiler) -> Checked<Body> {
    Ok(Body::plain(UrlRewrite(Substitution::read(
        &config.object(&["from", "to"])?,
        compiler,
    )?)))
}

pub fn read_path(config: &Field, compiler: &mut Compiler) -> Checked<Body> {
    let config = config.object(&["from", "to"])?;
    let from = config.require("from", "a regular expression")?;
    // A decoded path may hold a line break, which must not end `(.*)`.
    let from = compiler
        .pattern(&format!("(?s){}", from.text()?))
        .map_err(|message| from.error(message))?;
    let to = config.require("to", "a path")?.text()?.into_owned();
    Ok(Body::plain(RewritePath { from, to }))
}

impl Action for Redirect {
    fn run(&self, run: &mut Run) -> Eval<Verdict> {
        let facts = run.facts();
        let original = facts.url()?;
        let Some(Substituted {
            url: mut target, ..
        }) = self.substitution.apply(&original, &facts)?
        else {
            return Ok(Verdict::Continue);
        };
        if let (Some(scheme), None, path) = split(&target) {
            target = format!("{scheme}://{}{path}", facts.authority()?);
        }
        let location = url::location(&target, url::starts_with_host(&self.substitution.to))?;
        // It would be a loop.
        let own = [
            original.as_str(),
            &facts.raw_url()?,
            facts.request()?.target(),
        ]
        .map(|own| url::location(own, true));
        if own.iter().flatten().any(|own| *own == location) {
            return Ok(Verdict::Continue);
        }
        let answer = Answer::new(self.status, "Redirect").header(LOCATION, location);
        let headers = self.headers.render(&facts)?.into_iter();
        Ok(headers
            .fold(answer, |answer, (name, value)| answer.header(name, value))
            .into())
    }
}

impl Action for UrlRewrite {
    fn run(&self, run: &mut Run) -> Eval<Verdict> {
        let facts = run.facts();
        let Some(Substituted { url, matches }) = self.0.apply(&facts.url()?, &facts)? else {
            return Ok(Verdict::Continue);
        };
        let (_, authority, target) = split(&url);
        let own = facts.authority()?;
        if let Some(authority) = authority.filter(|authority| *authority != own) {
            let is_host = authority
                .parse::<Authority>()
                .is_ok_and(|host| url::is_host_and_port(&host));
            match HeaderValue::from_str(authority) {
                Ok(host) if is_host => run.headers_mut()?.insert(HOST, host),
                _ => return Ok(ambiguous("the host is not valid")),
            };
        }
        let verdict = set_target(run, target)?;
        run.record("url_rewrite.matches", || value::list(matches));
        run.record("url_rewrite.url", || url);
        Ok(verdict)
    }
}

impl Action for RewritePath {
    fn run(&self, run: &mut Run) -> Eval<Verdict> {
        let uri = &run.request()?.head.uri;
        // Not `Request::path`, which has lost any bytes that are not UTF-8.
        let path = path::decode(uri.path())?;
        run.state.memory.charge(self.from.cost(path.len()))?;
        let Some(captures) = self.from.regex.captures(&path) else {
            return Ok(Verdict::Continue);
        };
        let mut target = String::new();
        for (index, piece) in self.to.split('$').enumerate() {
            let mut text = piece.as_bytes();
            match text {
                _ if index == 0 => {}
                [digit @ b'1'..=b'9', rest @ ..] => {
                    let group = group(&captures, usize::from(digit - b'0'));
                    run.state.memory.charge(group.len() + target.len())?;
                    target.extend(percent_encode(
                        group,
                        if target.contains('?') {
                            url::PATH_IN_QUERY
                        } else {
                            url::PATH
                        },
                    ));
                    text = rest;
                }
                _ => target.push('$'),
            }
            url::push_text(&mut target, text);
        }
        // As in nginx, a final `?` drops the client's query, and any other query comes before it.
        if self.to.ends_with('?') {
            target.pop();
        } else if let Some(query) = uri.query() {
            target.push(if target.contains('?') { '&' } else { '?' });
            target.push_str(query);
        }
        set_target(run, &target)
    }
}

fn set_target(run: &mut Run, target: &str) -> Eval<Verdict> {
    let slash = if target.starts_with('/') { "" } else { "/" };
    Ok(
        match run.request_mut()?.rewrite(&format!("{slash}{target}")) {
            Ok(()) => Verdict::Continue,
            Err(cause) => ambiguous(cause),
        },
    )
}

fn ambiguous(cause: &str) -> Verdict {
    Answer::refusal(StatusCode::BAD_REQUEST, "BadPath")
        .detail(format!("after the rewrite, {cause}"))
        .into()
}

/// The scheme, the authority and the rest. A pattern such as `/.*` takes the authority with it.
fn split(url: &str) -> (Option<&str>, Option<&str>, &str) {
    let Some((scheme @ ("http" | "https"), rest)) = url.split_once(':') else {
        return (None, None, url);
    };
    let Some(rest) = rest.strip_prefix("//") else {
        return if rest.starts_with('/') {
            (Some(scheme), None, rest)
        } else {
            (None, None, url)
        };
    };
    let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    (Some(scheme), Some(authority), rest)
}
