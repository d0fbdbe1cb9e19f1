//! Where in a request a token is.

use std::fmt;

use http::Method;
use http::request::Parts;
use serde::Deserializer;
use serde::de::{IgnoredAny, MapAccess, Visitor};

use crate::actions::headers::{self, single};
use crate::compiler::Compiler;
use crate::expr::{Facts, Template};
use crate::field::{Checked, Field};
use crate::value::Eval;

/// With whether its specification demands an expiry.
const TYPES: [(&str, bool); 6] = [
    ("access_token", false),
    ("at+jwt", true),
    ("id_token", true),
    ("it+jwt", true),
    ("jwt", false),
    ("plain", false),
];

pub struct Location {
    pub must_expire: bool,
    pub is_in_body: bool,
    pub name: Template,
    prefix: Option<Template>,
}

impl Location {
    pub fn read(field: &Field, compiler: &mut Compiler) -> Checked<Self> {
        let config = field.object(&["type", "method", "name", "prefix"])?;
        let must_expire = config
            .require("type", "one such as access_token")?
            .choice("type", &TYPES)?;
        let is_in_body = config
            .require("method", "header or body")?
            .choice("method", &[("header", false), ("body", true)])?;
        let field = config.require("name", "the header or the field that has the token")?;
        let name = Template::read(&field, compiler)?;
        if let Some(text) = name.text().filter(|_| !is_in_body) {
            headers::name(text, &field)?;
        }
        let prefix = config.optional("prefix", |field| Template::read(field, compiler))?;
        Ok(Self {
            must_expire,
            is_in_body,
            name,
            prefix,
        })
    }

    pub fn find(&self, facts: &Facts, body: &[u8]) -> Eval<Option<String>> {
        let (head, name) = (&facts.request()?.head, self.name.render(facts)?);
        let prefix = self
            .prefix
            .as_ref()
            .map(|prefix| prefix.render(facts))
            .transpose()?
            .unwrap_or_default();
        let text = if self.is_in_body {
            body_field(head, body, &name)
        } else {
            single(&head.headers, name.trim()).map(str::to_owned)
        };
        Ok(text.and_then(|text| {
            let (start, token) = text.split_at_checked(prefix.len())?;
            start
                .eq_ignore_ascii_case(&prefix)
                .then(|| token.trim().to_owned())
        }))
    }
}

pub fn may_have_body(head: &Parts) -> bool {
    [Method::POST, Method::PUT, Method::PATCH].contains(&head.method)
}

/// `None` too if several fields have the name, since the pod might read another.
fn body_field(head: &Parts, body: &[u8], name: &str) -> Option<String> {
    let media_type = single(&head.headers, "content-type")?
        .split(';')
        .next()?
        .trim()
        .to_ascii_lowercase();
    let mut values = match &*media_type {
        "application/json" => serde_json::Deserializer::from_slice(body)
            .deserialize_map(Named(name))
            .ok()?,
        "application/x-www-form-urlencoded" => {
            let fields =
                form_urlencoded::parse(body).filter(|(key, _)| key.eq_ignore_ascii_case(name));
            fields
                .take(2)
                .map(|(_, value)| value.into_owned())
                .collect()
        }
        _ => return None,
    };
    values.pop().filter(|_| values.is_empty())
}

/// Collects the values of one key. It sees repeated keys, and builds nothing else of a large body.
struct Named<'a>(&'a str);

impl<'de> Visitor<'de> for Named<'_> {
    type Value = Vec<String>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut values = Vec::new();
        while let Some(key) = map.next_key::<String>()? {
            if key.eq_ignore_ascii_case(self.0) && values.len() < 2 {
                values.push(map.next_value()?);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(values)
    }
}
