//! `v1/Secret`. Only the edge keeps one.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use smartnat_policy::SecretData;

use crate::field::quote;

pub const TLS_CERTIFICATE: &str = "tls.crt";
pub const TLS_KEY: &str = "tls.key";
pub const CA_CERTIFICATE: &str = "ca.crt";

const FIELDS: [&str; 7] = [
    "apiVersion",
    "kind",
    "metadata",
    "type",
    "immutable",
    "data",
    "stringData",
];
/// As an API server's.
const MAX_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecretName {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for SecretName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// Reads a Secret as a file has it, with every scalar as text. `stringData` goes before `data`.
///
/// An error quotes no value. Nor does it quote an unknown field, which may be a value that has lost
/// its indentation.
pub fn read(secret: &Value) -> Result<SecretData, String> {
    let mut fields = secret.as_object().into_iter().flat_map(|it| it.keys());
    if !fields.all(|it| FIELDS.contains(&it.as_str())) {
        return Err("has an unknown field; put its keys under data or stringData".into());
    }
    let mut data = SecretData::new();
    for field in ["data", "stringData"] {
        let entries = match &secret[field] {
            Value::Null => continue,
            Value::Object(entries) => entries,
            _ => return Err(format!("{field}: is not a map; give keys with values")),
        };
        for (key, value) in entries {
            let complain = |complaint| format!("{field}: the value of {} {complaint}", quote(key));
            let text = match value {
                Value::Null => "",
                Value::String(text) => text,
                _ => return Err(complain("is not text; put it in quotes")),
            };
            let bytes = match field {
                "data" => (BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()))
                    .map_err(|_| complain("is not base64; encode it, or move it to stringData"))?,
                _ => text.into(),
            };
            data.insert(key.clone(), bytes);
        }
    }
    if data.values().map(Vec::len).sum::<usize>() > MAX_BYTES {
        return Err("is larger than 1 MiB; split it".into());
    }
    Ok(data)
}
