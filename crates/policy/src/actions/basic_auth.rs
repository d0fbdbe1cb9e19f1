//! `basic-auth`, and what it shares with `htpasswd-auth`.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use http::header::WWW_AUTHENTICATE;
use http::{HeaderMap, HeaderValue, StatusCode};
use ring::digest::{Digest, SHA256, digest};

use super::headers::single;
use super::run::{Action, Body, Run};
use crate::compiler::Compiler;
use crate::expr::{Facts, Template};
use crate::field::{Checked, Field, Object};
use crate::value::{self, Eval};
use crate::verdict::{Answer, Verdict};

const MAX_CREDENTIALS: usize = 256;

struct BasicAuth {
    credentials: Vec<Credential>,
    challenge: Challenge,
    enforce: bool,
}

enum Credential {
    Constant(Digest),
    Computed(Template),
}

/// What a client presented.
pub struct Login {
    pub user: Vec<u8>,
    pub password: Vec<u8>,
}

pub struct Challenge(HeaderValue);

pub fn read(config: &Field, compiler: &mut Compiler) -> Checked<Body> {
    let config = config.object(&["credentials", "realm", "enforce"])?;
    let credentials = config
        .require("credentials", "a list of user:password")?
        .list(MAX_CREDENTIALS, |field| {
            let template = Template::read(field, compiler)?;
            Ok(match template.constant() {
                Some(text) => Credential::Constant(
                    pair_digest(&text).map_err(|message| field.error(message))?,
                ),
                None => Credential::Computed(template),
            })
        })?;
    Ok(Body::plain(BasicAuth {
        credentials,
        challenge: Challenge::read(&config)?,
        enforce: config.flag("enforce", true)?,
    }))
}

/// Its time depends on neither the bytes nor where they differ.
pub fn equal_secrets(a: &[u8], b: &[u8]) -> bool {
    equal_digests(&digest(&SHA256, a), &digest(&SHA256, b))
}

impl Action for BasicAuth {
    fn run(&self, run: &mut Run) -> Eval<Verdict> {
        let login = Login::of(&run.request()?.head.headers);
        let is_authorized = login
            .as_ref()
            .map_or(Ok(false), |login| self.accepts(login, &run.facts()))?;
        run.record("basic_auth.credentials.presented", || login.is_some());
        run.record("basic_auth.credentials.username", || {
            value::lossy(login.as_ref().map_or(&[], |login| &login.user))
        });
        run.record("basic_auth.credentials.authorized", || is_authorized);
        Ok(if is_authorized || !self.enforce {
            Verdict::Continue
        } else {
            self.challenge.verdict()
        })
    }
}

impl BasicAuth {
    /// It tries every credential, so its time does not tell which user exists.
    fn accepts(&self, login: &Login, facts: &Facts) -> Eval<bool> {
        let presented = digest(&SHA256, &[&login.user[..], b":", &login.password].concat());
        let mut is_accepted = false;
        for credential in &self.credentials {
            let wanted = match credential {
                Credential::Constant(digest) => *digest,
                Credential::Computed(template) => pair_digest(&template.render(facts)?)
                    .map_err(|message| format!("a credential {message}"))?,
            };
            is_accepted |= equal_digests(&presented, &wanted);
        }
        Ok(is_accepted)
    }
}

impl Login {
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let (scheme, encoded) = single(headers, "authorization")?.split_once(' ')?;
        if !scheme.eq_ignore_ascii_case("basic") {
            return None;
        }
        let pair = BASE64_STANDARD_NO_PAD
            .decode(encoded.trim().trim_end_matches('='))
            .ok()?;
        let colon = pair.iter().position(|byte| *byte == b':')?;
        Some(Self {
            user: pair[..colon].to_vec(),
            password: pair[colon + 1..].to_vec(),
        })
    }
}

impl Challenge {
    pub fn read(config: &Object) -> Checked<Self> {
        let realm = config
            .optional("realm", Field::text)?
            .unwrap_or("smartnat".into());
        let quoted = realm.replace('\\', "\\\\").replace('"', "\\\"");
        let value = HeaderValue::try_from(format!("Basic realm=\"{quoted}\""))
            .ok()
            .filter(|_| realm.len() <= 1024);
        value.map(Self).ok_or_else(|| {
            config
                .field("realm")
                .error("is not a realm; give one line of up to 1,024 bytes")
        })
    }

    pub fn verdict(&self) -> Verdict {
        Answer::refusal(StatusCode::UNAUTHORIZED, "Unauthorized")
            .header(WWW_AUTHENTICATE, self.0.clone())
            .into()
    }
}

fn pair_digest(pair: &str) -> Result<Digest, &'static str> {
    match pair.split_once(':') {
        Some((_, password)) if !password.is_empty() => Ok(digest(&SHA256, pair.as_bytes())),
        _ => Err("has no password; write user:password"),
    }
}

fn equal_digests(a: &Digest, b: &Digest) -> bool {
    let pairs = a.as_ref().iter().zip(b.as_ref());
    pairs.fold(0, |differences, (a, b)| {
        std::hint::black_box(differences | (a ^ b))
    }) == 0
}
