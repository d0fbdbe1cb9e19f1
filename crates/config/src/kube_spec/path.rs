//! The paths of overlays, such as `a.[key:value].b.[:value]`.

use std::fmt;

use serde_json::Value;

#[derive(Debug, PartialEq)]
pub enum Step {
    Field(String),
    /// `[key:value]`, or `[:value]` in a list of plain values.
    Select {
        key: String,
        value: String,
    },
    /// `[0]`
    Index(usize),
    /// `[-1]`: a new item at the end.
    End,
}

/// A backslash makes the next character ordinary, and so do brackets for the dots inside them.
pub fn parse(path: &str) -> Result<Vec<Step>, String> {
    let mut steps = Vec::new();
    let mut rest = path.trim();
    loop {
        let step;
        (step, rest) = match rest.strip_prefix('[') {
            Some(inside) => selector(inside)?,
            None => match until(rest, &['.', '[']) {
                (name, _) if name.is_empty() => return Err("a step is empty".into()),
                (name, rest) => (Step::Field(name), rest),
            },
        };
        steps.push(step);
        match rest.chars().next() {
            None => return Ok(steps),
            Some('.') => rest = &rest[1..],
            Some('[') => {}
            Some(_) => return Err("a dot must follow \"]\"".into()),
        }
    }
}

fn selector(text: &str) -> Result<(Step, &str), String> {
    let (key, rest) = until(text, &[':', ']']);
    let (value, rest) = match rest.strip_prefix(':').map(|it| until(it, &[']'])) {
        Some((value, rest)) => (Some(value), rest),
        None => (None, rest),
    };
    let rest = rest.strip_prefix(']').ok_or("a \"[\" is not closed")?;
    let step = match (value, key.parse()) {
        (Some(value), _) => Step::Select { key, value },
        (None, Ok(index)) => Step::Index(index),
        (None, Err(_)) if key == "-1" => Step::End,
        (None, Err(_)) => return Err("write a selector as [key:value], [:value] or [0]".into()),
    };
    Ok((step, rest))
}

/// The text before the first unescaped stop, and the rest from that stop on.
fn until<'a>(text: &'a str, stops: &[char]) -> (String, &'a str) {
    let mut word = String::new();
    let mut characters = text.char_indices();
    while let Some((offset, character)) = characters.next() {
        match character {
            '\\' => word.extend(characters.next().map(|(_, escaped)| escaped)),
            _ if stops.contains(&character) => return (word, &text[offset..]),
            _ => word.push(character),
        }
    }
    (word, "")
}

impl Step {
    /// The one item of a list that this step means.
    pub fn position(&self, items: &[Value]) -> Result<usize, String> {
        let is_meant = |index: usize| match self {
            Self::Select { key, value } => match selected(&items[index], key) {
                Value::String(text) => text == value,
                plain @ (Value::Number(_) | Value::Bool(_)) => *value == format!("{plain}"),
                _ => false,
            },
            Self::Index(wanted) => index == *wanted,
            Self::Field(_) | Self::End => false,
        };
        let found: Vec<_> = (0..items.len()).filter(|&it| is_meant(it)).collect();
        match found[..] {
            [index] => Ok(index),
            [] => Err(format!("no item is {self}")),
            [first, ..] => Err(format!(
                "several items are {self}; pick one, as in [{first}]"
            )),
        }
    }
}

fn selected<'a>(item: &'a Value, key: &str) -> &'a Value {
    if key.is_empty() { item } else { &item[key] }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Field(name) => write!(f, "{}", name.escape_debug()),
            Self::Select { key, value } => {
                write!(f, "[{}:{}]", key.escape_debug(), value.escape_debug())
            }
            Self::Index(index) => write!(f, "[{index}]"),
            Self::End => write!(f, "[-1]"),
        }
    }
}
