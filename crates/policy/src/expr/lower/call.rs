//! Lowers operators and calls.

use std::cmp::Ordering;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr, LiteralValue, operators as op};

use super::{Lowered, Lowering, constant, operation};
use crate::cidrs::{self, Cidrs};
use crate::error::{excerpt, unknown};
use crate::expr::functions::{FUNCTIONS, Function};
use crate::expr::library;
use crate::expr::node::{Fold, Node, Operator};
use crate::pattern::PatternCache;
use crate::value::{Type, Value, as_list, as_str, to_text};

const ARITHMETIC: [&str; 6] = [
    op::ADD,
    op::SUBSTRACT,
    op::MULTIPLY,
    op::DIVIDE,
    op::MODULO,
    op::NEGATE,
];

impl Lowering<'_, '_> {
    pub(super) fn call(&mut self, call: &CallExpr) -> Lowered {
        let name = call.func_name.as_str();
        let Some(target) = call.target.as_deref() else {
            return self.operator(name, &call.args);
        };
        if let Some(namespace) = self.global_name(target) {
            let name = format!("{namespace}.{name}");
            if name == "secrets.get" {
                return self.secret(&call.args);
            }
            if FUNCTIONS.iter().any(|function| {
                function
                    .global
                    .split_once('.')
                    .is_some_and(|parts| parts.0 == namespace)
            }) {
                return self.function(&name, None, &call.args);
            }
        }
        match (name, &call.args[..]) {
            ("matches", [pattern]) => self.matches(target, pattern),
            (
                "sortBy",
                [
                    IdedExpr {
                        expr: Expr::Ident(item),
                        ..
                    },
                    key,
                ],
            ) => self.each(Fold::SortBy, target, item, None, key),
            _ => self.function(name, Some(target), &call.args),
        }
    }

    fn operator(&mut self, name: &str, operands: &[IdedExpr]) -> Lowered {
        match (name, operands) {
            (op::LOGICAL_OR | op::LOGICAL_AND, _) => self.logic(name, operands),
            (op::LOGICAL_NOT, [operand]) => Ok((
                Node::Not(Box::new(self.typed(operand, Type::Bool)?)),
                Type::Bool,
            )),
            (op::CONDITIONAL, [test, yes, no]) => self.choice(test, yes, no),
            (op::EQUALS | op::NOT_EQUALS, [a, b]) => {
                self.compare(Operator::Equal(name == op::EQUALS), a, b)
            }
            (op::LESS, [a, b]) => self.compare(Operator::Order(Ordering::is_lt), a, b),
            (op::LESS_EQUALS, [a, b]) => self.compare(Operator::Order(Ordering::is_le), a, b),
            (op::GREATER, [a, b]) => self.compare(Operator::Order(Ordering::is_gt), a, b),
            (op::GREATER_EQUALS, [a, b]) => self.compare(Operator::Order(Ordering::is_ge), a, b),
            (op::IN, [key, container]) => self.lookup(Operator::In, container, key),
            (op::INDEX, [container, key]) => self.lookup(Operator::Index, container, key),
            ("matches", [text, pattern]) => self.matches(text, pattern),
            _ => match ARITHMETIC.iter().find(|operator| **operator == name) {
                Some(name) => self.arithmetic(name, operands),
                None => self.function(name, None, operands),
            },
        }
    }

    /// A chain of one operator becomes one node, so that its length is not depth.
    fn logic(&mut self, name: &str, operands: &[IdedExpr]) -> Lowered {
        let mut terms = Vec::new();
        let mut pending: Vec<_> = operands.iter().rev().collect();
        while let Some(term) = pending.pop() {
            match operation(term) {
                Some((inner, operands)) if inner == name => pending.extend(operands.iter().rev()),
                _ => terms.push(self.typed(term, Type::Bool)?),
            }
        }
        Ok((Node::Logic(name == op::LOGICAL_OR, terms), Type::Bool))
    }

    fn choice(&mut self, test: &IdedExpr, yes: &IdedExpr, no: &IdedExpr) -> Lowered {
        let test = self.typed(test, Type::Bool)?;
        let (yes, no) = (self.lower(yes)?, self.lower(no)?);
        let kind = if yes.1 == no.1 { yes.1 } else { Type::Any };
        Ok((Node::Choice(Box::new([test, yes.0, no.0])), kind))
    }

    fn compare(&mut self, operator: Operator, a: &IdedExpr, b: &IdedExpr) -> Lowered {
        let (a, b) = (self.lower(a)?, self.lower(b)?);
        check_comparable(a.1, b.1)?;
        Ok((Node::Binary(operator, Box::new([a.0, b.0])), Type::Bool))
    }

    fn lookup(&mut self, operator: Operator, tree: &IdedExpr, key: &IdedExpr) -> Lowered {
        let (container, kind) = self.lower(tree)?;
        if !kind.may_be(Type::List) && !kind.may_be(Type::Map) {
            return Err(format!(
                "{} has no elements; for a part of a string, use contains()",
                kind.name()
            ));
        }
        let (key, key_kind) = self.lower(key)?;
        if let (Operator::In, Node::Constant(Value::List(items))) = (operator, &container) {
            items
                .iter()
                .try_for_each(|item| check_comparable(key_kind, Type::of(item)))?;
        }
        element(operator, container, key)
    }

    fn arithmetic(&mut self, name: &'static str, operands: &[IdedExpr]) -> Lowered {
        let (mut nodes, mut kinds) = (Vec::new(), Vec::new());
        for operand in operands {
            let (node, kind) = self.lower(operand)?;
            nodes.push(node);
            kinds.push(kind);
        }
        let kind = match kinds[..] {
            [Type::Timestamp | Type::Duration | Type::Any, ..] | [_, Type::Any] => Type::Any,
            [a, b] if a != b => {
                let (name, a, b) = (name.trim_matches('_'), a.name(), b.name());
                return Err(format!(
                    "`{name}` cannot join {a} and {b}; convert one with string() or int()"
                ));
            }
            [kind, ..] => kind,
            [] => Type::Any,
        };
        Ok((
            Node::Arithmetic(
                Box::new(library::Call::new(name, false, nodes.len())),
                nodes,
            ),
            kind,
        ))
    }

    fn matches(&mut self, text: &IdedExpr, pattern: &IdedExpr) -> Lowered {
        let (text, pattern) = (
            self.typed(text, Type::Text)?,
            self.typed(pattern, Type::Text)?,
        );
        let node = match pattern.constant() {
            Some(pattern) => Node::Matches(
                Box::new(text),
                Box::new(self.compiler.pattern(as_str(pattern)?)?),
            ),
            None => Node::MatchesComputed(Box::new([text, pattern]), PatternCache::default()),
        };
        Ok((node, Type::Bool))
    }

    fn secret(&mut self, arguments: &[IdedExpr]) -> Lowered {
        let text = |argument: &IdedExpr| match &argument.expr {
            Expr::Literal(LiteralValue::String(text)) => Some(text.inner().to_owned()),
            _ => None,
        };
        let texts: Option<Vec<_>> = arguments.iter().map(text).collect();
        let Some([name, key]) = texts.and_then(|texts| <[String; 2]>::try_from(texts).ok()) else {
            return Err(
                "secrets.get needs two quoted names; write secrets.get('NAME', 'KEY')".to_owned(),
            );
        };
        let value = self.compiler.secret(&name)?.map(|data| {
            let problem =
                |problem| format!("the key `{}` of Secret {name} {problem}", excerpt(&key));
            let bytes = data
                .get(&key)
                .ok_or_else(|| problem("is missing; add it"))?;
            let text =
                str::from_utf8(bytes).map_err(|_| problem("is not UTF-8; store text in it"))?;
            // A Secret that was made from a file has what the editor put around the text.
            Ok::<Value, String>(
                text.trim_start_matches('\u{feff}')
                    .trim_end_matches(['\r', '\n'])
                    .into(),
            )
        });
        let value = value.transpose()?;
        Ok((Node::Secret { name, key, value }, Type::Text))
    }

    fn function(
        &mut self,
        name: &str,
        receiver: Option<&IdedExpr>,
        arguments: &[IdedExpr],
    ) -> Lowered {
        let function = find(name, receiver.is_some(), arguments.len())?;
        self.check_phase(name, function.phase)?;
        let mut nodes = Vec::new();
        for argument in receiver.into_iter().chain(arguments) {
            nodes.push(match name {
                "startsWith" | "endsWith" | "contains" => self.typed(argument, Type::Text)?,
                _ => self.lower(argument)?.0,
            });
        }
        specialise(function, receiver.is_some(), nodes)
    }
}

fn find(name: &str, is_method: bool, count: usize) -> Result<&'static Function, String> {
    let name_of = |function: &Function| {
        if is_method {
            function.method
        } else {
            function.global
        }
    };
    let Some(function) = FUNCTIONS.iter().find(|function| name_of(function) == name) else {
        let known = FUNCTIONS
            .iter()
            .map(name_of)
            .filter(|name| !name.is_empty());
        return Err(unknown("function", name, known.chain(["matches"])));
    };
    let receiver = usize::from(is_method);
    if !function.arity.contains(&(count + receiver)) {
        let (min, max) = (
            function.arity.start() - receiver,
            function.arity.end() - receiver,
        );
        let wanted = if min == max {
            min.to_string()
        } else {
            format!("{min} to {max}")
        };
        return Err(format!("`{name}` has {count} arguments; give it {wanted}"));
    }
    Ok(function)
}

/// `container[key]`, or `key in container`.
pub(super) fn element(operator: Operator, container: Node, key: Node) -> Lowered {
    let name = match container {
        Node::Variable((name, ..)) => name,
        _ => "",
    };
    let (is_header, is_response) = (name.ends_with(".headers"), name.starts_with("res."));
    let holds_lists = is_header || name.ends_with(".cookies") || name.ends_with(".query_params");
    match (operator, &key) {
        (Operator::In, _) if is_header => {
            let function = find(
                if is_response {
                    "hasResHeader"
                } else {
                    "hasReqHeader"
                },
                false,
                1,
            )?;
            Ok((Node::Call(function, None, vec![key]), Type::Bool))
        }
        (Operator::In, _) => Ok((
            Node::Binary(operator, Box::new([key, container])),
            Type::Bool,
        )),
        (_, Node::Constant(Value::String(header))) if is_header => Ok((
            Node::Header(is_response, header.as_str().into()),
            Type::List,
        )),
        _ => Ok((
            Node::Binary(operator, Box::new([container, key])),
            if holds_lists { Type::List } else { Type::Any },
        )),
    }
}

/// Parses literal ranges and times now, so that a mistake in one is found before any request.
fn specialise(function: &'static Function, is_method: bool, mut nodes: Vec<Node>) -> Lowered {
    let name = if is_method {
        function.method
    } else {
        function.global
    };
    let call = function
        .body
        .is_none()
        .then(|| Box::new(library::Call::new(name, is_method, nodes.len())));
    match (name, &nodes[..], &call) {
        ("inCidrRange" | "inCidrRanges", [_, Node::Constant(ranges)], _) => {
            let parse = |range| {
                let text = to_text(range);
                cidrs::parse(&text).map_err(|error| format!("`{}` {error}", excerpt(&text)))
            };
            let ranges = as_list(ranges).unwrap_or(std::slice::from_ref(ranges));
            let cidrs = Cidrs::new(ranges.iter().map(parse).collect::<Result<_, _>>()?);
            Ok((
                Node::InCidrs(Box::new(nodes.swap_remove(0)), cidrs),
                Type::Bool,
            ))
        }
        ("timestamp" | "duration", [Node::Constant(text)], Some(call)) => {
            let value = call.run(std::slice::from_ref(text)).map_err(|_| {
                let example = if name == "duration" {
                    "1h30m"
                } else {
                    "2030-01-31T08:00:00Z"
                };
                format!(
                    "`{}` is not a {name}; write one such as '{example}'",
                    excerpt(&to_text(text))
                )
            });
            Ok(constant(value?))
        }
        _ => Ok((Node::Call(function, call, nodes), function.returns)),
    }
}

/// In CEL such a comparison is just false, which would turn a guard off without a word.
fn check_comparable(a: Type, b: Type) -> Result<(), String> {
    if a.may_be(b) {
        return Ok(());
    }
    let remedy = if a == Type::List || b == Type::List {
        "use `in`, or take an element with [0]"
    } else {
        "add or remove quotes, or convert one side"
    };
    Err(format!(
        "{} is compared with {}; {remedy}",
        a.name(),
        b.name()
    ))
}
