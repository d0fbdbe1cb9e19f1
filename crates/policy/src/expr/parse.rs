//! Hands text to the `cel` crate's parser, within limits that keep its recursion shallow.

use std::panic::catch_unwind;

use cel::IdedExpr;
use cel::parser::PrattParser;
use cel::parser::pratt_parser::TokenKind::*;
use cel::parser::pratt_parser::{Lexer, Token};

use crate::error::excerpt;

const MAX_LENGTH: usize = 8192;
const MAX_BRACKETS: usize = 24;
/// A chain such as `a + b + c` or `a.b().c()` makes a tree as deep as it is long, which the parser
/// copies recursively. It balances chains of `&&` and `||`.
const MAX_CHAIN: usize = 128;
/// The parser recurses for each `?:` of a chain, and does not count that against its own limit.
const MAX_CHOICES: usize = 48;

pub fn parse(text: &str) -> Result<IdedExpr, String> {
    let parsed = catch_unwind(|| {
        check_size(text)?;
        PrattParser::new()
            .max_recursion_depth(48)
            .parse(text)
            .map_err(|errors| {
                invalid(&errors.errors.first().map_or_else(String::new, |error| {
                    let message = excerpt(error.msg.trim_start_matches("Syntax error: "));
                    format!(
                        " at line {}, column {}: {message}",
                        error.pos.0.max(1),
                        error.pos.1.max(1)
                    )
                }))
            })
    });
    parsed.unwrap_or_else(|_| Err(invalid("")))
}

/// Where the `}` is that ends an expression which starts `text`.
pub fn closing_brace(text: &str) -> Option<usize> {
    let find = || {
        let mut depth = 0_usize;
        for token in tokens(text) {
            match token.kind {
                TokLeftBrace => depth += 1,
                TokRightBrace if depth == 0 => return Some(token.start),
                TokRightBrace => depth -= 1,
                _ => {}
            }
        }
        None
    };
    catch_unwind(find).ok()?
}

fn check_size(text: &str) -> Result<(), String> {
    if text.len() > MAX_LENGTH {
        return Err(format!(
            "the expression is over {MAX_LENGTH} bytes; split it"
        ));
    }
    let (mut level, mut outer, mut choices) = (Level::default(), Vec::new(), 0);
    for token in tokens(text) {
        match token.kind {
            TokLeftParen | TokLeftBracket | TokLeftBrace => outer.push(std::mem::take(&mut level)),
            TokRightParen | TokRightBracket | TokRightBrace => {
                let inner = level.depth();
                level = outer.pop().unwrap_or_default();
                level.chain += 1;
                level.inner = level.inner.max(inner);
            }
            TokComma | TokLogicalAnd | TokLogicalOr => {
                level = Level {
                    finished: level.depth(),
                    ..Level::default()
                }
            }
            TokQuestion => choices += 1,
            TokWhitespace | TokComment | TokIdent | TokInt | TokString => {}
            _ => level.chain += 1,
        }
        let (limit, what) = if outer.len() > MAX_BRACKETS {
            (MAX_BRACKETS, "nested brackets")
        } else if level.depth() > MAX_CHAIN {
            (MAX_CHAIN, "operators in a chain")
        } else if choices > MAX_CHOICES {
            (MAX_CHOICES, "of `?:`")
        } else {
            continue;
        };
        return Err(format!("the expression has over {limit} {what}; split it"));
    }
    Ok(())
}

/// Every token takes at least one byte.
fn tokens(text: &str) -> impl Iterator<Item = Token> {
    let mut lexer = Lexer::new(text);
    std::iter::repeat_with(move || lexer.lex())
        .take(text.len())
        .take_while(|token| token.kind != TokEnd)
}

fn invalid(cause: &str) -> String {
    format!("the expression is not valid CEL{cause}; correct its syntax")
}

/// An upper estimate of the depth of the tree between one pair of brackets.
#[derive(Default)]
struct Level {
    /// The operators of the current term.
    chain: usize,
    /// The deepest brackets in the current term.
    inner: usize,
    /// The deepest of the earlier terms.
    finished: usize,
}

impl Level {
    fn depth(&self) -> usize {
        self.finished.max(self.chain + self.inner)
    }
}
