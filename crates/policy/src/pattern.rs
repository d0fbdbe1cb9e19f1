//! Regular expressions with a known cost.

use std::sync::{Arc, Mutex, PoisonError};

use regex::bytes::{Regex, RegexBuilder};

use crate::state::Memory;
use crate::value::Eval;

const MAX_LENGTH: usize = 8192;
/// The crate does not tell a pattern's compiled size, so these limits are tried in turn.
const SIZES: [usize; 4] = [4 << 10, 16 << 10, 64 << 10, 256 << 10];
const MAX_GROUPS: usize = 64;
const CACHED: usize = 16;

pub struct Pattern {
    pub regex: Regex,
    /// At least its compiled size.
    pub size: usize,
}

/// The latest patterns that were put together from requests.
#[derive(Default)]
pub struct PatternCache(Mutex<Vec<Arc<Pattern>>>);

impl Pattern {
    /// It matches bytes, so `\w` and `\d` are ASCII as in RE2, and small. The error does not quote `text`.
    pub fn new(text: &str) -> Result<Self, String> {
        if text.len() > MAX_LENGTH {
            return Err(format!(
                "the regular expression is over {MAX_LENGTH} bytes; split it"
            ));
        }
        // Folding the case of a Unicode class takes milliseconds, before any size limit applies.
        let sets_unicode = |rest: &str| {
            rest.chars()
                .take_while(char::is_ascii_alphabetic)
                .any(|c| c == 'u')
        };
        if text
            .replace(char::is_whitespace, "")
            .split("(?")
            .skip(1)
            .any(sets_unicode)
        {
            return Err("the flag `u` is not supported; remove it".to_owned());
        }
        for size in SIZES {
            let mut builder = RegexBuilder::new(text);
            builder
                .unicode(false)
                // A decoded path may have a line break, which must not escape `^/admin/.*$`.
                .dot_matches_new_line(true)
                .nest_limit(32)
                .size_limit(size)
                .dfa_size_limit(256 << 10);
            match builder.build() {
                // A search keeps the position of each group for each state.
                Ok(regex) if regex.captures_len() > MAX_GROUPS + 1 => {
                    return Err(format!(
                        "the regular expression has over {MAX_GROUPS} groups; write some as (?:...)"
                    ));
                }
                Ok(regex) => return Ok(Self { regex, size }),
                Err(regex::Error::CompiledTooBig(_)) => {}
                Err(error) => {
                    let error = error.to_string();
                    let cause = error
                        .lines()
                        .last()
                        .unwrap_or_default()
                        .trim_start_matches("error: ");
                    return Err(format!(
                        "the regular expression is not valid: {cause}; use RE2's syntax"
                    ));
                }
            }
        }
        Err(
            "the regular expression is too large; lower its repetition counts, or split it"
                .to_owned(),
        )
    }

    /// Of the slowest search in so many bytes.
    pub fn cost(&self, length: usize) -> usize {
        length.saturating_mul(self.size / 64)
    }
}

impl PatternCache {
    pub fn get(&self, text: &str, memory: &Memory) -> Eval<Arc<Pattern>> {
        let cache = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pattern) = cache()
            .iter()
            .find(|pattern| pattern.regex.as_str() == text)
        {
            return Ok(pattern.clone());
        }
        memory.charge(text.len().saturating_mul(1024))?;
        let pattern = Pattern::new(text);
        memory.charge(32 * pattern.as_ref().map_or(256 << 10, |pattern| pattern.size))?;
        let pattern = Arc::new(pattern?);
        let mut cache = cache();
        cache.truncate(CACHED - 1);
        cache.insert(0, pattern.clone());
        Ok(pattern)
    }
}
