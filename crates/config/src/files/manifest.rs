//! The objects in one file.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;

use super::yaml::{self, Error, Node};
use super::{Finding, Place};
use smartnat_api::endpoint_slice::{self, EndpointSlice};
use smartnat_api::field::{self, quote, resembles};
use smartnat_api::kind::Kind;
use smartnat_api::meta::{self, Key};
use smartnat_api::node::{self, ClusterNode};
use smartnat_api::object::Spec;
use smartnat_api::selector::{self, Labels};
use smartnat_api::service::{self, Service};
use smartnat_api::tailnet::{self, egress};
use smartnat_api::{API_VERSION, GROUP, balancer};

const MAX_FILE_MIB: u64 = 64;

const BUILT_IN_KINDS: [(&str, &str); 4] = [
    (service::API_VERSION, service::KIND),
    (service::API_VERSION, selector::NAMESPACE_KIND),
    (service::API_VERSION, node::KIND),
    (endpoint_slice::API_VERSION, endpoint_slice::KIND),
];

#[derive(Debug)]
pub struct Object {
    pub kind: &'static str,
    pub key: Key,
    pub place: Place,
    pub body: Body,
    /// They concern this object alone.
    pub findings: Vec<Finding>,
}

#[derive(Debug, PartialEq)]
pub enum Body {
    Own(Own),
    /// With its second part if it asks for a load balancer of ours.
    Service(Service, Option<Own>),
    Slice(EndpointSlice),
    Namespace(Labels),
    Node(ClusterNode),
    /// A Tailnet or a TailnetEgress, which is checked, but takes effect only in a cluster.
    ClusterOnly,
}

/// What makes an object one that has a status.
#[derive(Debug, PartialEq)]
pub struct Own {
    pub kind: Kind,
    pub created: Option<Timestamp>,
    pub spec: Option<Box<Spec>>,
}

impl Object {
    pub fn own(&self) -> Option<&Own> {
        match &self.body {
            Body::Own(own) => Some(own),
            Body::Service(_, own) => own.as_ref(),
            _ => None,
        }
    }
}

/// Fails when it is not clear which objects the file holds.
pub fn read(path: &Path) -> Result<Vec<Object>, Finding> {
    parse(path.display().to_string().into(), &read_bytes(path)?)
}

pub fn read_bytes(path: &Path) -> Result<Vec<u8>, Finding> {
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
    Ok(bytes)
}

pub fn parse(file: Arc<str>, bytes: &[u8]) -> Result<Vec<Object>, Finding> {
    let mut objects = Vec::new();
    match yaml::documents(&decode(bytes), |node| {
        collect(&file, node, None, &mut objects)
    }) {
        Ok(()) => Ok(objects),
        Err(Error { line, message }) => Err(Finding {
            place: Place { file, line },
            object: None,
            message,
        }),
    }
}

/// Bytes that are not text can be harmless in a comment, and fail the check of any field.
pub fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    let mut text = match bytes {
        [0xff, 0xfe, ..] | [1..=127, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=127, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    // Joined files have a byte order mark in the middle, and text copied from a web page is
    // indented with no-break spaces.
    if !text.is_ascii() {
        text = text.replace('\u{feff}', "").replace('\u{a0}', " ");
    }
    text
}

/// The items of a typed list, such as a `ServiceList`, may leave their type `implied`.
fn collect(
    file: &Arc<str>,
    node: &Node,
    implied: Option<(&str, &str)>,
    objects: &mut Vec<Object>,
) -> Result<(), Error> {
    if let Some(items) = node.items() {
        let mut items = items.iter().filter(|item| !item.is_null());
        return items.try_for_each(|item| collect(file, item, implied, objects));
    }
    check_separators(node)?;
    let text = |name| {
        node.get(name)
            .and_then(Node::text)
            .filter(|it| !it.is_empty())
    };
    let Some((version, kind)) = text("apiVersion").zip(text("kind")).or(implied) else {
        return Err(Error::new(node.line, why_untyped(node)));
    };
    if let Some(item_kind) = kind.strip_suffix("List")
        && (item_kind.is_empty() || kinds().any(|known| known == (version, item_kind)))
    {
        let items = node.get("items");
        let Some(items) = items.filter(|items| items.is_null() || items.items().is_some()) else {
            let message = "this List has no items; put its objects in a list named items";
            return Err(Error::new(node.line, message));
        };
        let implied = (!item_kind.is_empty()).then_some((version, item_kind));
        if !items.is_null() {
            collect(file, items, implied, objects)?;
        }
    } else if let Some(kind) = recognize(node, version, kind)? {
        objects.push(read_object(file, node, kind)?);
    }
    Ok(())
}

pub fn why_untyped(node: &Node) -> &'static str {
    let start = node.text().or_else(|| Some(node.fields().next()?.0));
    let has = |name| {
        node.get(name)
            .and_then(Node::text)
            .is_some_and(|it| !it.is_empty())
    };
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
pub fn check_separators(node: &Node) -> Result<(), Error> {
    let mut seen = HashSet::new();
    for (key, line, _) in node.fields() {
        if ["apiVersion", "kind", "metadata", "items"].contains(&key) && !seen.insert(key) {
            let message = format!("{key} is given twice; put a line with --- between objects");
            return Err(Error::new(line, message));
        }
    }
    Ok(())
}

fn kinds() -> impl Iterator<Item = (&'static str, &'static str)> {
    let own = Kind::CUSTOM.map(|kind| (API_VERSION, kind.name()));
    let cluster_only = [tailnet::KIND, egress::KIND].map(|kind| (API_VERSION, kind));
    own.into_iter().chain(cluster_only).chain(BUILT_IN_KINDS)
}

/// `None` for a kind that is not our business. A near miss is an error, so that a typing
/// mistake does not make an object vanish.
fn recognize(node: &Node, version: &str, kind: &str) -> Result<Option<&'static str>, Error> {
    let wrong = |field, value, right: &str| {
        let message = format!("{field}: {} is not known; write {right}", quote(value));
        Err(Error::new(node.line_of(field), message))
    };
    let group = version.split('/').next().unwrap_or_default();
    let is_ours = resembles(group, &[GROUP]).is_some();
    if let Some((known_version, known_kind)) = kinds().find(|(_, known)| *known == kind) {
        let is_near = resembles(version, &[known_version]).is_some();
        return match version == known_version {
            true => Ok(Some(known_kind)),
            false if is_ours || is_near || !version.contains('/') => {
                wrong("apiVersion", version, known_version)
            }
            false => Ok(None),
        };
    }
    let siblings =
        kinds().filter(|(known, _)| *known == version || (is_ours && *known == API_VERSION));
    let siblings: Vec<_> = siblings.map(|(_, kind)| kind).collect();
    match resembles(kind, &siblings) {
        Some(meant) => wrong("kind", kind, meant),
        // Of these API versions, only the core one has other kinds.
        None if siblings.is_empty() || version == service::API_VERSION => Ok(None),
        None => wrong("kind", kind, &siblings.join(" or ")),
    }
}

fn read_object(file: &Arc<str>, node: &Node, kind: &'static str) -> Result<Object, Error> {
    let mut mistakes = Vec::new();
    let value = node.to_json("", &mut mistakes);
    let mut key = match field::read(&value, Key::read) {
        (Some(key), mistakes) if mistakes.is_empty() => key,
        (_, mistakes) => {
            let line = mistakes.first().map(|first| node.line_of(&first.path));
            let texts: Vec<_> = mistakes.iter().map(ToString::to_string).collect();
            let message = format!("{kind}: {}", texts.join("; "));
            return Err(Error::new(line.unwrap_or(node.line), message));
        }
    };
    let (body, mut more) = field::read(&value, |root| {
        meta::check(root);
        let own = |kind| Own {
            kind,
            created: meta::created(root),
            spec: Spec::read(kind, root).map(Box::new),
        };
        match (Kind::named(kind), kind) {
            (Some(Kind::Service), _) => {
                let service = Service::read(root);
                Body::Service(
                    service,
                    balancer::is_ours(&value).then(|| own(Kind::Service)),
                )
            }
            (Some(kind), _) => Body::Own(own(kind)),
            (None, selector::NAMESPACE_KIND) => Body::Namespace(selector::namespace_labels(root)),
            (None, node::KIND) => Body::Node(ClusterNode::read(root)),
            (None, tailnet::KIND) => {
                tailnet::Spec::read(root);
                Body::ClusterOnly
            }
            (None, egress::KIND) => {
                egress::Spec::read(root);
                Body::ClusterOnly
            }
            (None, _) => Body::Slice(EndpointSlice::read(root)),
        }
    });
    let is_namespaced = match &body {
        Body::Own(own) => own.kind.is_namespaced(),
        Body::Service(..) | Body::Slice(_) => true,
        Body::ClusterOnly => kind == egress::KIND,
        Body::Namespace(_) | Body::Node(_) => false,
    };
    if !is_namespaced {
        key.namespace = "".into();
    }
    // A LoadBalancer Service has two readers.
    let mut seen = HashSet::new();
    more.retain(|mistake| seen.insert(mistake.to_string()));
    mistakes.extend(more);
    let place = |line| Place {
        file: file.clone(),
        line,
    };
    let findings = mistakes.iter().map(|mistake| Finding {
        place: place(node.line_of(&mistake.path)),
        object: Some(format!("{kind} {key}")),
        message: mistake.to_string(),
    });
    Ok(Object {
        findings: findings.collect(),
        place: place(node.line),
        kind,
        key,
        body,
    })
}
