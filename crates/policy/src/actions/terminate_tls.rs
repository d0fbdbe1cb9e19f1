//! `terminate-tls`. The handshake comes before any rule can run, so it only fills [`TerminateTls`].

use super::run::Body;
use crate::compiler::Compiler;
use crate::expr::Template;
use crate::field::{Checked, Field};
use crate::needs::{Pem, TerminateTls, TlsVersion};

const AUTHORITIES: &str = "mutual_tls_certificate_authorities";
const STRATEGY: &str = "mutual_tls_verification_strategy";
const MAX_AUTHORITIES: usize = 64;

pub fn read(field: &Field, compiler: &mut Compiler) -> Checked<Body> {
    let known = [
        "min_version",
        "max_version",
        "server_certificate",
        "server_private_key",
        AUTHORITIES,
        STRATEGY,
    ];
    let config = field.object(&known)?;
    if compiler.is_conditional {
        return Err(field.error(
            "terminate-tls holds for the whole host; move it to a rule without expressions",
        ));
    }
    if compiler.needs.tls.is_some() {
        return Err(field.error("the policy has terminate-tls already; merge the two"));
    }
    let min_version = config
        .optional("min_version", version)?
        .map(|min| min.unwrap_or(TlsVersion::V1_2));
    let max_version = config.optional("max_version", |field| {
        let max = version(field)?
            .ok_or_else(|| field.error("the edge has no TLS before 1.2; give 1.2 or 1.3"))?;
        if min_version > Some(max) {
            return Err(field.error("is below min_version; raise it"));
        }
        Ok(max)
    })?;
    let mut certificate = None;
    if config
        .get("server_certificate")
        .or(config.get("server_private_key"))
        .is_some()
    {
        let chain = config.require(
            "server_certificate",
            "the certificate of server_private_key",
        )?;
        let key = config.require("server_private_key", "the key of server_certificate")?;
        certificate = Some((pem(&chain, compiler)?, pem(&key, compiler)?));
    }
    let client_cas = config.optional(AUTHORITIES, |field| {
        field.list(MAX_AUTHORITIES, |field| pem(field, compiler))
    })?;
    let is_client_optional = config.optional(STRATEGY, |field| {
        config.require(AUTHORITIES, "the CAs that verify clients")?;
        let strategies = [
            ("require-and-verify", Some(false)),
            ("request", Some(true)),
            ("require-any", None),
        ];
        field.choice("strategy", &strategies)?.ok_or_else(|| {
            field.error(
                "the edge verifies every client certificate; use require-and-verify or request",
            )
        })
    })?;
    compiler.needs.tls = Some(TerminateTls {
        min_version,
        max_version,
        certificate,
        client_cas: client_cas.unwrap_or_default(),
        is_client_optional: is_client_optional.unwrap_or(false),
    });
    Ok(Body::Setting)
}

/// `None` for one before 1.2.
fn version(field: &Field) -> Checked<Option<TlsVersion>> {
    match field.text()?.trim() {
        "1" | "1.0" | "1.1" => Ok(None),
        _ => field.choice(
            "version",
            &[
                ("1.2", Some(TlsVersion::V1_2)),
                ("1.3", Some(TlsVersion::V1_3)),
            ],
        ),
    }
}

fn pem(field: &Field, compiler: &mut Compiler) -> Checked<Pem> {
    let template = Template::read(field, compiler)?;
    match (template.secret(), template.text()) {
        (Some((name, key)), _) => Ok(Pem::Secret {
            namespace: compiler.namespace.to_owned(),
            name: name.to_owned(),
            key: key.to_owned(),
        }),
        (_, Some(text)) if text.contains("-----BEGIN ") => Ok(Pem::Inline(text.to_owned())),
        _ => {
            Err(field.error("is not PEM; give the PEM text, or only ${secrets.get('NAME', 'KEY')}"))
        }
    }
}
