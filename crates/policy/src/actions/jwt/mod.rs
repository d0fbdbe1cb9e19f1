//! `jwt-validation`.

mod jwks;
mod key;
mod location;
mod token;

use std::time::Instant;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use http::header::WWW_AUTHENTICATE;
use http::{HeaderValue, StatusCode};

use self::jwks::Jwks;
use self::key::{ALGORITHMS, Algorithm, Key};
use self::location::Location;
use self::token::{Expected, Token};
use super::run::{Body, IoAction, Run};
use super::url;
use crate::compiler::Compiler;
use crate::environment::{BoxFuture, Io};
use crate::expr::{Facts, Template};
use crate::field::{Checked, Field};
use crate::value::{self, Eval, Value};
use crate::verdict::{Answer, Verdict};

const MAX_ITEMS: usize = 16;
const MAX_ALLOWED: usize = 256;
/// Of the keys of one URL. A token without a key id could otherwise cost a verification for each.
const MAX_TRIES: usize = 16;

struct JwtValidation {
    issuers: Vec<Template>,
    audiences: Vec<Template>,
    locations: Vec<Location>,
    algorithms: Vec<Algorithm>,
    keys: Keys,
}

#[derive(Default)]
struct Keys {
    sources: Vec<Jwks>,
    needs_id: bool,
}

enum Failure {
    Missing,
    Invalid(&'static str),
    IssuerDown(String),
}

pub fn read(config: &Field, compiler: &mut Compiler) -> Checked<Body> {
    let config = config.object(&["issuer", "audience", "http", "jws"])?;
    let issuers = allow_list(
        &config.require("issuer", "{allow_list: [{value: URL}]}")?,
        compiler,
    )?;
    let audiences = config
        .optional("audience", |field| allow_list(field, compiler))?
        .unwrap_or_default();
    let http = config
        .require("http", "{tokens: [...]}, to say where the tokens are")?
        .object(&["tokens"])?;
    let locations = http
        .require("tokens", "a list of tokens")?
        .list(MAX_ITEMS, |field| Location::read(field, compiler))?;
    let jws = config
        .require("jws", "allowed_algorithms and keys")?
        .object(&["allowed_algorithms", "keys"])?;
    let choices = ALGORITHMS.map(|algorithm| (algorithm.name, algorithm));
    let algorithms = jws
        .require("allowed_algorithms", "a list such as [RS256]")?
        .list(MAX_ITEMS, |field| {
            field.choice("algorithm", &choices).map_err(|_| {
                field.error(format!(
                    "is not an algorithm that the edge verifies; use one of {}",
                    choices.map(|choice| choice.0).join(", ")
                ))
            })
        })?;
    let mut keys = Keys::default();
    jws.require("keys", "{sources: {additional_jkus: [URL]}}")?
        .one_or_list(MAX_ITEMS, |field| keys.read(field, compiler))?;
    Ok(Body::with_io(JwtValidation {
        issuers,
        audiences,
        locations,
        algorithms,
        keys,
    }))
}

fn allow_list(field: &Field, compiler: &mut Compiler) -> Checked<Vec<Template>> {
    let list = field
        .object(&["allow_list"])?
        .require("allow_list", "a list such as [{value: NAME}]")?;
    list.list(MAX_ALLOWED, |item| {
        Template::read(
            &item
                .object(&["value"])?
                .require("value", "what the claim must be")?,
            compiler,
        )
    })
}

impl IoAction for JwtValidation {
    fn run<'a>(&'a self, run: &'a mut Run, io: &'a mut dyn Io) -> BoxFuture<'a, Eval<Verdict>> {
        Box::pin(async move {
            let mut body = Bytes::new();
            if self.locations.iter().any(|location| location.is_in_body)
                && location::may_have_body(&run.request()?.head)
            {
                match io.body().await {
                    Ok(read) => body = read,
                    Err(status) => return Ok(Answer::refusal(status, "BodyUnread").into()),
                }
            }
            let facts = run.facts();
            let mut tokens = Vec::new();
            for location in &self.locations {
                let Some(text) = location.find(&facts, &body)? else {
                    return Ok(Failure::Missing.verdict());
                };
                let expected = Expected {
                    issuers: render(&self.issuers, &facts)?,
                    audiences: render(&self.audiences, &facts)?,
                };
                match self.validate(&text, location, &expected, io).await {
                    Ok(token) if run.records => tokens.push(describe(&token, location, &facts)?),
                    Ok(_) => {}
                    Err(failure) => return Ok(failure.verdict()),
                }
            }
            run.record("jwt_validation.tokens", || value::list(tokens));
            Ok(Verdict::Continue)
        })
    }
}

impl JwtValidation {
    async fn validate<'t>(
        &self,
        text: &'t str,
        location: &Location,
        expected: &Expected,
        io: &mut dyn Io,
    ) -> Result<Token<'t>, Failure> {
        let token = Token::parse(text).map_err(Failure::Invalid)?;
        let algorithm = self
            .algorithms
            .iter()
            .find(|algorithm| token.header["alg"] == algorithm.name);
        let algorithm =
            *algorithm.ok_or(Failure::Invalid("the token's algorithm is not allowed"))?;
        // The claims come first, so that a token which cannot pass causes no fetch.
        let now = jiff::Timestamp::now().as_second() as f64;
        token
            .check_claims(expected, location.must_expire, now)
            .map_err(Failure::Invalid)?;
        self.keys.verify(&token, algorithm, io).await?;
        Ok(token)
    }
}

impl Keys {
    fn read(&mut self, field: &Field, compiler: &mut Compiler) -> Checked<()> {
        let config = field.object(&["identification", "sources"])?;
        if let Some(field) = config.get("identification") {
            field.one_or_list(MAX_ITEMS, |field| {
                for claim in field
                    .object(&["token_claims"])?
                    .field("token_claims")
                    .items(MAX_ITEMS)?
                {
                    self.needs_id = claim.choice("claim", &[("kid", true)])?;
                }
                Ok(())
            })?;
        }
        config
            .require("sources", "{additional_jkus: [URL]}")?
            .one_or_list(MAX_ITEMS, |field| {
                let urls = field
                    .object(&["additional_jkus"])?
                    .require("additional_jkus", "the URLs of the issuer's keys")?;
                urls.list(MAX_ITEMS, |field| self.read_source(field, compiler))
            })?;
        Ok(())
    }

    fn read_source(&mut self, field: &Field, compiler: &mut Compiler) -> Checked<()> {
        let template = url::read_called(field, compiler)?;
        if template.depends_on_request() {
            return Err(field.error("would let a client choose the keys; write the URL out, with a rule for each issuer"));
        }
        if self.sources.len() == MAX_ITEMS {
            return Err(field.error(format!("is one URL too many; give at most {MAX_ITEMS}")));
        }
        // One from a Secret is known only in the edge.
        if let Some(url) = template.constant() {
            let url = url::parse_called(url.trim()).map_err(|message| field.error(message))?;
            self.sources.push(Jwks::new(url));
        }
        Ok(())
    }

    /// The token's own `jku`, `jwk` and `x5u` are never used.
    async fn verify(
        &self,
        token: &Token<'_>,
        algorithm: Algorithm,
        io: &mut dyn Io,
    ) -> Result<(), Failure> {
        if self.needs_id && token.key_id().is_none() {
            return Err(Failure::Invalid("the token has no kid"));
        }
        let is_candidate = |key: &&Key| {
            key.fits(algorithm)
                && (token.key_id().is_none()
                    || key.id.is_none()
                    || key.id.as_deref() == token.key_id())
        };
        let (now, mut outage) = (Instant::now(), None);
        for is_search in [false, true] {
            let mut is_known = false;
            for source in &self.sources {
                let keys = if is_search {
                    source.search(io, now).await
                } else {
                    source.keys(io, now).await
                };
                let keys = keys.unwrap_or_else(|cause| {
                    outage = Some(cause);
                    [].into()
                });
                for key in keys.iter().filter(is_candidate).take(MAX_TRIES) {
                    if key.verifies(algorithm, token.signed.as_bytes(), &token.signature) {
                        return Ok(());
                    }
                    is_known |= key.id.is_some() && token.key_id().is_some();
                }
            }
            if is_known {
                return Err(Failure::Invalid("the token's signature is wrong"));
            }
        }
        Err(outage.map_or(
            Failure::Invalid("no key of the issuer signed the token"),
            Failure::IssuerDown,
        ))
    }
}

impl Failure {
    fn verdict(self) -> Verdict {
        let unauthorized = |challenge| {
            Answer::refusal(StatusCode::UNAUTHORIZED, "Unauthorized")
                .header(WWW_AUTHENTICATE, HeaderValue::from_static(challenge))
        };
        Verdict::from(match self {
            Self::Missing => unauthorized("Bearer").detail("a token is missing or repeated"),
            Self::Invalid(cause) => unauthorized("Bearer error=\"invalid_token\"").detail(cause),
            Self::IssuerDown(cause) => {
                Answer::outage().detail(format!("the issuer's keys could not be fetched: {cause}"))
            }
        })
    }
}

fn render(templates: &[Template], facts: &Facts) -> Eval<Vec<String>> {
    templates
        .iter()
        .map(|template| Ok(template.render(facts)?.into_owned()))
        .collect()
}

fn describe(token: &Token, location: &Location, facts: &Facts) -> Eval<Value> {
    Ok(value::map([
        ("header", value::from_json(&token.header)),
        ("payload", value::from_json(&token.claims)),
        (
            "signature",
            BASE64_URL_SAFE_NO_PAD.encode(&token.signature).into(),
        ),
        (
            "location",
            if location.is_in_body {
                "body"
            } else {
                "header"
            }
            .into(),
        ),
        (
            "location_property",
            location.name.render(facts)?.into_owned().into(),
        ),
        ("verified", true.into()),
    ]))
}
