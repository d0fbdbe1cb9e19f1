//! Lowers `a.b.c` and `has(a.b.c)`.

use cel::IdedExpr;
use cel::common::ast::Expr;

use super::call::element;
use super::{Lowered, Lowering, constant, dotted, unsupported};
use crate::compiler::Phase;
use crate::error::{excerpt, unknown};
use crate::expr::node::{Node, Operator};
use crate::expr::variables::{self, RESULTS, VARIABLES};
use crate::value::{self, Type, Value};

/// What `type(x)` is compared with.
const TYPES: [&str; 9] = [
    "bool",
    "int",
    "uint",
    "double",
    "string",
    "bytes",
    "list",
    "map",
    "null_type",
];

impl Lowering<'_, '_> {
    pub(super) fn name(&mut self, tree: &IdedExpr) -> Lowered {
        let select = match &tree.expr {
            Expr::Select(select) => select,
            Expr::Ident(name) if self.item.as_ref() == Some(name) => {
                return Ok((Node::Item, Type::Any));
            }
            Expr::Ident(name) if TYPES.contains(&name.as_str()) => {
                return Ok((Node::Constant(name.as_str().into()), Type::Any));
            }
            Expr::Ident(name) => return self.variable(name),
            _ => return Err(unsupported()),
        };
        if let Some(parent) = self.global_name(&select.operand)
            && !self.is_inside_map(&parent)
        {
            let (node, kind) = self.variable(&format!("{parent}.{}", select.field))?;
            return Ok(if select.test {
                (presence(node), Type::Bool)
            } else {
                (node, kind)
            });
        }
        let map = self.typed(&select.operand, Type::Map)?;
        let key = Node::Constant(select.field.as_str().into());
        element(
            if select.test {
                Operator::In
            } else {
                Operator::Index
            },
            map,
            key,
        )
    }

    /// The name that `tree` spells, unless it starts with the loop's variable.
    pub(super) fn global_name(&self, tree: &IdedExpr) -> Option<String> {
        dotted(tree).filter(|name| name.split('.').next() != self.item.as_deref())
    }

    pub(super) fn check_phase(&self, name: &str, first: Phase) -> Result<(), String> {
        if self.compiler.phase < first {
            let (now, first) = (self.compiler.phase.name(), first.name());
            return Err(format!(
                "`{name}` is not known in {now}; move the rule to {first}"
            ));
        }
        Ok(())
    }

    /// Whether what follows `name` is a key, which only a request can tell, and not part of a name.
    fn is_inside_map(&self, name: &str) -> bool {
        let maps = VARIABLES
            .iter()
            .map(|(name, kind, _)| (*name, *kind))
            .chain(RESULTS.iter().copied());
        name.starts_with("vars.")
            || maps
                .filter(|(_, kind)| *kind == Type::Map)
                .any(|(map, _)| name == map || below(name, map).is_some())
    }

    fn variable(&mut self, name: &str) -> Lowered {
        if let Some(variable) = VARIABLES.iter().find(|variable| variable.0 == name) {
            self.check_phase(name, variables::phase(name))?;
            return Ok((Node::Variable(variable), variable.1));
        }
        if let Some(var) = name.strip_prefix("vars.") {
            return match self.compiler.vars.get(var) {
                Some(kind) => Ok((Node::Stored(name.into(), None), *kind)),
                None => Err(format!(
                    "nothing sets `{}` before this; set it with set-vars",
                    excerpt(name)
                )),
            };
        }
        if let Some(lowered) = result(name) {
            self.compiler.reads_results = true;
            return Ok(lowered);
        }
        if name.starts_with("conn.geo") || name.starts_with("conn.client_ip.") {
            let name = excerpt(name);
            return Err(format!(
                "unknown variable `{name}`: there is no data about addresses; use inCidrRanges or an IPPolicy"
            ));
        }
        let known = VARIABLES
            .iter()
            .map(|variable| variable.0)
            .chain(RESULTS.iter().map(|result| result.0));
        Err(unknown("variable", name, known))
    }
}

/// One result, or a map of all that are below `name`.
fn result(name: &str) -> Option<(Node, Type)> {
    if let Some((_, kind)) = RESULTS.iter().find(|result| result.0 == name) {
        let default = match kind {
            Type::Bool => false.into(),
            Type::List => value::list::<Value>([]),
            Type::Map => value::map::<String>([]),
            _ => "".into(),
        };
        return Some((Node::Stored(name.into(), Some(default)), *kind));
    }
    below(name, "actions.ngrok")?;
    let mut keys: Vec<_> = RESULTS
        .iter()
        .filter_map(|result| below(result.0, name)?.split('.').next())
        .collect();
    keys.dedup();
    let entry = |key: &&str| {
        Some([
            constant((*key).into()).0,
            result(&format!("{name}.{key}"))?.0,
        ])
    };
    let entries: Vec<_> = keys.iter().filter_map(entry).collect();
    (!entries.is_empty()).then_some((Node::Map(entries), Type::Map))
}

fn presence(node: Node) -> Node {
    match node {
        Node::Variable(variable) => Node::HasVariable(variable),
        Node::Stored(name, _) => Node::HasStored(name),
        Node::Map(entries) => Node::Logic(
            true,
            entries
                .into_iter()
                .map(|[_, node]| presence(node))
                .collect(),
        ),
        _ => Node::Constant(true.into()),
    }
}

fn below<'a>(name: &'a str, parent: &str) -> Option<&'a str> {
    name.strip_prefix(parent)?.strip_prefix('.')
}
