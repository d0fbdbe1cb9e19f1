//! Public keys from a JWKS (RFC 7517), and the signatures that they verify.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::signature::{
    self as ring_signature, RsaParameters, RsaPublicKeyComponents, UnparsedPublicKey,
    VerificationAlgorithm,
};
use serde_json::Value;

const MAX_KEYS: usize = 1024;

#[derive(Clone, Copy)]
pub struct Algorithm {
    pub name: &'static str,
    scheme: Scheme,
}

#[derive(Clone, Copy)]
enum Scheme {
    Rsa(&'static RsaParameters),
    /// With the name of its curve.
    Curve(&'static str, &'static dyn VerificationAlgorithm),
}

/// None has a shared secret, so a public key can never be taken for one.
pub static ALGORITHMS: [Algorithm; 9] = [
    rsa("RS256", &ring_signature::RSA_PKCS1_2048_8192_SHA256),
    rsa("RS384", &ring_signature::RSA_PKCS1_2048_8192_SHA384),
    rsa("RS512", &ring_signature::RSA_PKCS1_2048_8192_SHA512),
    rsa("PS256", &ring_signature::RSA_PSS_2048_8192_SHA256),
    rsa("PS384", &ring_signature::RSA_PSS_2048_8192_SHA384),
    rsa("PS512", &ring_signature::RSA_PSS_2048_8192_SHA512),
    curve("ES256", "P-256", &ring_signature::ECDSA_P256_SHA256_FIXED),
    curve("ES384", "P-384", &ring_signature::ECDSA_P384_SHA384_FIXED),
    curve("EdDSA", "Ed25519", &ring_signature::ED25519),
];

pub struct Key {
    pub id: Option<String>,
    /// The only one that it may be used with, if it names one.
    algorithm: Option<String>,
    material: Material,
}

enum Material {
    Rsa(RsaPublicKeyComponents<Vec<u8>>),
    Curve(String, Vec<u8>),
}

const fn rsa(name: &'static str, parameters: &'static RsaParameters) -> Algorithm {
    Algorithm {
        name,
        scheme: Scheme::Rsa(parameters),
    }
}

const fn curve(
    name: &'static str,
    curve: &'static str,
    algorithm: &'static dyn VerificationAlgorithm,
) -> Algorithm {
    Algorithm {
        name,
        scheme: Scheme::Curve(curve, algorithm),
    }
}

/// Keys of other kinds or uses are left out, as RFC 7517 asks.
pub fn parse_set(json: &[u8]) -> Result<Vec<Key>, String> {
    let set: Value = serde_json::from_slice(json).unwrap_or_default();
    let keys = set["keys"].as_array().ok_or("the answer is not a JWKS")?;
    Ok(keys.iter().filter_map(Key::parse).take(MAX_KEYS).collect())
}

impl Key {
    pub fn fits(&self, algorithm: Algorithm) -> bool {
        let is_kind = match (&self.material, algorithm.scheme) {
            (Material::Rsa(_), Scheme::Rsa(_)) => true,
            (Material::Curve(own, _), Scheme::Curve(curve, _)) => own == curve,
            _ => false,
        };
        is_kind
            && self
                .algorithm
                .as_ref()
                .is_none_or(|own| own == algorithm.name)
    }

    pub fn verifies(&self, algorithm: Algorithm, message: &[u8], signature: &[u8]) -> bool {
        self.fits(algorithm)
            && match (&self.material, algorithm.scheme) {
                (Material::Rsa(key), Scheme::Rsa(parameters)) => {
                    key.verify(parameters, message, signature).is_ok()
                }
                (Material::Curve(_, point), Scheme::Curve(_, algorithm)) => {
                    UnparsedPublicKey::new(algorithm, point)
                        .verify(message, signature)
                        .is_ok()
                }
                _ => false,
            }
    }

    fn parse(jwk: &Value) -> Option<Self> {
        let text = |name: &str| jwk[name].as_str().map(str::to_owned);
        let bytes = |name: &str| {
            BASE64_URL_SAFE_NO_PAD
                .decode(jwk[name].as_str()?.trim_end_matches('='))
                .ok()
        };
        // Some issuers write a sign byte, which ring refuses.
        let integer = |name: &str| {
            Some(
                bytes(name)?
                    .into_iter()
                    .skip_while(|byte| *byte == 0)
                    .collect(),
            )
        };
        let may_verify = jwk["key_ops"]
            .as_array()
            .is_none_or(|uses| uses.iter().any(|name| name == "verify"));
        if !may_verify || text("use").is_some_and(|purpose| purpose != "sig") {
            return None;
        }
        let material = match jwk["kty"].as_str()? {
            "RSA" => Material::Rsa(RsaPublicKeyComponents {
                n: integer("n")?,
                e: integer("e")?,
            }),
            "EC" => Material::Curve(text("crv")?, [vec![4], bytes("x")?, bytes("y")?].concat()),
            "OKP" => Material::Curve(text("crv")?, bytes("x")?),
            _ => return None,
        };
        Some(Self {
            id: text("kid"),
            algorithm: text("alg"),
            material,
        })
    }
}
