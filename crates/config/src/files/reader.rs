//! Finds the objects in one file.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use super::document::Document;
use super::finding::Finding;
use super::kinds;
use crate::yaml::{self, Error, Node};

const MAX_FILE_MIB: u64 = 64;

/// An `apiVersion` and a `kind`.
pub type TypeMeta<'a> = (&'a str, &'a str);

/// Fails when it is not clear which objects the file holds.
pub(super) fn read(path: &Path) -> Result<Vec<Document>, Finding> {
    parse(path.display().to_string().into(), &read_text(path)?)
}

pub fn read_text(path: &Path) -> Result<String, Finding> {
    let whole_file = |message| Finding::about_file(path, message);
    let limit = MAX_FILE_MIB << 20;
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|error| whole_file(format!("cannot be read: {error}")))?;
    if bytes.len() as u64 > limit {
        return Err(whole_file(format!(
            "is larger than {MAX_FILE_MIB} MiB; split it into several files"
        )));
    }
    Ok(yaml::decode(&bytes))
}

pub(super) fn parse(file: Arc<str>, text: &str) -> Result<Vec<Document>, Finding> {
    let mut documents = Vec::new();
    yaml::documents(text, |node| collect(&file, node, None, &mut documents))
        .map_err(|error| Finding::from_yaml(file, error))?;
    Ok(documents)
}

/// The items of a typed list, such as a `ServiceList`, may leave their type `implied`.
pub fn type_of<'a>(node: &'a Node, implied: Option<TypeMeta<'a>>) -> Result<TypeMeta<'a>, Error> {
    check_separators(node)?;
    let written = text(node, "apiVersion").zip(text(node, "kind"));
    (written.or(implied)).ok_or_else(|| Error::new(node.line, why_untyped(node)))
}

fn collect(
    file: &Arc<str>,
    node: &Node,
    implied: Option<TypeMeta>,
    documents: &mut Vec<Document>,
) -> Result<(), Error> {
    if let Some(items) = node.items() {
        let mut items = items.iter().filter(|item| !item.is_null());
        return items.try_for_each(|item| collect(file, item, implied, documents));
    }
    let (version, kind) = type_of(node, implied)?;
    if let Some(item_kind) = kind.strip_suffix("List")
        && (item_kind.is_empty() || kinds::is_known(version, item_kind))
    {
        let items = node.get("items");
        let Some(items) = items.filter(|items| items.is_null() || items.items().is_some()) else {
            let message = "this List has no items; put its objects in a list named items";
            return Err(Error::new(node.line, message));
        };
        let implied = (!item_kind.is_empty()).then_some((version, item_kind));
        if !items.is_null() {
            collect(file, items, implied, documents)?;
        }
    } else if let Some(kind) = kinds::recognize(node, version, kind)? {
        documents.push(Document::read(file, node, kind)?);
    }
    Ok(())
}

fn why_untyped(node: &Node) -> &'static str {
    let start = node.text().or_else(|| Some(node.fields().next()?.0));
    let has = |name| text(node, name).is_some();
    if start.is_some_and(|text| text.starts_with("//") || text.starts_with("/*")) {
        "a comment cannot start with a slash; start it with #"
    } else if has("apiVersion") {
        "kind: is missing or empty; give the object's kind, such as Mapping"
    } else if has("kind") {
        "apiVersion: is missing or empty; give the API group and version of this kind"
    } else {
        "this is not a Kubernetes object; give it an apiVersion and a kind"
    }
}

/// Two objects that run together would hide one of them.
fn check_separators(node: &Node) -> Result<(), Error> {
    let mut seen = HashSet::new();
    for (key, line, _) in node.fields() {
        if ["apiVersion", "kind", "metadata", "items"].contains(&key) && !seen.insert(key) {
            let message = format!("{key} is given twice; put a line with --- between objects");
            return Err(Error::new(line, message));
        }
    }
    Ok(())
}

fn text<'a>(node: &'a Node, name: &str) -> Option<&'a str> {
    node.get(name)?.text().filter(|text| !text.is_empty())
}
