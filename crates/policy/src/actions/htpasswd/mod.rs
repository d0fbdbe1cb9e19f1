//! `htpasswd-auth`: basic authentication against the password hashes in a Secret.

mod hash;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use http::StatusCode;
use http::header::RETRY_AFTER;
use ring::hmac;
use ring::rand::SystemRandom;

use self::hash::Hash;
use super::basic_auth::{Challenge, Login};
use super::run::{Body, IoAction, Run};
use crate::compiler::Compiler;
use crate::environment::{BoxFuture, Io, SecretData};
use crate::field::{Checked, Field};
use crate::value::Eval;
use crate::verdict::{Answer, Verdict};

/// The cost of sha-crypt grows with the square of a password's length.
const MAX_PASSWORD: usize = 256;

struct Htpasswd {
    /// Empty only where Secrets are not read.
    users: Users,
    challenge: Challenge,
    cache_key: hmac::Key,
}

type Users = BTreeMap<Vec<u8>, User>;

struct User {
    hash: Arc<Hash>,
    /// The MAC of the password that matched, so that only a first request pays for the hash.
    verified: OnceLock<hmac::Tag>,
}

pub fn read(config: &Field, compiler: &mut Compiler) -> Checked<Body> {
    let config = config.object(&["secret", "type", "realm"])?;
    let is_map = config.optional("type", |field| {
        field.choice("type", &[("auth-file", false), ("auth-map", true)])
    })?;
    let field = config.require("secret", "the name of a Secret")?;
    let name = field.text()?;
    let users = match compiler
        .secret(&name)
        .map_err(|message| field.error(message))?
    {
        Some(data) => users(&data, is_map == Some(true))
            .map_err(|message| field.error(format!("Secret {name}: {message}")))?,
        None => Users::new(),
    };
    let cache_key = hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new())
        .map_err(|_| field.error("the system gave no random bytes; check the node's getrandom"))?;
    Ok(Body::with_io(Htpasswd {
        users,
        challenge: Challenge::read(&config)?,
        cache_key,
    }))
}

impl IoAction for Htpasswd {
    fn run<'a>(&'a self, run: &'a mut Run, io: &'a mut dyn Io) -> BoxFuture<'a, Eval<Verdict>> {
        Box::pin(async move {
            let login = Login::of(&run.request()?.head.headers);
            let Some(Login { user, password }) =
                login.filter(|login| login.password.len() <= MAX_PASSWORD)
            else {
                return Ok(self.challenge.verdict());
            };
            let user = self.users.get(&user);
            if let Some(tag) = user.and_then(|user| user.verified.get())
                && hmac::verify(&self.cache_key, &password, tag.as_ref()).is_ok()
            {
                return Ok(Verdict::Continue);
            }
            // An unknown user costs a hash too, so that the time does not tell who exists.
            let hash = user
                .or(self.users.values().next())
                .ok_or("there is no user")?
                .hash
                .clone();
            let tag = hmac::sign(&self.cache_key, &password);
            let matches = if hash.is_slow() {
                io.blocking(Box::new(move || hash.verify(&password))).await
            } else {
                Some(hash.verify(&password))
            };
            Ok(match (matches, user) {
                (Some(true), Some(user)) => {
                    user.verified.get_or_init(|| tag);
                    Verdict::Continue
                }
                (Some(_), _) => self.challenge.verdict(),
                (None, _) => Answer::refusal(StatusCode::SERVICE_UNAVAILABLE, "AuthBusy")
                    .header(RETRY_AFTER, 1.into())
                    .detail("too many passwords are waiting to be checked")
                    .into(),
            })
        })
    }
}

fn users(data: &SecretData, is_map: bool) -> Result<Users, String> {
    let mut users = Users::new();
    let mut add = |name: &[u8], entry: &[u8]| {
        // What follows another colon is a comment.
        let hash = Hash::parse(
            entry
                .split(|byte| *byte == b':')
                .next()
                .unwrap_or_default()
                .trim_ascii(),
        )?;
        users.entry(name.to_vec()).or_insert(User {
            hash: Arc::new(hash),
            verified: OnceLock::new(),
        });
        Ok::<_, &str>(())
    };
    if is_map {
        for (index, (name, entry)) in data.iter().enumerate() {
            add(name.as_bytes(), without_bom(entry))
                .map_err(|problem| format!("key number {} {problem}", index + 1))?;
        }
    } else {
        let file = data
            .get("auth")
            .ok_or("it has no key `auth`; put the htpasswd file there")?;
        for (index, line) in without_bom(file).split(|byte| *byte == b'\n').enumerate() {
            let line = line.trim_ascii();
            let added = match line.iter().position(|byte| *byte == b':') {
                _ if line.is_empty() || line.starts_with(b"#") => Ok(()),
                Some(colon) if colon > 0 => add(line[..colon].trim_ascii(), &line[colon + 1..]),
                _ => Err("is not user:hash; make it with htpasswd -B"),
            };
            added.map_err(|problem| format!("line {} of `auth` {problem}", index + 1))?;
        }
    }
    if users.is_empty() {
        return Err("it has no user; add one with htpasswd -B".to_owned());
    }
    Ok(users)
}

fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}
