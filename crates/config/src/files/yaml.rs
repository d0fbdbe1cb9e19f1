//! YAML and JSON text to a tree that knows its lines, within limits.

use std::collections::HashMap;
use std::rc::Rc;

use granit_parser::{Event, Parser, ScalarStyle};
use serde_json::{Map, Value};

use smartnat_api::field::{FieldError, child_path};

const MAX_DEPTH: usize = 64;
/// Counted with every alias expanded. A long text counts once for every 64 bytes.
const MAX_VALUES: usize = 4_000_000;

/// An alias shares the node of its anchor, so a tree is small until `to_json` expands it.
#[derive(Clone, Debug)]
pub struct Node {
    pub line: usize,
    content: Content,
    values: usize,
    depth: usize,
}

#[derive(Clone, Debug)]
enum Content {
    Null,
    /// Numbers and booleans stay text: the field that reads one knows its type.
    Text(Box<str>),
    List(Vec<Rc<Node>>),
    /// Keys and values in turn.
    Map(Vec<Rc<Node>>),
}

/// A reason to refuse a whole file.
#[derive(Debug)]
pub struct Error {
    pub line: usize,
    pub message: String,
}

/// A collection whose end has not been read yet.
struct Open {
    line: usize,
    anchor: usize,
    children: Vec<Rc<Node>>,
}

/// Calls `each` with every document that is not empty.
pub fn documents(
    text: &str,
    mut each: impl FnMut(&Node) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut stack: Vec<Open> = Vec::new();
    let mut anchors: HashMap<usize, Rc<Node>> = HashMap::new();
    let mut values = 0;
    let mut options = granit_parser::Options::default();
    options.set_emit_comments(false);
    for event in Parser::new_from_str_with_options(text, options) {
        let (event, span) = event.map_err(|error| {
            let (what, column) = (error.info(), error.marker().col() + 1);
            let remedy = match what.contains("tab") {
                true => "; indent with spaces",
                false => "",
            };
            let message = format!("not valid YAML or JSON at column {column}: {what}{remedy}");
            Error::new(error.marker().line(), message)
        })?;
        let line = span.start.line();
        let (node, anchor) = match event {
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                let children = Vec::new();
                stack.push(Open {
                    line,
                    anchor,
                    children,
                });
                values += 1;
                check_limits(line, values, stack.len())?;
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(open) = stack.pop() else { continue };
                let content = match event {
                    Event::SequenceEnd => Content::List(open.children),
                    _ => Content::Map(open.children),
                };
                (Node::new(open.line, content), open.anchor)
            }
            Event::Scalar(text, style, anchor, _) => {
                let content = match (&*text, style) {
                    ("" | "~" | "null" | "Null" | "NULL", ScalarStyle::Plain) => Content::Null,
                    _ => Content::Text(text.into()),
                };
                let node = Node::new(line, content);
                values += node.values;
                (node, anchor)
            }
            Event::Alias(anchor) => {
                let node = anchors.get(&anchor).cloned().ok_or_else(|| {
                    Error::new(line, "this alias is inside its own anchor; remove it")
                })?;
                values += node.values;
                (node, 0)
            }
            _ => continue,
        };
        check_limits(line, values, stack.len() + node.depth)?;
        if anchor != 0 {
            anchors.insert(anchor, node.clone());
        }
        match stack.last_mut() {
            Some(parent) => parent.children.push(node),
            None if matches!(node.content, Content::Null) => {}
            None => each(&node)?,
        }
    }
    Ok(())
}

fn check_limits(line: usize, values: usize, depth: usize) -> Result<(), Error> {
    let message = if depth > MAX_DEPTH {
        format!("nested more than {MAX_DEPTH} levels deep; no manifest needs that")
    } else if values > MAX_VALUES {
        format!("more than {MAX_VALUES} values once aliases are expanded; split the file")
    } else {
        return Ok(());
    };
    Err(Error::new(line, message))
}

impl Node {
    fn new(line: usize, content: Content) -> Rc<Self> {
        let (values, depth) = match &content {
            Content::Null => (1, 0),
            Content::Text(text) => (1 + text.len() / 64, 0),
            Content::List(children) | Content::Map(children) => {
                children.iter().fold((1, 1), |(values, depth), child| {
                    (values + child.values, depth.max(child.depth + 1))
                })
            }
        };
        Rc::new(Self {
            line,
            content,
            values,
            depth,
        })
    }

    pub fn is_null(&self) -> bool {
        matches!(self.content, Content::Null)
    }

    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Text(text) => Some(text.trim()),
            _ => None,
        }
    }

    pub fn items(&self) -> Option<&[Rc<Self>]> {
        match &self.content {
            Content::List(items) => Some(items),
            _ => None,
        }
    }

    /// The fields as written, repeats included: the key's text, its line, and the value.
    pub fn fields(&self) -> impl DoubleEndedIterator<Item = (&str, usize, &Self)> {
        let pairs = match &self.content {
            Content::Map(children) => children.as_chunks().0,
            _ => &[],
        };
        pairs
            .iter()
            .map(|[key, value]| (key.text().unwrap_or("?"), key.line, &**value))
    }

    /// Looks through merge keys too.
    pub fn get(&self, name: &str) -> Option<&Self> {
        let own = self.fields().find(|(key, ..)| *key == name);
        own.map(|(.., value)| value)
            .or_else(|| self.merged().find_map(|other| other.get(name)))
    }

    /// Expands aliases and merge keys, and reports every repeated field.
    pub fn to_json(&self, path: &str, mistakes: &mut Vec<FieldError>) -> Value {
        match &self.content {
            Content::Null => Value::Null,
            Content::Text(text) => Value::String(text.to_string()),
            Content::List(items) => (items.iter().enumerate())
                .map(|(index, item)| item.to_json(&format!("{path}[{index}]"), mistakes))
                .collect(),
            Content::Map(_) => Value::Object(self.to_map(path, mistakes)),
        }
    }

    /// The line of the field at `path`, or of the nearest thing around it that is written.
    pub fn line_of(&self, path: &str) -> usize {
        self.find_line(path).unwrap_or(self.line)
    }

    fn find_line(&self, path: &str) -> Option<usize> {
        if let Some((index, rest)) = path.strip_prefix('[').and_then(|it| it.split_once(']')) {
            return Some(
                self.items()?
                    .get(index.parse::<usize>().ok()?)?
                    .line_of(rest),
            );
        }
        let path = path.strip_prefix('.').unwrap_or(path);
        let own = self.fields().rev().find_map(|(key, line, value)| {
            let rest = path.strip_prefix(key)?;
            (rest.is_empty() || rest.starts_with(['.', '[']))
                .then(|| value.find_line(rest).unwrap_or(line))
        });
        own.or_else(|| self.merged().find_map(|other| other.find_line(path)))
    }

    fn to_map(&self, path: &str, mistakes: &mut Vec<FieldError>) -> Map<String, Value> {
        let mut map = Map::new();
        for (key, _, value) in self.fields() {
            if key == "<<" && value.is_mergeable() {
                continue;
            }
            let path = child_path(path, key);
            let value = value.to_json(&path, mistakes);
            if map.insert(key.to_owned(), value).is_some() && mistakes.len() < 20 {
                let message = "is given twice; keep one of them".into();
                mistakes.push(FieldError { path, message });
            }
        }
        for other in self.merged() {
            for (key, value) in other.to_map(path, mistakes) {
                map.entry(key).or_insert(value);
            }
        }
        map
    }

    fn is_mergeable(&self) -> bool {
        let is_map = |node: &Self| matches!(node.content, Content::Map(_));
        is_map(self) || (self.items()).is_some_and(|items| items.iter().all(|item| is_map(item)))
    }

    /// The maps that `<<` brings in, the strongest first.
    fn merged(&self) -> impl Iterator<Item = &Self> {
        let merges = self.fields().filter(|(key, ..)| *key == "<<");
        merges.flat_map(|(.., value)| {
            let listed = value.items().unwrap_or_default().iter().map(Rc::as_ref);
            listed.chain([value])
        })
    }
}

impl Error {
    pub fn new(line: usize, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { line, message }
    }
}
