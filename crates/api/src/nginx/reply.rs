//! Responses that need no upstream: redirects, and a snippet's `return`.

use percent_encoding::{CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};

use super::headers::Headers;
use super::rules::{Rules, action};
use super::settings::Settings;
use super::spec;
use super::template::Template;

const REDIRECTS: [u16; 5] = [301, 302, 303, 307, 308];
/// nginx's code for closing the connection without an answer.
const NO_RESPONSE: u16 = 444;

#[derive(Debug, PartialEq, Eq)]
pub struct Reply {
    status: u16,
    /// The location of a redirect, or else the body.
    text: Option<Template>,
}

impl Reply {
    /// From the arguments of `return`.
    pub fn parse(arguments: &[&str]) -> Result<Self, String> {
        let (status, text) = match *arguments {
            [url] if is_absolute(url) => ("302", Some(url)),
            [status] => (status, None),
            [status, text] => (status, Some(text)),
            _ => ("", None),
        };
        let status = status.parse().ok().filter(|it| (200..600).contains(it));
        let status = status.ok_or("needs a status from 200 to 599, and at most one text")?;
        let parse = if REDIRECTS.contains(&status) {
            location
        } else {
            Template::parse
        };
        let text = text.map(parse).transpose()?;
        Ok(Self { status, text })
    }

    pub fn action(&self, headers: &Headers) -> Value {
        let mut config = json!({"status_code": self.status});
        match &self.text {
            None if self.status == NO_RESPONSE => return json!({"type": "close-connection"}),
            None if self.status >= 400 && !headers.changes_responses() => {
                return action("deny", config);
            }
            None => {}
            Some(url) if REDIRECTS.contains(&self.status) => {
                config["headers"]["location"] = url.render().into()
            }
            Some(body) => {
                // What a variable takes from the request must not become markup.
                let kind = body.constant().map_or("text/plain", |_| "text/html");
                config["headers"]["content-type"] = kind.into();
                config["body"] = body.render().into();
            }
        }
        action("custom-response", config)
    }
}

/// The temporal redirect goes before the permanent one.
pub fn redirect(settings: &Settings) -> Option<Reply> {
    let [temporal, permanent] =
        [("temporal-redirect", 302), ("permanent-redirect", 301)].map(|(name, default)| {
            let text = Some(settings.parse(name, location)?);
            let status = settings.parse(&format!("{name}-code"), |text| {
                let status = text.parse().ok().filter(|it| REDIRECTS.contains(it));
                status.ok_or(
                    "is not the status of a redirect; write 301, 302, 303, 307 or 308".into(),
                )
            });
            let status = status.unwrap_or(default);
            Some(Reply { status, text })
        });
    temporal.or(permanent)
}

pub fn app_root(settings: &Settings, uses_regex: bool, rules: &mut Rules) {
    let url = settings.parse("app-root", |path| match path.starts_with('/') {
        true if path == "/" => Err("would redirect / to itself; remove it".into()),
        true => location(&format!("$scheme://$http_host{path}")),
        false => Err("is not a path; write one like /app".into()),
    });
    let (Some(url), Some(field)) = (url, settings.field("app-root")) else {
        return;
    };
    if !uses_regex && !spec::serves_root(settings.spec()) {
        settings.warn(
            &field,
            "has no effect, since this Ingress does not serve /; add that path",
        );
    }
    let reply = Reply {
        status: 302,
        text: Some(url),
    };
    rules.on_request(
        ["req.url.path == '/'".into()],
        [reply.action(&Headers::default())],
    );
}

pub fn location(text: &str) -> Result<Template, String> {
    let is_one_word = !text.contains(|it: char| it.is_whitespace() || it.is_control());
    match is_one_word && (is_absolute(text) || text.starts_with(['/', '$'])) {
        true => Template::parse(&utf8_percent_encode(text, CONTROLS).to_string()),
        false => Err("is not a URL; write one like https://example.com/path".into()),
    }
}

pub fn is_absolute(url: &str) -> bool {
    let url = url.to_ascii_lowercase();
    ["http://", "https://", "$scheme"]
        .iter()
        .any(|it| url.starts_with(it))
}
