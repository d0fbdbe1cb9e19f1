//! `forward-auth`, as ingress-nginx's `auth-url` behaves.

use bytes::Bytes;
use http::header::{EXPECT, HOST, LOCATION, SET_COOKIE, WWW_AUTHENTICATE};
use http::{HeaderName, HeaderValue, Method, Response, StatusCode};

use super::headers::{self, HOP_BY_HOP, MAX_HEADERS};
use super::run::{Body, IoAction, Run};
use super::url;
use crate::compiler::Compiler;
use crate::environment::{BoxFuture, Io};
use crate::expr::{Facts, Template};
use crate::field::{Checked, Field};
use crate::state::Merge;
use crate::value::Eval;
use crate::verdict::{Answer, Verdict};

struct ForwardAuth {
    url: Template,
    method: Method,
    signin_url: Option<Template>,
    response_headers: Vec<HeaderName>,
    always_set_cookie: bool,
}

pub fn read(config: &Field, compiler: &mut Compiler) -> Checked<Body> {
    let config = config.object(&[
        "url",
        "method",
        "signin_url",
        "response_headers",
        "always_set_cookie",
    ])?;
    let method = config.optional("method", |field| {
        let method = field
            .text()?
            .trim()
            .to_ascii_uppercase()
            .parse::<Method>()
            .ok();
        method
            .filter(|method| method != Method::CONNECT)
            .ok_or_else(|| field.error("is not a method; write one such as GET"))
    })?;
    let names = config.field("response_headers").items(MAX_HEADERS)?;
    Ok(Body::with_io(ForwardAuth {
        url: url::read_called(
            &config.require("url", "the URL of the service that decides")?,
            compiler,
        )?,
        method: method.unwrap_or(Method::GET),
        signin_url: config.optional("signin_url", |field| Template::read(field, compiler))?,
        response_headers: names
            .iter()
            .map(headers::read_removable)
            .collect::<Checked<_>>()?,
        always_set_cookie: config.flag("always_set_cookie", false)?,
    }))
}

impl IoAction for ForwardAuth {
    fn run<'a>(&'a self, run: &'a mut Run, io: &'a mut dyn Io) -> BoxFuture<'a, Eval<Verdict>> {
        Box::pin(async move {
            for name in &self.response_headers {
                headers::remove(run.headers_mut()?, name);
            }
            let question = self.question(&run.facts())?;
            match io.fetch(question).await {
                Ok(reply) => self.decide(&reply, run),
                Err(cause) => Ok(unavailable(format!(
                    "the authentication service failed: {cause}"
                ))),
            }
        })
    }
}

impl ForwardAuth {
    /// The client's headers without its body, and what the edge itself knows of the request.
    fn question(&self, facts: &Facts) -> Eval<http::Request<()>> {
        let request = facts.request()?;
        let uri = url::parse_called(&url::render(&self.url, facts)?)
            .map_err(|message| format!("the url {message}"))?;
        let client = facts
            .scope
            .connection
            .client
            .ip()
            .to_canonical()
            .to_string();
        let known = [
            ("x-original-url", facts.raw_url()?),
            ("x-original-uri", request.target().to_owned()),
            ("x-original-method", request.head.method.to_string()),
            ("x-auth-request-redirect", request.target().to_owned()),
            ("x-forwarded-uri", request.target().to_owned()),
            ("x-forwarded-method", request.head.method.to_string()),
            ("x-forwarded-host", facts.authority()?),
            ("x-forwarded-proto", facts.scheme().to_owned()),
            ("x-forwarded-for", client.clone()),
            ("x-real-ip", client),
            ("x-sent-from", "nginx-ingress-controller".to_owned()),
        ];
        let mut question = http::Request::new(());
        (*question.method_mut(), *question.uri_mut()) = (self.method.clone(), uri);
        let sent = question.headers_mut();
        for (name, value) in &request.head.headers {
            // nginx passes no header with an underscore, which could pose as one of those above.
            if ![HOST, EXPECT].contains(name)
                && !HOP_BY_HOP.contains(&name.as_str())
                && !name.as_str().contains('_')
            {
                sent.append(name, value.clone());
            }
        }
        for (name, value) in known {
            let value = HeaderValue::try_from(value)
                .map_err(|_| format!("{name} is not a header's value"))?;
            sent.try_insert(name, value)
                .map_err(|_| "there are too many headers")?;
        }
        Ok(question)
    }

    fn decide(&self, reply: &Response<Bytes>, run: &mut Run) -> Eval<Verdict> {
        let merge = if self.always_set_cookie {
            Merge::Append
        } else {
            Merge::AppendUnlessError
        };
        for cookie in reply.headers().get_all(SET_COOKIE) {
            run.leave_for_response(SET_COOKIE, cookie.clone(), merge);
        }
        Ok(match (reply.status().as_u16(), &self.signin_url) {
            (200..300, _) => {
                for name in &self.response_headers {
                    for value in reply.headers().get_all(name) {
                        run.headers_mut()?
                            .try_append(name, value.clone())
                            .map_err(|_| "there are too many headers")?;
                    }
                }
                Verdict::Continue
            }
            (401, Some(signin)) => {
                let location = url::location(
                    &url::render(signin, &run.facts())?,
                    url::starts_with_host(signin),
                )?;
                Answer::refusal(StatusCode::FOUND, "SignIn")
                    .header(LOCATION, location)
                    .into()
            }
            (401, None) => {
                let challenges = reply.headers().get_all(WWW_AUTHENTICATE).iter();
                let answer = Answer::refusal(StatusCode::UNAUTHORIZED, "Unauthorized");
                challenges
                    .fold(answer, |answer, value| {
                        answer.header(WWW_AUTHENTICATE, value.clone())
                    })
                    .into()
            }
            (403, _) => Answer::refusal(StatusCode::FORBIDDEN, "Denied").into(),
            (status, _) => unavailable(format!("the authentication service answered {status}")),
        })
    }
}

fn unavailable(detail: String) -> Verdict {
    Answer::outage().detail(detail).into()
}
