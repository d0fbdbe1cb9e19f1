//! `auth-tls-*`.

use regex::Regex;
use serde_json::json;

use super::headers::Headers;
use super::rules::{Rules, action, cel_string};
use super::settings::{Settings, one_of};
use super::template::Template;
use crate::secret::CA_CERTIFICATE;

const MAX_PATTERN: usize = 4096;

pub fn translate(settings: &Settings, rules: &mut Rules) {
    let Some(secret) = settings.field("auth-tls-secret") else {
        return;
    };
    let secret = secret.parse(|it| settings.secret_name(it));
    let verify = settings.parse("auth-tls-verify-client", |it| {
        one_of(it, &["on", "optional", "off"])
    });
    let verify = verify.unwrap_or("on");
    if let Some(secret) = secret.filter(|_| verify != "off") {
        let strategy = if verify == "on" {
            "require-and-verify"
        } else {
            "request"
        };
        let authority = format!("${{secrets.get('{secret}', '{CA_CERTIFICATE}')}}");
        let config = json!({
            "mutual_tls_certificate_authorities": [authority],
            "mutual_tls_verification_strategy": strategy,
        });
        rules.on_connect([action("terminate-tls", config)]);
    }

    let deny = || [action("deny", json!({"status_code": 403}))];
    if verify == "on" {
        // Plain HTTP has no handshake that could fail.
        rules.on_request(["conn.tls.client.pem == ''".into()], deny());
    }
    if let Some(pattern) = settings
        .field("auth-tls-match-cn")
        .and_then(|it| it.parse(pattern))
    {
        rules.on_request(
            [format!("!conn.tls.client.subject.matches({pattern})")],
            deny(),
        );
    }

    let passes = settings.is_on("auth-tls-pass-certificate-to-upstream");
    let mut headers = Headers::default();
    for (name, value) in [
        ("ssl-client-verify", "$ssl_client_verify"),
        ("ssl-client-subject-dn", "$ssl_client_s_dn"),
        ("ssl-client-issuer-dn", "$ssl_client_i_dn"),
        (
            "ssl-client-cert",
            if passes {
                "$ssl_client_escaped_cert"
            } else {
                ""
            },
        ),
    ] {
        headers.set_request(name, Template::parse(value).unwrap_or_default());
    }
    headers.translate_request(rules);
}

fn pattern(text: &str) -> Result<String, String> {
    match (1..=MAX_PATTERN).contains(&text.len()) && Regex::new(text).is_ok() {
        true => Ok(cel_string(text)),
        false => Err(format!(
            "is not a regular expression of up to {MAX_PATTERN} bytes without look-around; \
             write one like CN=(alice|bob)"
        )),
    }
}
