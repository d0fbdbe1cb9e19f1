//! A signed JWT in compact form (RFC 7515 and 7519).

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::Value;

const MAX_LENGTH: usize = 32 << 10;
/// For the difference between the issuer's clock and the edge's, in seconds.
const LEEWAY: f64 = 30.0;

pub struct Token<'a> {
    pub header: Value,
    pub claims: Value,
    /// The text that the signature covers.
    pub signed: &'a str,
    pub signature: Vec<u8>,
}

/// What the claims must say.
pub struct Expected {
    pub issuers: Vec<String>,
    /// Any audience will do if it is empty.
    pub audiences: Vec<String>,
}

impl<'a> Token<'a> {
    pub fn parse(text: &'a str) -> Result<Self, &'static str> {
        let parse = || {
            let (signed, signature) = text.rsplit_once('.').filter(|_| text.len() <= MAX_LENGTH)?;
            let (header, claims) = signed.split_once('.')?;
            let decode = |part| BASE64_URL_SAFE_NO_PAD.decode(part).ok();
            let object = |part| {
                serde_json::from_slice(&decode(part)?)
                    .ok()
                    .filter(Value::is_object)
            };
            Some(Self {
                header: object(header)?,
                claims: object(claims)?,
                signed,
                signature: decode(signature)?,
            })
        };
        let token = parse().ok_or("the token is not a signed JWT")?;
        if token.header.get("crit").is_some() {
            return Err("the token needs an extension");
        }
        Ok(token)
    }

    pub fn key_id(&self) -> Option<&str> {
        self.header["kid"].as_str()
    }

    pub fn check_claims(
        &self,
        expected: &Expected,
        must_expire: bool,
        now: f64,
    ) -> Result<(), &'static str> {
        let is_one_of =
            |claim: &Value, allowed: &[String]| allowed.iter().any(|allowed| claim == allowed);
        if !is_one_of(&self.claims["iss"], &expected.issuers) {
            return Err("the token's issuer is not allowed");
        }
        let audience = &self.claims["aud"];
        let audiences = audience
            .as_array()
            .map_or(std::slice::from_ref(audience), Vec::as_slice);
        if !expected.audiences.is_empty()
            && !audiences
                .iter()
                .any(|audience| is_one_of(audience, &expected.audiences))
        {
            return Err("the token's audience is not allowed");
        }
        let time = |name| {
            self.claims
                .get(name)
                .map(|time| time.as_f64().ok_or("a time in the token is not a number"))
                .transpose()
        };
        match (time("exp")?, time("nbf")?) {
            (None, _) if must_expire => Err("the token has no expiry"),
            (Some(expiry), _) if now >= expiry + LEEWAY => Err("the token has expired"),
            (_, Some(start)) if now < start - LEEWAY => Err("the token is not valid yet"),
            _ => Ok(()),
        }
    }
}
