//! A regular expression, and the text that replaces what it matches.

use regex::bytes::Captures;

use super::url;
use crate::compiler::Compiler;
use crate::expr::{Facts, Part, Template};
use crate::field::{Checked, Field, Object};
use crate::pattern::{Pattern, PatternCache};
use crate::value::Eval;

pub struct Substitution {
    from: Option<Matcher>,
    pub to: Template,
}

enum Matcher {
    Constant(Pattern),
    Computed(Template, PatternCache),
}

pub struct Substituted {
    pub url: String,
    /// The first match, and its groups.
    pub matches: Vec<String>,
}

impl Substitution {
    pub fn read(config: &Object, compiler: &mut Compiler) -> Checked<Self> {
        let from = config.optional("from", |field| Matcher::read(field, compiler))?;
        let field = config.require("to", "what to put in the URL")?;
        let to = Template::read(&field, compiler)?;
        if let Some(Matcher::Constant(pattern)) = &from {
            let texts = to.parts.iter().filter_map(|part| match part {
                Part::Text(text) => Some(text.replace("$$", "")),
                Part::Value(_) => None,
            });
            for text in texts {
                let mut groups = text
                    .split('$')
                    .skip(1)
                    .filter_map(|rest| reference(rest).parse::<usize>().ok());
                if let Some(group) = groups.find(|group| *group >= pattern.regex.captures_len()) {
                    return Err(field.error(format!(
                        "`from` has no group ${group}; add it, or write $$ for a dollar sign"
                    )));
                }
            }
        }
        Ok(Self { from, to })
    }

    /// Replaces every match. `None` if there is none.
    pub fn apply(&self, url: &str, facts: &Facts) -> Eval<Option<Substituted>> {
        let computed;
        let pattern = match &self.from {
            None => {
                return Ok(Some(Substituted {
                    url: url::render(&self.to, facts)?,
                    matches: vec![url.to_owned()],
                }));
            }
            Some(Matcher::Constant(pattern)) => pattern,
            Some(Matcher::Computed(template, cache)) => {
                let text = template.render_with(facts, |out, value, _| {
                    out.push_str(&regex::escape(value));
                    Ok(())
                })?;
                computed = cache.get(&text, facts.memory)?;
                &computed
            }
        };
        let bytes = url.as_bytes();
        // `/api` is meant for the path, and must not match in `https://api.example.com`.
        let second_slash = url.find("://").map(|colon| colon + 2);
        let mut result = Substituted {
            url: String::new(),
            matches: Vec::new(),
        };
        let (mut copied, mut at) = (0, 0);
        while at <= bytes.len() {
            facts.memory.charge(pattern.cost(bytes.len() - at))?;
            let Some(captures) = pattern.regex.captures_at(bytes, at) else {
                break;
            };
            let found = captures.get_match();
            if Some(found.start()) == second_slash
                || found.is_empty() && found.start() == copied && at > 0
            {
                at = found.start() + 1;
                continue;
            }
            url::push_text(&mut result.url, &bytes[copied..found.start()]);
            self.expand(&captures, pattern, facts, &mut result.url)?;
            if result.matches.is_empty() {
                facts.memory.charge(captures.len() * found.len())?;
                result.matches = (0..captures.len())
                    .map(|index| String::from_utf8_lossy(group(&captures, index)).into_owned())
                    .collect();
            }
            (copied, at) = (found.end(), found.end() + usize::from(found.is_empty()));
        }
        url::push_text(&mut result.url, &bytes[copied..]);
        Ok((!result.matches.is_empty()).then_some(result))
    }

    /// A `$1` counts only in the author's text, never in a value.
    fn expand(
        &self,
        captures: &Captures,
        pattern: &Pattern,
        facts: &Facts,
        out: &mut String,
    ) -> Eval<()> {
        for part in &self.to.parts {
            let mut rest = match part {
                Part::Text(text) => text.as_str(),
                Part::Value(expr) => {
                    url::push_value(out, &expr.text(facts)?, expr, facts)?;
                    continue;
                }
            };
            facts.memory.charge(rest.len())?;
            while let Some((text, after)) = rest.split_once('$') {
                url::push_text(out, text.as_bytes());
                let name = reference(after);
                let index = name.parse().ok().or_else(|| {
                    pattern
                        .regex
                        .capture_names()
                        .position(|known| known == Some(name))
                });
                let (bytes, after) = match index {
                    Some(index) => (group(captures, index), &after[name.len()..]),
                    None => (&b"$"[..], after.strip_prefix('$').unwrap_or(after)),
                };
                facts.memory.charge(bytes.len())?;
                url::push_text(out, bytes);
                rest = after;
            }
            url::push_text(out, rest.as_bytes());
        }
        Ok(())
    }
}

impl Matcher {
    fn read(field: &Field, compiler: &mut Compiler) -> Checked<Self> {
        let template = Template::read(field, compiler)?;
        // Values are matched as text, so any text can stand in for them to check the rest.
        let parts = template.parts.iter().map(|part| match part {
            Part::Text(text) => text.as_str(),
            Part::Value(_) => "1",
        });
        let pattern = compiler
            .pattern(&parts.collect::<String>())
            .map_err(|message| field.error(message))?;
        Ok(match template.text() {
            Some(_) => Self::Constant(pattern),
            None => Self::Computed(template, PatternCache::default()),
        })
    }
}

/// Empty if it took no part in the match.
pub fn group<'a>(captures: &Captures<'a>, index: usize) -> &'a [u8] {
    captures.get(index).map_or(&[], |group| group.as_bytes())
}

/// The number or the name that follows a dollar sign.
fn reference(text: &str) -> &str {
    let is_number = text.starts_with(|first: char| first.is_ascii_digit());
    let is_part =
        |c: char| c.is_ascii_digit() || !is_number && (c.is_ascii_alphabetic() || c == '_');
    &text[..text.find(|c| !is_part(c)).unwrap_or(text.len())]
}
