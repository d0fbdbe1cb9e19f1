//! `set-vars` and `log`, whose values may have any shape.

use std::sync::Arc;

use serde_json::Value as Json;

use super::run::{Action, Body, Run};
use crate::compiler::Compiler;
use crate::error::excerpt;
use crate::expr::{Facts, Template};
use crate::field::{Checked, Field};
use crate::value::{self, Eval, STEP, Type, Value};
use crate::verdict::Verdict;

const MAX_VARS: usize = 512;
const MAX_ITEMS: usize = 10_000;
const MAX_DEPTH: usize = 32;
/// Of the entries of one request, about in bytes.
const MAX_LOG: usize = 64 << 10;
const MAX_LOG_ENTRIES: usize = 64;

struct SetVars(Vec<(Arc<str>, Shape)>);

struct Log(Shape);

enum Shape {
    Constant(Value),
    Text(Template),
    List(Vec<Shape>),
    Map(Vec<(String, Shape)>),
}

pub fn read_set(config: &Field, compiler: &mut Compiler) -> Checked<Body> {
    let vars = config
        .object(&["vars"])?
        .require("vars", "a list such as [{name: value}]")?;
    let vars = vars.list(MAX_VARS, |item| {
        let [(name, field)] = &item.entries(usize::MAX)?[..] else {
            return Err(
                item.error("does not have exactly one key; give each variable an item of its own")
            );
        };
        let is_name = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.len() <= 128
            && name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_name {
            return Err(field.error(format!(
                "`{}` is not a variable's name; use letters, digits and _",
                excerpt(name)
            )));
        }
        let shape = Shape::read(field, compiler, 0)?;
        let kind = compiler
            .vars
            .entry((*name).to_owned())
            .or_insert(shape.kind());
        if *kind != shape.kind() {
            *kind = Type::Any;
        }
        if compiler.vars.len() > MAX_VARS {
            return Err(field.error(format!(
                "the policy has over {MAX_VARS} variables; keep some in one map"
            )));
        }
        Ok((format!("vars.{name}").into(), shape))
    });
    Ok(Body::plain(SetVars(vars?)))
}

pub fn read_log(config: &Field, compiler: &mut Compiler) -> Checked<Body> {
    let metadata = config
        .object(&["metadata"])?
        .require("metadata", "a map of what to log")?;
    metadata.entries(MAX_ITEMS)?;
    Ok(Body::plain(Log(Shape::read(&metadata, compiler, 0)?)))
}

impl Action for SetVars {
    fn run(&self, run: &mut Run) -> Eval<Verdict> {
        for (name, shape) in &self.0 {
            let value = shape.eval(&run.facts())?;
            // Values are walked recursively, and each variable could wrap the one before.
            if value::depth(&value) > MAX_DEPTH {
                return Err(format!("{name} is nested over {MAX_DEPTH} deep"));
            }
            run.state.memory.set(run.document, name.clone(), value);
        }
        Ok(Verdict::Continue)
    }
}

impl Action for Log {
    fn run(&self, run: &mut Run) -> Eval<Verdict> {
        let metadata = self.0.eval(&run.facts())?;
        run.state.memory.logged += value::weight(&metadata);
        let log = &mut run.state.log;
        if run.state.memory.logged <= MAX_LOG && log.len() < MAX_LOG_ENTRIES {
            log.push(value::to_json(&metadata));
        } else if log
            .last()
            .is_none_or(|last| last.get("truncated").is_none())
        {
            log.push(serde_json::json!({"truncated": true}));
        }
        run.record("log.metadata", || metadata);
        Ok(Verdict::Continue)
    }
}

impl Shape {
    fn read(field: &Field, compiler: &mut Compiler, depth: usize) -> Checked<Self> {
        if depth == MAX_DEPTH {
            return Err(field.error(format!("is nested over {MAX_DEPTH} deep; flatten it")));
        }
        let mut read = |field: &Field| Self::read(field, compiler, depth + 1);
        Ok(match field.value {
            Json::Array(_) => Self::List(
                field
                    .items(MAX_ITEMS)?
                    .iter()
                    .map(read)
                    .collect::<Checked<_>>()?,
            ),
            Json::Object(_) => {
                let entries = field.entries(MAX_ITEMS)?.into_iter();
                Self::Map(
                    entries
                        .map(|(key, field)| Ok((key.to_owned(), read(&field)?)))
                        .collect::<Checked<_>>()?,
                )
            }
            // A file gives `5` as text and a cluster as a number. Both must mean the same.
            Json::String(text) => match serde_json::from_str::<Json>(text) {
                Ok(json @ (Json::Bool(_) | Json::Number(_)))
                    if *value::to_text(&value::from_json(&json)) == *text =>
                {
                    Self::Constant(value::from_json(&json))
                }
                _ => Self::Text(Template::read(field, compiler)?),
            },
            scalar => Self::Constant(value::from_json(scalar)),
        })
    }

    fn kind(&self) -> Type {
        match self {
            Self::Constant(value) => Type::of(value),
            Self::Text(template) => template.kind(),
            Self::List(_) => Type::List,
            Self::Map(_) => Type::Map,
        }
    }

    fn eval(&self, facts: &Facts) -> Eval {
        facts.memory.charge(STEP)?;
        Ok(match self {
            Self::Constant(value) => value.clone(),
            Self::Text(template) => template.value(facts)?,
            Self::List(items) => value::list(
                items
                    .iter()
                    .map(|item| item.eval(facts))
                    .collect::<Eval<Vec<_>>>()?,
            ),
            Self::Map(entries) => {
                let entries = entries
                    .iter()
                    .map(|(key, shape)| Ok((key, shape.eval(facts)?)));
                value::map(entries.collect::<Eval<Vec<_>>>()?)
            }
        })
    }
}
