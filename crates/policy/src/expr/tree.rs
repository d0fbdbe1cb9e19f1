//! One checked expression.

use std::sync::Arc;

use super::facts::Facts;
use super::lower::lower;
use super::node::Node;
use super::parse::parse;
use crate::compiler::Compiler;
use crate::field::{Checked, Field};
use crate::value::{Eval, Type, to_text, weight};

pub struct Expr {
    pub(super) node: Node,
    pub kind: Type,
}

impl Expr {
    pub fn new(text: &str, compiler: &mut Compiler) -> Result<Self, String> {
        compiler.count_expression(text)?;
        let (node, kind) = lower(&parse(text)?, compiler)?;
        Ok(Self { node, kind })
    }

    pub fn read(field: &Field, compiler: &mut Compiler) -> Checked<Self> {
        let text = field.text()?;
        if text.trim_start().starts_with("${") {
            return Err(field.error("is an expression already; remove the ${ and } around it"));
        }
        Self::new(&text, compiler).map_err(|message| field.error(message))
    }

    pub fn condition(field: &Field, compiler: &mut Compiler) -> Checked<Self> {
        let expr = Self::read(field, compiler)?;
        if !expr.kind.may_be(Type::Bool) {
            return Err(field.error(format!(
                "gives {}, not true or false; compare it with something",
                expr.kind.name()
            )));
        }
        Ok(expr)
    }

    pub fn eval(&self, facts: &Facts) -> Eval {
        self.node.eval(facts)
    }

    /// As `${...}` writes it.
    pub fn text(&self, facts: &Facts) -> Eval<Arc<String>> {
        let value = self.eval(facts)?;
        facts.memory.charge(weight(&value))?;
        Ok(to_text(&value))
    }

    /// Whether it is just `req.url.path`, which is decoded, unlike the other parts of the URL.
    pub fn is_path(&self) -> bool {
        matches!(self.node, Node::Variable(("req.url.path", ..)))
    }

    /// Whether it is a variable that starts with the request's path.
    pub fn starts_path(&self) -> bool {
        matches!(
            self.node,
            Node::Variable(("req.url.path" | "req.url.raw_path" | "req.url.uri", ..))
        )
    }
}
