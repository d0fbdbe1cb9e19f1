//! Finds the objects in one file.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use super::content::{Content, Unidentified};
use super::document::Document;
use super::finding::Finding;
use super::kinds::{self, FileKind};
use crate::yaml::{self, Error, Growth, Node};

const MAX_FILE_MIB: u64 = 64;
/// With more, the file is something else than a manifest.
const MAX_UNIDENTIFIED: usize = 100;
const SECRET: TypeMeta = ("v1", "Secret");

/// An `apiVersion` and a `kind`.
pub type TypeMeta<'a> = (&'a str, &'a str);

/// Fails when the file as a whole cannot be used.
pub(super) fn read(path: &Path) -> Result<Content, Finding> {
    parse(path, &read_text(path)?)
}

pub fn read_text(path: &Path) -> Result<String, Finding> {
    read_open(path, &open(path)?)
}

pub(super) fn open(path: &Path) -> Result<File, Finding> {
    File::open(path).map_err(|error| Finding::unreadable(path, &error))
}

pub(super) fn read_open(path: &Path, file: &File) -> Result<String, Finding> {
    let limit = MAX_FILE_MIB << 20;
    let mut bytes = Vec::new();
    (file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|error| Finding::unreadable(path, &error))?;
    if bytes.len() as u64 > limit {
        let message = format!("is larger than {MAX_FILE_MIB} MiB; split it into several files");
        return Err(Finding::about_file(path, message));
    }
    Ok(yaml::decode(&bytes))
}

pub(super) fn parse(path: &Path, text: &str) -> Result<Content, Finding> {
    let file: Arc<str> = path.display().to_string().into();
    let mut content = Content::default();
    yaml::documents(text, Growth::Transient, |node| {
        if let Some(open) = (content.secret_lines.last_mut()).filter(|it| it.end == usize::MAX) {
            open.end = node.line;
        }
        if matches!(type_of(node, None), Ok(SECRET)) {
            content.secret_lines.push(node.line..usize::MAX);
        } else {
            for_each_secret(node, &mut |_| content.has_listed_secret = true);
        }
        collect(&file, node, None, &mut HashSet::new(), &mut content)
    })
    .map_err(|error| Finding::from_yaml(file, error))?;
    Ok(content)
}

/// The items of a typed list, such as a `ServiceList`, may leave their type `implied`.
pub fn type_of<'a>(node: &'a Node, implied: Option<TypeMeta<'a>>) -> Result<TypeMeta<'a>, Error> {
    check_separators(node)?;
    let written = text(node, "apiVersion").zip(text(node, "kind"));
    (written.or(implied)).ok_or_else(|| Error::new(node.line, why_untyped(node)))
}

/// Calls `each` with the document if it is a Secret, or with each Secret in its lists.
pub(super) fn for_each_secret(document: &Node, each: &mut dyn FnMut(&Node)) {
    let (mut stack, mut seen) = (vec![(document, None)], Seen::new());
    while let Some((node, implied)) = stack.pop() {
        let (items, implied) = match type_of(node, implied) {
            _ if node.items().is_some() => (Some(node), implied),
            Ok(SECRET) => {
                each(node);
                continue;
            }
            Ok(("v1", "SecretList")) => (node.get("items"), Some(SECRET)),
            Ok((_, "List")) => (node.get("items"), None),
            _ => continue,
        };
        let items = items.and_then(Node::items).unwrap_or_default().iter().rev();
        let items = items.filter(|it| seen.insert((Rc::as_ptr(it), implied)));
        stack.extend(items.map(|it| (&**it, implied)));
    }
}

/// What a node of a file stands for.
enum Meaning<'a> {
    Objects(&'a [Rc<Node>], Option<TypeMeta<'a>>),
    Object(FileKind),
    Foreign,
}

/// The list items of one document that were read. Aliases may repeat one any number of times.
type Seen<'a> = HashSet<(*const Node, Option<TypeMeta<'a>>)>;

fn collect<'a>(
    file: &Arc<str>,
    node: &'a Node,
    implied: Option<TypeMeta<'a>>,
    seen: &mut Seen<'a>,
    content: &mut Content,
) -> Result<(), Error> {
    let (error, kind, body) = match meaning(node, implied) {
        Ok(Meaning::Objects(items, implied)) => {
            for item in items.iter().filter(|item| !item.is_null()) {
                if seen.insert((Rc::as_ptr(item), implied)) {
                    collect(file, item, implied, seen, content)?;
                }
            }
            return Ok(());
        }
        Ok(Meaning::Object(kind)) => match Document::read(file, node, kind) {
            Ok(document) => {
                content.documents.push(document.into());
                return Ok(());
            }
            Err((error, body)) => (error, Some(kind.name()), body),
        },
        Ok(Meaning::Foreign) => return Ok(()),
        // The object above may admit more without its last lines.
        Err(error) if is_fragment(node) && !content.documents.is_empty() => {
            let message = format!(
                "{}. If it belongs to the object above, remove the --- between them",
                error.message
            );
            return Err(Error::new(node.line, message));
        }
        Err(error) => (error, None, None),
    };
    if content.unidentified.len() == MAX_UNIDENTIFIED {
        let message = format!(
            "{} (and {MAX_UNIDENTIFIED} such mistakes above)",
            error.message
        );
        return Err(Error::new(error.line, message));
    }
    // Objects that run together have several names.
    let metadata = node
        .get("metadata")
        .filter(|_| check_separators(node).is_ok());
    content.unidentified.push(Unidentified {
        finding: Finding::from_yaml(file.clone(), error),
        name: metadata.and_then(|it| text(it, "name")).map(str::to_owned),
        kind,
        body,
    });
    Ok(())
}

fn meaning<'a>(node: &'a Node, implied: Option<TypeMeta<'a>>) -> Result<Meaning<'a>, Error> {
    if let Some(items) = node.items() {
        return Ok(Meaning::Objects(items, implied));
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
        return Ok(Meaning::Objects(items.items().unwrap_or_default(), implied));
    }
    Ok(kinds::recognize(node, version, kind)?.map_or(Meaning::Foreign, Meaning::Object))
}

fn is_fragment(node: &Node) -> bool {
    let mut identity = ["apiVersion", "kind", "metadata"].into_iter();
    identity.all(|name| node.get(name).is_none())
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
