//! Text with `${...}` in it.

use std::borrow::Cow;

use super::facts::Facts;
use super::node::Node;
use super::parse::closing_brace;
use super::tree::Expr;
use crate::compiler::Compiler;
use crate::field::{Checked, Field};
use crate::value::{Eval, Type, Value, to_text, weight};

/// An expression that gives a dollar sign.
const DOLLAR: &str = "${'$'}";

pub struct Template {
    /// No two texts are adjacent.
    pub parts: Vec<Part>,
}

pub enum Part {
    /// What the policy's author wrote, which may be markup.
    Text(String),
    /// What must stay data.
    Value(Expr),
}

/// Turns users' text into a value in which `${` starts no expression.
pub fn literal(text: &str) -> String {
    let text = text.replace("${", &format!("{DOLLAR}{{"));
    // The caller may append a brace.
    match text.strip_suffix('$') {
        Some(rest) => format!("{rest}{DOLLAR}"),
        None => text,
    }
}

impl Template {
    pub fn read(field: &Field, compiler: &mut Compiler) -> Checked<Self> {
        Self::new(&field.text()?, compiler).map_err(|message| field.error(message))
    }

    /// All of it, if it has no expression.
    pub fn text(&self) -> Option<&str> {
        match &self.parts[..] {
            [] => Some(""),
            [Part::Text(text)] => Some(text),
            _ => None,
        }
    }

    /// All of it, if it has only text and Secrets that have been read. No message may quote it.
    pub fn constant(&self) -> Option<String> {
        let mut all = String::new();
        for part in &self.parts {
            match part {
                Part::Text(text) => all.push_str(text),
                Part::Value(expr) => all.push_str(&to_text(expr.node.constant()?)),
            }
        }
        Some(all)
    }

    pub fn depends_on_request(&self) -> bool {
        let is_fixed = |node: &Node| matches!(node, Node::Constant(_) | Node::Secret { .. });
        self.parts
            .iter()
            .any(|part| matches!(part, Part::Value(expr) if !is_fixed(&expr.node)))
    }

    /// The Secret's name and key, if it is just one `secrets.get`.
    pub fn secret(&self) -> Option<(&str, &str)> {
        match &self.parts[..] {
            [
                Part::Value(Expr {
                    node: Node::Secret { name, key, .. },
                    ..
                }),
            ] => Some((name, key)),
            _ => None,
        }
    }

    pub fn kind(&self) -> Type {
        match &self.parts[..] {
            [Part::Value(expr)] => expr.kind,
            _ => Type::Text,
        }
    }

    /// A lone expression keeps its type.
    pub fn value(&self, facts: &Facts) -> Eval {
        let value = match &self.parts[..] {
            [Part::Value(expr)] => expr.eval(facts)?,
            _ => self.render(facts)?.into_owned().into(),
        };
        facts.memory.charge(weight(&value))?;
        Ok(value)
    }

    pub fn render(&self, facts: &Facts) -> Eval<Cow<'_, str>> {
        self.render_with(facts, |out, value, _| {
            out.push_str(value);
            Ok(())
        })
    }

    /// `write` appends the text of one expression, escaped for the place where it goes.
    pub fn render_with(
        &self,
        facts: &Facts,
        mut write: impl FnMut(&mut String, &str, &Expr) -> Eval<()>,
    ) -> Eval<Cow<'_, str>> {
        if let Some(text) = self.text() {
            return Ok(Cow::Borrowed(text));
        }
        let mut out = String::new();
        for part in &self.parts {
            match part {
                Part::Text(text) => out.push_str(text),
                Part::Value(expr) => write(&mut out, &expr.text(facts)?, expr)?,
            }
        }
        Ok(Cow::Owned(out))
    }

    fn new(mut rest: &str, compiler: &mut Compiler) -> Result<Self, String> {
        let mut template = Self { parts: Vec::new() };
        while let Some((text, inside)) = rest.split_once("${") {
            template.push_text(text);
            let end = closing_brace(inside).ok_or_else(|| {
                format!("a ${{ is not closed; add the }}, or write {DOLLAR}{{ for the text itself")
            })?;
            let expr = Expr::new(&inside[..end], compiler)?;
            match &expr.node {
                Node::Constant(Value::String(text)) => template.push_text(text),
                _ => template.parts.push(Part::Value(expr)),
            }
            rest = &inside[end + 1..];
        }
        template.push_text(rest);
        Ok(template)
    }

    fn push_text(&mut self, text: &str) {
        match self.parts.last_mut() {
            _ if text.is_empty() => {}
            Some(Part::Text(last)) => last.push_str(text),
            _ => self.parts.push(Part::Text(text.to_owned())),
        }
    }
}
