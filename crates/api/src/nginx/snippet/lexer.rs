//! Splits nginx's configuration into directives, with nginx's rules for quotes and comments.

use std::iter::Peekable;
use std::str::Chars;

/// The words of each directive. None is empty. The error continues a sentence about the text.
pub fn directives(text: &str) -> Result<Vec<Vec<String>>, String> {
    let mut input = text.chars().peekable();
    let (mut directives, mut words) = (Vec::new(), Vec::new());
    while let Some(&next) = input.peek() {
        match next {
            _ if next.is_ascii_whitespace() => _ = input.next(),
            '#' => _ = input.find(|it| *it == '\n'),
            ';' => {
                input.next();
                directives.extend((!words.is_empty()).then(|| std::mem::take(&mut words)));
            }
            '{' | '}' => {
                return Err(
                    "has a block, such as if or location; write it as a TrafficPolicy".into(),
                );
            }
            '"' | '\'' => {
                input.next();
                words.push(quoted(&mut input, next)?);
            }
            _ => words.push(bare(&mut input)),
        }
    }
    match words.is_empty() {
        true => Ok(directives),
        false => Err("does not end with a semicolon; add one".into()),
    }
}

fn quoted(input: &mut Peekable<Chars>, quote: char) -> Result<String, String> {
    let mut word = String::new();
    loop {
        match input
            .next()
            .ok_or("has a quote that is not closed; close it")?
        {
            '\\' => unescape(input, &mut word),
            next if next == quote => break,
            next => word.push(next),
        }
    }
    match input.peek() {
        Some(next) if !next.is_ascii_whitespace() && !";{)".contains(*next) => {
            Err("has text right after a closing quote; escape the quote, or add a space".into())
        }
        _ => Ok(word),
    }
}

fn bare(input: &mut Peekable<Chars>) -> String {
    let mut word = String::new();
    let ends = |word: &str, next: char| {
        next.is_ascii_whitespace() || next == ';' || (next == '{' && !word.ends_with('$'))
    };
    while let Some(next) = input.next_if(|it| !ends(&word, *it)) {
        match next {
            '\\' => unescape(input, &mut word),
            _ => word.push(next),
        }
    }
    word
}

fn unescape(input: &mut Peekable<Chars>, word: &mut String) {
    match input.next() {
        Some(next @ ('"' | '\'' | '\\')) => word.push(next),
        Some('n') => word.push('\n'),
        Some('r') => word.push('\r'),
        Some('t') => word.push('\t'),
        other => word.extend(['\\'].into_iter().chain(other)),
    }
}
