//! The shape of a policy: phases, which hold rules, which hold expressions and actions.

use serde_json::Value;

use crate::actions::{self, Configured};
use crate::compiler::{Compiler, Phase};
use crate::error::{Error, excerpt};
use crate::expr::Expr;
use crate::field::{Checked, Field, Object};

const MAX_RULES: usize = 1000;
const MAX_PER_RULE: usize = 256;
/// Reading stops after so many.
const MAX_ERRORS: usize = 20;

/// Each with its older name.
const PHASES: [(Phase, Option<&str>); 3] = [
    (Phase::Connect, None),
    (Phase::Request, Some("inbound")),
    (Phase::Response, Some("outbound")),
];

#[derive(Default)]
pub struct Rules([Vec<Rule>; 3]);

pub struct Rule {
    /// Its path, and its name if it has one.
    pub label: String,
    pub conditions: Vec<Expr>,
    pub actions: Vec<Configured>,
}

impl Rules {
    pub fn read(value: &Value, compiler: &mut Compiler) -> Result<Self, Vec<Error>> {
        let mut errors = Vec::new();
        match Self::read_phases(&Field::root(value), compiler, &mut errors) {
            Ok(rules) if errors.is_empty() => return Ok(rules),
            Ok(_) => {}
            Err(error) => errors.push(error),
        }
        Err(errors)
    }

    pub fn of(&self, phase: Phase) -> &[Rule] {
        &self.0[phase as usize]
    }

    fn read_phases(
        root: &Field,
        compiler: &mut Compiler,
        errors: &mut Vec<Error>,
    ) -> Checked<Self> {
        let known = [
            "on_tcp_connect",
            "on_http_request",
            "on_http_response",
            "inbound",
            "outbound",
            "enabled",
        ];
        let root = root.object(&known)?;
        if !root.flag("enabled", true)? {
            return Err(root
                .field("enabled")
                .error("a policy cannot be turned off; remove its rules instead"));
        }
        let mut rules = Self::default();
        for (phase, older) in PHASES {
            compiler.phase = phase;
            for field in phase_field(&root, phase, older)?.items(MAX_RULES)? {
                compiler.needs.is_http |= phase != Phase::Connect;
                let rule = Rule::read(&field, compiler, errors);
                rules.0[phase as usize].extend(note(rule, errors)?);
            }
        }
        Ok(rules)
    }
}

impl Rule {
    fn read(field: &Field, compiler: &mut Compiler, errors: &mut Vec<Error>) -> Checked<Self> {
        let object = field.object(&["name", "expressions", "actions"])?;
        let label = match object.optional("name", Field::text)? {
            Some(name) if !name.is_empty() => format!("{} ({})", field.path, excerpt(&name)),
            _ => field.path.clone(),
        };
        let mut rule = Self {
            label,
            conditions: Vec::new(),
            actions: Vec::new(),
        };
        let expressions = object.field("expressions").items(MAX_PER_RULE)?;
        compiler.is_conditional = !expressions.is_empty();
        for field in expressions {
            rule.conditions
                .extend(note(Expr::condition(&field, compiler), errors)?);
        }
        let actions = object.require("actions", "a list of actions")?;
        for field in actions.list(MAX_PER_RULE, |field| Ok(field.clone()))? {
            rule.actions
                .extend(note(actions::read(&field, compiler), errors)?);
        }
        Ok(rule)
    }
}

fn phase_field<'a>(root: &Object<'a>, phase: Phase, older: Option<&str>) -> Checked<Field<'a>> {
    match (
        older.and_then(|older| root.get(older)),
        root.get(phase.name()),
    ) {
        (Some(older), Some(_)) => Err(older.error(format!(
            "is the older name of {}; move its rules there",
            phase.name()
        ))),
        (Some(older), None) => Ok(older),
        (None, _) => Ok(root.field(phase.name())),
    }
}

/// Keeps an error, so that reading goes on, until there are too many.
fn note<T>(result: Checked<T>, errors: &mut Vec<Error>) -> Checked<Option<T>> {
    match result {
        Err(error) if errors.len() + 1 < MAX_ERRORS => {
            errors.push(error);
            Ok(None)
        }
        result => result.map(Some),
    }
}
