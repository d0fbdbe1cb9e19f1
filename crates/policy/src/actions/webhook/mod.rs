//! `verify-webhook`.

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use http::{HeaderMap, StatusCode};
use ring::{digest, hmac};

use super::basic_auth::equal_secrets;
use super::headers::single;
use super::run::{Body, IoAction, Run};
use crate::compiler::Compiler;
use crate::environment::{BoxFuture, Io};
use crate::expr::{Facts, Template, hex};
use crate::field::{Checked, Field};
use crate::value::Eval;
use crate::verdict::{Answer, Verdict};

/// How far a signed time may be from the edge's, in seconds.
const TOLERANCE: u64 = 300;
const MAX_FORM_FIELDS: usize = 10_000;
const WRONG: &str = "the signature is wrong";
const MISSING: &str = "a header of the signature is missing or repeated";

const PROVIDERS: [(&str, Provider); 9] = [
    ("github", Provider::GitHub),
    ("gitlab", Provider::GitLab),
    ("shopify", Provider::Shopify),
    ("slack", Provider::Slack),
    ("stripe", Provider::Stripe),
    ("twilio", Provider::Twilio),
    ("standard-webhooks", Provider::Standard),
    ("svix", Provider::Standard),
    ("clerk", Provider::Standard),
];

#[derive(Clone, Copy, PartialEq)]
enum Provider {
    GitHub,
    GitLab,
    Shopify,
    Slack,
    Stripe,
    Twilio,
    Standard,
}

struct Webhook {
    provider: Provider,
    secret: Template,
    enforce: bool,
}

type SortedForm<'a> = BTreeSet<(Cow<'a, str>, Cow<'a, str>)>;

struct Delivery<'a> {
    headers: &'a HeaderMap,
    /// The URLs that the sender may have signed.
    urls: &'a [String],
    body: &'a [u8],
    now: i64,
}

pub fn read(config: &Field, compiler: &mut Compiler) -> Checked<Body> {
    let config = config.object(&["provider", "secret", "enforce"])?;
    let provider = config
        .require("provider", "one such as github")?
        .choice("provider", &PROVIDERS)?;
    let field = config.require("secret", "the provider's signing secret")?;
    let secret = Template::read(&field, compiler)?;
    if let Some(secret) = secret.constant() {
        provider
            .key(&secret)
            .map_err(|message| field.error(message))?;
    }
    Ok(Body::with_io(Webhook {
        provider,
        secret,
        enforce: config.flag("enforce", true)?,
    }))
}

impl IoAction for Webhook {
    fn run<'a>(&'a self, run: &'a mut Run, io: &'a mut dyn Io) -> BoxFuture<'a, Eval<Verdict>> {
        Box::pin(async move {
            let headers = &run.request()?.head.headers;
            let mut outcome = Err(MISSING);
            // A request with no signature is not worth buffering.
            if self.provider.signature(headers).is_some() {
                let secret = self.secret.render(&run.facts())?;
                let key = self
                    .provider
                    .key(&secret)
                    .map_err(|message| format!("the secret {message}"))?;
                let body = match self.provider {
                    Provider::GitLab => bytes::Bytes::new(),
                    _ => match io.body().await {
                        Ok(body) => body,
                        Err(status) => return Ok(Answer::refusal(status, "BodyUnread").into()),
                    },
                };
                let (urls, now) = (
                    signed_urls(&run.facts())?,
                    jiff::Timestamp::now().as_second(),
                );
                outcome = self.provider.verify(
                    &key,
                    &Delivery {
                        headers,
                        urls: &urls,
                        body: &body,
                        now,
                    },
                );
            }
            run.record("verify_webhook.verified", || outcome.is_ok());
            run.record_error(
                "verify_webhook",
                outcome.err().map(|cause| ("BadSignature", cause)),
            );
            Ok(match outcome {
                Err(cause) if self.enforce => {
                    Answer::refusal(StatusCode::FORBIDDEN, "BadSignature")
                        .detail(cause)
                        .into()
                }
                _ => Verdict::Continue,
            })
        })
    }
}

impl Provider {
    fn key(self, secret: &str) -> Result<Vec<u8>, &'static str> {
        let secret = secret.trim();
        let key = match self {
            Self::Standard => BASE64_STANDARD_NO_PAD
                .decode(
                    secret
                        .strip_prefix("whsec_")
                        .unwrap_or(secret)
                        .trim_end_matches('='),
                )
                .map_err(|_| "is not base64; give the secret that starts with whsec_")?,
            _ => secret.as_bytes().to_vec(),
        };
        if key.is_empty() {
            return Err("is empty, so anyone could sign; give the provider's secret");
        }
        Ok(key)
    }

    fn signature(self, headers: &HeaderMap) -> Option<&str> {
        match self {
            Self::GitHub => single(headers, "x-hub-signature-256"),
            Self::GitLab => single(headers, "x-gitlab-token"),
            Self::Shopify => single(headers, "x-shopify-hmac-sha256"),
            Self::Slack => single(headers, "x-slack-signature"),
            Self::Stripe => single(headers, "stripe-signature"),
            Self::Twilio => single(headers, "x-twilio-signature"),
            Self::Standard => standard_header(headers, "signature"),
        }
    }

    fn verify(self, key: &[u8], delivery: &Delivery) -> Result<(), &'static str> {
        let Delivery { headers, body, .. } = *delivery;
        let signature = self.signature(headers).ok_or(MISSING)?;
        let is = |given: &str, wanted: &str| equal_secrets(given.as_bytes(), wanted.as_bytes());
        let sign = |prefix: &str| mac(hmac::HMAC_SHA256, key, [prefix.as_bytes(), body]);
        let is_signed = match self {
            Self::GitLab => equal_secrets(signature.as_bytes(), key),
            Self::GitHub => is(signature, &format!("sha256={}", hex(sign("").as_ref()))),
            Self::Shopify => is(signature, &BASE64_STANDARD.encode(sign(""))),
            Self::Slack => {
                let time = delivery.recent(single(headers, "x-slack-request-timestamp"))?;
                is(
                    signature,
                    &format!("v0={}", hex(sign(&format!("v0:{time}:")).as_ref())),
                )
            }
            Self::Stripe => {
                let values = |name| {
                    signature
                        .split(',')
                        .filter_map(move |item| item.trim().strip_prefix(name))
                };
                let wanted =
                    hex(sign(&format!("{}.", delivery.recent(values("t=").next())?)).as_ref());
                values("v1=").any(|given| is(given, &wanted))
            }
            Self::Standard => {
                let id = standard_header(headers, "id").ok_or(MISSING)?;
                let time = delivery.recent(standard_header(headers, "timestamp"))?;
                let wanted = format!(
                    "v1,{}",
                    BASE64_STANDARD.encode(sign(&format!("{id}.{time}.")))
                );
                signature.split(' ').any(|given| is(given, &wanted))
            }
            Self::Twilio => {
                let fields = delivery.twilio_fields()?;
                delivery.urls.iter().any(|url| {
                    let fields = fields
                        .iter()
                        .flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
                    let parts = std::iter::once(url.as_bytes()).chain(fields);
                    is(
                        signature,
                        &BASE64_STANDARD.encode(mac(
                            hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
                            key,
                            parts,
                        )),
                    )
                })
            }
        };
        if is_signed { Ok(()) } else { Err(WRONG) }
    }
}

impl<'a> Delivery<'a> {
    fn recent<'t>(&self, time: Option<&'t str>) -> Result<&'t str, &'static str> {
        let time = time.ok_or(MISSING)?;
        match time.parse::<i64>() {
            Ok(seconds) if seconds.abs_diff(self.now) <= TOLERANCE => Ok(time),
            _ => Err("the signed time is over 300 seconds from now"),
        }
    }

    /// Twilio signs a form's sorted fields. For any other body, the URL holds its hash.
    fn twilio_fields(&self) -> Result<SortedForm<'a>, &'static str> {
        let query = self
            .urls
            .first()
            .and_then(|url| url.split_once('?'))
            .unwrap_or_default()
            .1;
        if let Some((_, sum)) =
            form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "bodySHA256")
        {
            let is_whole = sum == hex(digest::digest(&digest::SHA256, self.body).as_ref());
            return if is_whole {
                Ok(BTreeSet::new())
            } else {
                Err(WRONG)
            };
        }
        let mut fields = form_urlencoded::parse(self.body);
        let sorted = fields.by_ref().take(MAX_FORM_FIELDS).collect();
        if fields.next().is_some() {
            Err("the form has too many fields")
        } else {
            Ok(sorted)
        }
    }
}

/// Twilio signs the URL with or without its port.
fn signed_urls(facts: &Facts) -> Eval<[String; 2]> {
    let request = facts.request()?;
    let (scheme, host, target) = (facts.scheme(), &request.host, request.target());
    let port = request.port().unwrap_or(facts.default_port());
    Ok([
        format!("{scheme}://{host}{target}"),
        format!("{scheme}://{host}:{port}{target}"),
    ])
}

fn standard_header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let prefix = if headers.contains_key("webhook-signature") {
        "webhook"
    } else {
        "svix"
    };
    single(headers, &format!("{prefix}-{name}"))
}

fn mac<'a>(
    algorithm: hmac::Algorithm,
    key: &[u8],
    parts: impl IntoIterator<Item = &'a [u8]>,
) -> hmac::Tag {
    let mut context = hmac::Context::with_key(&hmac::Key::new(algorithm, key));
    parts.into_iter().for_each(|part| context.update(part));
    context.sign()
}
