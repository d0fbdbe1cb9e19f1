//! HuJSON, read strictly. Null stands for a list or an object that is empty.

use std::collections::BTreeSet;

use jsonc_parser::ast;
use serde_json::Value;

pub fn parse(text: &str) -> Result<Value, String> {
    let options = Default::default();
    let tree = jsonc_parser::parse_to_ast(text, &Default::default(), &options);
    let tree = tree.map_err(|it| it.to_string())?;
    tree.value.iter().try_for_each(refuse_duplicates)?;
    jsonc_parser::parse_to_serde_value(text, &options).map_err(|it| it.to_string())
}

pub fn items(list: &Value) -> Result<&[Value], String> {
    match list {
        Value::Null => Ok(&[]),
        Value::Array(items) => Ok(items),
        _ => Err(format!("{list} is not a list")),
    }
}

pub fn texts(list: &Value) -> Result<Vec<&str>, String> {
    let texts: Option<_> = items(list)?.iter().map(Value::as_str).collect();
    texts.ok_or_else(|| format!("{list} is not a list of strings"))
}

pub fn entries(object: &Value) -> Result<Vec<(&str, &Value)>, String> {
    match object {
        Value::Null => Ok(Vec::new()),
        Value::Object(map) => Ok(map.iter().map(|(name, it)| (&**name, it)).collect()),
        _ => Err(format!("{object} is not an object")),
    }
}

/// Refuses any other.
pub fn fields(object: &Value, known: &[&str]) -> Result<(), String> {
    match entries(object)?.iter().find(|it| !known.contains(&it.0)) {
        Some((name, _)) => Err(format!("unknown field {name:?}")),
        None => Ok(()),
    }
}

fn refuse_duplicates(value: &ast::Value) -> Result<(), String> {
    let mut seen = BTreeSet::new();
    match value {
        ast::Value::Array(list) => list.elements.iter().try_for_each(refuse_duplicates),
        ast::Value::Object(object) => object.properties.iter().try_for_each(|it| {
            let name = it.name.as_str();
            match seen.insert(name) {
                true => refuse_duplicates(&it.value),
                false => Err(format!("duplicate object member name {name:?}")),
            }
        }),
        _ => Ok(()),
    }
}
