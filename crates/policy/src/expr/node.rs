//! An expression whose names are resolved, and its evaluation.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::Arc;

use cel::objects::Map;

use super::facts::Facts;
use super::functions::{self, Function};
use super::variables::{self, Variable};
use super::{library, message};
use crate::cidrs::Cidrs;
use crate::error::excerpt;
use crate::pattern::{Pattern, PatternCache};
use crate::value::{self, Eval, STEP, Value, as_bool, as_key, as_str, weight, wrong_type};

/// A call into the `cel` crate copies its arguments and searches its overloads.
const LIBRARY_CALL: usize = 16 * STEP;

pub enum Node {
    Constant(Value),
    /// The value is `None` where Secrets are not read.
    Secret {
        name: String,
        key: String,
        value: Option<Value>,
    },
    Variable(&'static Variable),
    HasVariable(&'static Variable),
    /// `req.headers['name']`, or of `res` if true, without building the map of all headers.
    Header(bool, Box<str>),
    /// One of `vars.*` or `actions.*`, and what it is until it is set.
    Stored(Box<str>, Option<Value>),
    HasStored(Box<str>),
    /// The variable of the loop around it. Loops do not nest, so there is only one.
    Item,
    List(Vec<Node>),
    Map(Vec<[Node; 2]>),
    Not(Box<Node>),
    /// `||` if the first is true, else `&&`.
    Logic(bool, Vec<Node>),
    Choice(Box<[Node; 3]>),
    Binary(Operator, Box<[Node; 2]>),
    Arithmetic(Box<library::Call>, Vec<Node>),
    Call(&'static Function, Option<Box<library::Call>>, Vec<Node>),
    Matches(Box<Node>, Box<Pattern>),
    MatchesComputed(Box<[Node; 2]>, PatternCache),
    InCidrs(Box<Node>, Cidrs),
    Loop(Box<Loop>),
}

#[derive(Clone, Copy)]
pub enum Operator {
    Equal(bool),
    Order(fn(Ordering) -> bool),
    In,
    Index,
}

pub struct Loop {
    pub fold: Fold,
    pub range: Node,
    pub filter: Option<Node>,
    pub body: Node,
}

#[derive(Clone, Copy)]
pub enum Fold {
    /// `exists` if true, else `all`.
    Logic(bool),
    ExistsOne,
    Collect,
    SortBy,
}

struct Evaluator<'a> {
    facts: &'a Facts<'a>,
    item: &'a Value,
}

impl Node {
    pub fn eval(&self, facts: &Facts) -> Eval {
        Evaluator {
            facts,
            item: &Value::Null,
        }
        .eval(self)
    }

    /// Its value, if that is the same for every request.
    pub fn constant(&self) -> Option<&Value> {
        match self {
            Self::Constant(value) => Some(value),
            Self::Secret { value, .. } => value.as_ref(),
            _ => None,
        }
    }
}

impl Evaluator<'_> {
    fn eval(&self, node: &Node) -> Eval {
        let Facts {
            memory, document, ..
        } = *self.facts;
        memory.charge(STEP)?;
        match node {
            Node::Constant(value) => Ok(value.clone()),
            Node::Secret { value, .. } => value
                .clone()
                .ok_or_else(|| "the Secret has not been read".to_owned()),
            Node::Variable(variable) => {
                memory.charge(variables::cost(variable, self.facts))?;
                self.charged(variables::read(variable, self.facts))
            }
            Node::HasVariable(variable) => {
                memory.charge(variables::cost(variable, self.facts))?;
                self.is_some(variable.2(self.facts))
            }
            Node::Header(is_response, name) => self.charged(self.header(*is_response, name)),
            Node::Stored(name, default) => self.stored(name, default.as_ref()),
            Node::HasStored(name) => Ok(memory.get(document, name).is_some().into()),
            Node::Item => Ok(self.item.clone()),
            Node::List(items) => self.all(items).map(value::list),
            Node::Map(entries) => self.map(entries),
            Node::Not(operand) => self.test(operand).map(|value| (!value).into()),
            Node::Logic(decisive, terms) => {
                decide(*decisive, terms.iter().map(|term| self.test(term)))
            }
            Node::Choice(nodes) => self.eval(&nodes[if self.test(&nodes[0])? { 1 } else { 2 }]),
            Node::Binary(operator, operands) => self.binary(*operator, operands),
            Node::Arithmetic(call, operands) => self.arithmetic(call, operands),
            Node::Call(function, call, arguments) => {
                self.call(function, call.as_deref(), arguments)
            }
            Node::Matches(text, pattern) => self.matches(text, pattern),
            Node::MatchesComputed(nodes, cache) => self.matches_computed(nodes, cache),
            Node::InCidrs(address, cidrs) => self.in_cidrs(address, cidrs),
            Node::Loop(each) => self.run_loop(each),
        }
    }

    fn test(&self, node: &Node) -> Eval<bool> {
        as_bool(&self.eval(node)?)
    }

    /// Whatever builds or walks a value pays for all of it, so doubling one soon runs out.
    fn charged(&self, result: Eval) -> Eval {
        let value = result?;
        self.facts.memory.charge(weight(&value))?;
        Ok(value)
    }

    fn all(&self, nodes: &[Node]) -> Eval<Vec<Value>> {
        nodes
            .iter()
            .map(|node| self.charged(self.eval(node)))
            .collect()
    }

    fn is_some(&self, value: Option<Value>) -> Eval {
        self.facts.memory.charge(value.as_ref().map_or(0, weight))?;
        Ok(value.is_some().into())
    }

    fn header(&self, is_response: bool, name: &str) -> Eval {
        let headers = if is_response {
            &self.facts.response()?.headers
        } else {
            &self.facts.request()?.head.headers
        };
        if !headers.contains_key(name) {
            return Err(format!(
                "there is no header `{}`; test it with `in` first",
                excerpt(name)
            ));
        }
        Ok(message::header_values(headers, name))
    }

    fn stored(&self, name: &str, default: Option<&Value>) -> Eval {
        let value = self.facts.memory.get(self.facts.document, name).or(default);
        value
            .cloned()
            .ok_or_else(|| format!("{name} has not been set; test has({name}) first"))
    }

    fn map(&self, entries: &[[Node; 2]]) -> Eval {
        let mut map = HashMap::new();
        for entry in entries {
            let entry = self.all(entry)?;
            map.insert(as_key(&entry[0])?, entry[1].clone());
        }
        Ok(Value::Map(Map { map: Arc::new(map) }))
    }

    fn binary(&self, operator: Operator, [left, right]: &[Node; 2]) -> Eval {
        let (a, b) = (self.eval(left)?, self.eval(right)?);
        self.facts.memory.charge(match (operator, &b) {
            (Operator::In, Value::Map(_)) => weight(&a),
            _ => weight(&b),
        })?;
        match (operator, &a, &b) {
            (Operator::Equal(wanted), ..) => Ok(((a == b) == wanted).into()),
            (Operator::Order(holds), ..) => match a.partial_cmp(&b) {
                Some(order) => Ok(holds(order).into()),
                None => wrong_type(&b, "something that has an order with the other side"),
            },
            (Operator::In, _, Value::List(items)) => Ok(items.contains(&a).into()),
            (Operator::In, _, Value::Map(map)) => Ok(map.get(&as_key(&a)?).is_some().into()),
            (Operator::In, ..) => wrong_type(&b, "a list or a map"),
            (Operator::Index, Value::List(items), Value::Int(index)) => {
                let item = usize::try_from(*index)
                    .ok()
                    .and_then(|index| items.get(index));
                item.cloned()
                    .ok_or_else(|| "the list has no such index; test its size() first".to_owned())
            }
            (Operator::Index, Value::List(_), _) => wrong_type(&b, "an index"),
            (Operator::Index, Value::Map(map), _) => {
                map.get(&as_key(&b)?).cloned().ok_or_else(|| no_key(right))
            }
            (Operator::Index, ..) => wrong_type(&a, "a list or a map"),
        }
    }

    fn arithmetic(&self, call: &library::Call, operands: &[Node]) -> Eval {
        let operands = self.all(operands)?;
        self.facts.memory.charge(LIBRARY_CALL)?;
        call.run(&operands)
    }

    fn call(&self, function: &Function, call: Option<&library::Call>, arguments: &[Node]) -> Eval {
        let arguments = self.all(arguments)?;
        self.facts.memory.charge((function.cost)(&arguments))?;
        self.charged(match (function.body, call) {
            (Some(body), _) => body(&arguments, self.facts),
            (None, Some(call)) => self
                .facts
                .memory
                .charge(LIBRARY_CALL)
                .and_then(|()| call.run(&arguments)),
            (None, None) => Err("the function has no body".to_owned()),
        })
    }

    fn matches(&self, text: &Node, pattern: &Pattern) -> Eval {
        let text = self.eval(text)?;
        let text = as_str(&text)?;
        self.facts.memory.charge(pattern.cost(text.len()))?;
        Ok(pattern.regex.is_match(text.as_bytes()).into())
    }

    fn matches_computed(&self, [text, pattern]: &[Node; 2], cache: &PatternCache) -> Eval {
        let pattern = cache.get(
            as_str(&self.charged(self.eval(pattern))?)?,
            self.facts.memory,
        )?;
        self.matches(text, &pattern)
    }

    fn in_cidrs(&self, address: &Node, cidrs: &Cidrs) -> Eval {
        let address = functions::address(&self.charged(self.eval(address))?)?;
        Ok(cidrs.find(address).is_some().into())
    }

    fn run_loop(&self, each: &Loop) -> Eval {
        let items = match self.charged(self.eval(&each.range))? {
            Value::List(items) => items,
            Value::Map(map) => Arc::new(
                value::sorted(&map)
                    .into_iter()
                    .map(|entry| entry.0)
                    .collect(),
            ),
            other => return wrong_type(&other, "a list or a map"),
        };
        let scopes = items.iter().map(|item| Evaluator {
            facts: self.facts,
            item,
        });
        if let Fold::Logic(decisive) = each.fold {
            return decide(decisive, scopes.map(|scope| scope.test(&each.body)));
        }
        let mut results = Vec::new();
        for scope in scopes {
            if each
                .filter
                .as_ref()
                .map_or(Ok(true), |filter| scope.test(filter))?
            {
                results.push(scope.charged(scope.eval(&each.body))?);
            }
        }
        match each.fold {
            Fold::ExistsOne => Ok((results.len() == 1).into()),
            Fold::SortBy => sort_by(&items, results),
            Fold::Collect | Fold::Logic(_) => Ok(value::list(results)),
        }
    }
}

/// As CEL defines `||` and `&&`: a decisive term wins over an error in any other.
fn decide(decisive: bool, terms: impl Iterator<Item = Eval<bool>>) -> Eval {
    let mut outcome = Ok(Value::Bool(!decisive));
    for term in terms {
        match term {
            Ok(value) if value == decisive => return Ok(value.into()),
            Err(error) if outcome.is_ok() => outcome = Err(error),
            _ => {}
        }
    }
    outcome
}

fn sort_by(items: &[Value], keys: Vec<Value>) -> Eval {
    // Sorting may panic without a total order, which mixed numbers and NaN do not have.
    let kind = std::mem::discriminant;
    if !keys
        .iter()
        .all(|key| kind(key) == kind(&keys[0]) && key.partial_cmp(key).is_some())
    {
        return Err("sortBy needs keys of one type that has an order".to_owned());
    }
    let mut pairs: Vec<_> = keys.iter().zip(items).collect();
    pairs.sort_by(|a, b| a.0.partial_cmp(b.0).unwrap_or(Ordering::Equal));
    Ok(value::list(pairs.into_iter().map(|pair| pair.1.clone())))
}

fn no_key(key: &Node) -> String {
    match key {
        Node::Constant(Value::String(key)) => format!(
            "there is no key `{}`; test it with `in` first",
            excerpt(key)
        ),
        _ => "there is no such key; test it with `in` first".to_owned(),
    }
}
