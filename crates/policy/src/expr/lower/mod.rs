//! Resolves the names in a parsed expression, and checks the types that are known.

mod call;
mod name;

use cel::IdedExpr;
use cel::common::ast::{ComprehensionExpr, EntryExpr, Expr, LiteralValue, MapExpr, operators};

use super::node::{Fold, Loop, Node};
use crate::compiler::Compiler;
use crate::value::{self, Type, Value};

const MAX_DEPTH: usize = 64;

type Lowered = Result<(Node, Type), String>;

struct Lowering<'a, 'c> {
    compiler: &'a mut Compiler<'c>,
    /// The variable of the loop that is being lowered.
    item: Option<String>,
    depth: usize,
}

pub fn lower(tree: &IdedExpr, compiler: &mut Compiler) -> Lowered {
    Lowering {
        compiler,
        item: None,
        depth: 0,
    }
    .lower(tree)
}

impl Lowering<'_, '_> {
    fn lower(&mut self, tree: &IdedExpr) -> Lowered {
        if self.depth == MAX_DEPTH {
            return Err(format!(
                "the expression is over {MAX_DEPTH} operations deep; split it"
            ));
        }
        self.depth += 1;
        let lowered = match &tree.expr {
            Expr::Literal(literal) => Ok(constant(literal_value(literal))),
            Expr::Ident(_) | Expr::Select(_) => self.name(tree),
            Expr::Call(call) => self.call(call),
            Expr::List(list) => self.list(&list.elements),
            Expr::Map(map) => self.map(map),
            Expr::Comprehension(each) => self.comprehension(each),
            Expr::Struct(_) | Expr::Unspecified => Err(unsupported()),
        };
        self.depth -= 1;
        lowered
    }

    fn typed(&mut self, tree: &IdedExpr, wanted: Type) -> Result<Node, String> {
        let (node, found) = self.lower(tree)?;
        if !found.may_be(wanted) {
            return Err(format!(
                "{} stands where {} is needed; compare or convert it",
                found.name(),
                wanted.name()
            ));
        }
        Ok(node)
    }

    fn list(&mut self, items: &[IdedExpr]) -> Lowered {
        let mut nodes = Vec::new();
        for item in items {
            nodes.push(self.lower(item)?.0);
        }
        let literals = nodes.iter().map(|node| match node {
            Node::Constant(value) => Some(value.clone()),
            _ => None,
        });
        Ok(match literals.collect::<Option<Vec<_>>>() {
            Some(values) => constant(value::list(values)),
            None => (Node::List(nodes), Type::List),
        })
    }

    fn map(&mut self, map: &MapExpr) -> Lowered {
        let mut entries = Vec::new();
        for entry in &map.entries {
            let EntryExpr::MapEntry(entry) = &entry.expr else {
                return Err(unsupported());
            };
            entries.push([self.lower(&entry.key)?.0, self.lower(&entry.value)?.0]);
        }
        Ok((Node::Map(entries), Type::Map))
    }

    /// The parser expands each macro into a fold. Its step tells which macro it was.
    fn comprehension(&mut self, each: &ComprehensionExpr) -> Lowered {
        let (filter, step) = match operation(&each.loop_step) {
            Some((operators::CONDITIONAL, [filter, step, _])) => (Some(filter), step),
            _ => (None, &each.loop_step),
        };
        let (fold, body) = match operation(step) {
            Some((operators::LOGICAL_OR, [_, body])) => (Fold::Logic(true), body),
            Some((operators::LOGICAL_AND, [_, body])) => (Fold::Logic(false), body),
            Some((operators::ADD, [_, added])) => match &added.expr {
                Expr::List(list) => (
                    Fold::Collect,
                    list.elements.first().ok_or_else(unsupported)?,
                ),
                _ => (Fold::ExistsOne, added),
            },
            _ => return Err(unsupported()),
        };
        self.each(fold, &each.iter_range, &each.iter_var, filter, body)
    }

    fn each(
        &mut self,
        fold: Fold,
        range: &IdedExpr,
        item: &str,
        filter: Option<&IdedExpr>,
        body: &IdedExpr,
    ) -> Lowered {
        if self.item.is_some() {
            return Err(
                "a loop is inside another; use `in`, or compute the inner one with set-vars"
                    .to_owned(),
            );
        }
        let range = self.lower(range)?.0;
        self.item = Some(item.to_owned());
        let filter = filter
            .map(|filter| self.typed(filter, Type::Bool))
            .transpose()?;
        let (wanted, result) = match fold {
            Fold::Logic(_) => (Type::Bool, Type::Bool),
            Fold::ExistsOne => (Type::Any, Type::Bool),
            Fold::Collect | Fold::SortBy => (Type::Any, Type::List),
        };
        let body = self.typed(body, wanted)?;
        self.item = None;
        Ok((
            Node::Loop(Box::new(Loop {
                fold,
                range,
                filter,
                body,
            })),
            result,
        ))
    }
}

fn constant(value: Value) -> (Node, Type) {
    let kind = Type::of(&value);
    (Node::Constant(value), kind)
}

fn literal_value(literal: &LiteralValue) -> Value {
    match literal {
        LiteralValue::Boolean(value) => Value::Bool(*value.inner()),
        LiteralValue::Bytes(value) => value.inner().to_vec().into(),
        LiteralValue::Double(value) => Value::Float(*value.inner()),
        LiteralValue::Int(value) => Value::Int(*value.inner()),
        LiteralValue::UInt(value) => Value::UInt(*value.inner()),
        LiteralValue::String(value) => value.inner().into(),
        LiteralValue::Null => Value::Null,
    }
}

fn operation(tree: &IdedExpr) -> Option<(&str, &[IdedExpr])> {
    match &tree.expr {
        Expr::Call(call) if call.target.is_none() => Some((&call.func_name, &call.args)),
        _ => None,
    }
}

/// The name that `a.b.c` spells.
fn dotted(mut tree: &IdedExpr) -> Option<String> {
    let mut parts = Vec::new();
    loop {
        match &tree.expr {
            Expr::Select(select) if !select.test && parts.len() < MAX_DEPTH => {
                parts.push(select.field.as_str());
                tree = &select.operand;
            }
            Expr::Ident(name) => {
                parts.push(name);
                parts.reverse();
                return Some(parts.join("."));
            }
            _ => return None,
        }
    }
}

fn unsupported() -> String {
    "the expression uses a form of CEL that is not supported; write it with maps and lists"
        .to_owned()
}
