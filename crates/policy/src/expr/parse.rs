//! Hands text to the `cel` crate's parser, within limits that keep its recursion shallow.

use std::panic::catch_unwind;

use cel::IdedExpr;
use cel::parser::PrattParser;

use crate::error::excerpt;

const MAX_LENGTH: usize = 8192;
const MAX_BRACKETS: usize = 24;
/// A chain such as `a + b + c` is as deep as it is long.
const MAX_OPERATORS: usize = 1024;

pub fn parse(text: &str) -> Result<IdedExpr, String> {
    check_size(text)?;
    let parsed = catch_unwind(|| PrattParser::new().max_recursion_depth(48).parse(text));
    let errors = match parsed {
        Ok(Ok(tree)) => return Ok(tree),
        Ok(Err(errors)) => errors.errors,
        Err(_) => Vec::new(),
    };
    let cause = errors.first().map_or_else(String::new, |error| {
        let message = excerpt(error.msg.trim_start_matches("Syntax error: "));
        format!(
            " at line {}, column {}: {message}",
            error.pos.0.max(1),
            error.pos.1.max(1)
        )
    });
    Err(format!(
        "the expression is not valid CEL{cause}; correct its syntax"
    ))
}

/// Where the `}` is that ends an expression which starts `text`.
pub fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 0_usize;
    for (index, byte) in code(text) {
        match byte {
            b'{' => depth += 1,
            b'}' if depth == 0 => return Some(index),
            b'}' => depth -= 1,
            _ => {}
        }
    }
    None
}

fn check_size(text: &str) -> Result<(), String> {
    if text.len() > MAX_LENGTH {
        return Err(format!(
            "the expression is over {MAX_LENGTH} bytes; split it"
        ));
    }
    let (mut depth, mut operators) = (0_usize, 0);
    for (index, byte) in code(text) {
        match byte {
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        let is_in = text.as_bytes()[index..].starts_with(b"in");
        operators += usize::from(is_in || b"([{+-*/%!?.<>=".contains(&byte));
        if depth > MAX_BRACKETS {
            return Err(format!(
                "the expression nests over {MAX_BRACKETS} brackets; split it"
            ));
        }
        if operators > MAX_OPERATORS {
            return Err(format!(
                "the expression has over {MAX_OPERATORS} operators; split it"
            ));
        }
    }
    Ok(())
}

/// The bytes outside strings and comments, with their positions.
fn code(text: &str) -> impl Iterator<Item = (usize, u8)> {
    let bytes = text.as_bytes();
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            match *bytes.get(at..)? {
                [] => return None,
                [b'/', b'/', ..] => at += bytes[at..].iter().position(|byte| *byte == b'\n')?,
                [b'\'' | b'"', ..] => at = string_end(bytes, at)?,
                [byte, ..] => {
                    at += 1;
                    return Some((at - 1, byte));
                }
            }
        }
    })
}

fn string_end(bytes: &[u8], start: usize) -> Option<usize> {
    let is_raw = matches!(
        bytes[..start],
        [.., b'r' | b'R'] | [.., b'r' | b'R', b'b' | b'B']
    );
    let triple = [bytes[start]; 3];
    let quote = if bytes[start..].starts_with(&triple) {
        &triple[..]
    } else {
        &triple[..1]
    };
    let mut at = start + quote.len();
    while !bytes.get(at..)?.starts_with(quote) {
        at += if !is_raw && bytes.get(at) == Some(&b'\\') {
            2
        } else {
            1
        };
    }
    Some(at + quote.len())
}
