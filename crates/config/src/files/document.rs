//! One object in a file.

use std::sync::Arc;

use jiff::Timestamp;

use super::finding::{Finding, Place};
use super::kinds::FileKind;
use crate::yaml::{Error, Node, Scalars};
use smartnat_api::balancer::Classes;
use smartnat_api::endpoint_slice::EndpointSlice;
use smartnat_api::field::{Field, FieldError, LazyList};
use smartnat_api::ingress::{self, IngressClass, IngressClasses};
use smartnat_api::meta::{self, Key};
use smartnat_api::node::ClusterNode;
use smartnat_api::selector::{self, Labels};
use smartnat_api::service::Service;
use smartnat_api::{Kind, Spec, balancer};

/// The most values that aliases may repeat inside one object. It is expanded as a whole.
const MAX_REPEATS: usize = 50_000;

#[derive(Debug)]
pub struct Document {
    pub kind: &'static str,
    pub key: Key,
    pub place: Place,
    pub body: Body,
    /// They concern this object alone.
    pub errors: Vec<Finding>,
    /// What an API server would refuse. Empty if there are errors.
    pub warnings: Vec<Finding>,
    /// A LoadBalancer without a class, as the default load balancer reads it. Its errors as a
    /// balancer are no concern of an agent that does not serve it.
    pub as_default: Option<Box<Document>>,
}

#[derive(Debug, PartialEq)]
pub enum Body {
    Compiled(Compiled),
    /// It is also compiled if smartnat is its load balancer.
    Service(Service, Option<Compiled>),
    /// It counts only if its class is smartnat's.
    Ingress(Option<Box<str>>, Compiled),
    IngressClass(IngressClass),
    Slice(EndpointSlice),
    Namespace(Labels),
    Node(ClusterNode),
    /// It is checked, but takes effect only in a cluster.
    ClusterOnly,
}

/// An object that `smartnat-core` compiles and gives a status.
#[derive(Debug, PartialEq)]
pub struct Compiled {
    pub kind: Kind,
    pub created: Option<Timestamp>,
    pub spec: Option<Box<Spec>>,
}

impl Document {
    /// Fails only if the object has no valid name, or is too large to expand. The body comes with the
    /// error if it could be read.
    pub fn read(
        file: &Arc<str>,
        node: &Node,
        kind: FileKind,
    ) -> Result<Self, (Error, Option<Box<Body>>)> {
        Self::read_as(file, node, kind, Classes::Own)
    }

    fn read_as(
        file: &Arc<str>,
        node: &Node,
        kind: FileKind,
        classes: Classes,
    ) -> Result<Self, (Error, Option<Box<Body>>)> {
        if node.repeats_more_than(MAX_REPEATS) {
            let message = format!(
                "{}: aliases repeat more than {MAX_REPEATS} values inside it; use fewer",
                kind.name()
            );
            return Err((Error::new(node.line, message), None));
        }
        let mut errors = Vec::new();
        // As JSON, a rule takes nearly a kilobyte, and a policy may have 100,000.
        let is_policy = kind.name() == Kind::IpPolicy.name();
        let rules = node.get("spec").and_then(|spec| spec.get("rules"));
        let rules = rules.filter(|_| is_policy);
        let written = node.to_json_without(rules, Scalars::Text, &mut errors);
        let rule = |index: usize| {
            let rule = rules.and_then(|rules| rules.items()?.get(index));
            rule.map(|it| it.to_json(Scalars::Text, &mut Vec::new()))
                .unwrap_or_default()
        };
        let lazy = rules.map(|_| LazyList {
            list: &written["spec"]["rules"],
            item: &rule,
        });
        // Only a registered kind has a schema to check the types against.
        let typed = matches!(kind, FileKind::Registered(_))
            .then(|| node.to_json(Scalars::Kubectl, &mut Vec::new()));
        let root = Field::from_file(&written, typed.as_ref(), lazy);

        let key = read_key(&root, node, kind);
        let body = Body::read(&root, kind, classes);
        let key = match key {
            Ok(key) => key,
            Err(error) => return Err((error, Some(body.into()))),
        };
        if body.compiled().is_some_and(|it| it.kind != Kind::IpPolicy) {
            meta::check_length(&root, kind.name(), &key);
        }
        errors.extend(root.take_errors());
        let warnings = match errors.is_empty() {
            true => root.take_warnings(),
            false => Vec::new(),
        };

        let as_default = match body {
            Body::Service(_, None) if balancer::is_classless(&written) => {
                Some(Self::read_as(file, node, kind, Classes::OwnAndNone)?.into())
            }
            _ => None,
        };

        let kind = kind.name();
        let place = |line| Place {
            file: file.clone(),
            line,
        };
        let locate = |error: &FieldError| Finding {
            place: place(node.line_of(&error.path)),
            object: Some(format!("{kind} {key}")),
            message: error.to_string(),
        };
        Ok(Self {
            errors: errors.iter().map(locate).collect(),
            warnings: warnings.iter().map(locate).collect(),
            place: place(node.line),
            kind,
            key,
            body,
            as_default,
        })
    }

    pub fn compiled(&self) -> Option<&Compiled> {
        self.body.compiled()
    }

    /// A finding about the object as a whole.
    pub fn finding(&self, message: String) -> Finding {
        Finding {
            place: self.place.clone(),
            object: Some(format!("{} {}", self.kind, self.key)),
            message,
        }
    }
}

impl Body {
    /// Whether it is another Ingress controller's, so that no mistake in it concerns smartnat.
    pub fn is_foreign(&self, classes: &IngressClasses) -> bool {
        match self {
            Self::Ingress(class, _) => !classes.include(class.as_deref()),
            Self::IngressClass(class) => !class.is_ours,
            _ => false,
        }
    }

    fn compiled(&self) -> Option<&Compiled> {
        match self {
            Self::Compiled(compiled) | Self::Ingress(_, compiled) => Some(compiled),
            Self::Service(_, compiled) => compiled.as_ref(),
            Self::IngressClass(_)
            | Self::Slice(_)
            | Self::Namespace(_)
            | Self::Node(_)
            | Self::ClusterOnly => None,
        }
    }

    fn read(root: &Field, kind: FileKind, classes: Classes) -> Self {
        meta::check(root);
        let compiled = |kind| Compiled {
            kind,
            created: meta::created(root),
            spec: Spec::read(kind, root).map(Box::new),
        };
        match kind {
            FileKind::Registered(info) => match info.kind {
                Some(Kind::Service) => Self::Service(
                    Service::read(root),
                    classes
                        .include(root.value())
                        .then(|| compiled(Kind::Service)),
                ),
                Some(Kind::Ingress) => {
                    Self::Ingress(ingress::class_of(root.value()), compiled(Kind::Ingress))
                }
                Some(kind) => Self::Compiled(compiled(kind)),
                None => {
                    info.check(root);
                    Self::ClusterOnly
                }
            },
            FileKind::Namespace => Self::Namespace(selector::namespace_labels(root)),
            FileKind::IngressClass => Self::IngressClass(IngressClass::read(root)),
            FileKind::Node => Self::Node(ClusterNode::read(root)),
            FileKind::EndpointSlice => Self::Slice(EndpointSlice::read(root)),
        }
    }
}

fn read_key(root: &Field, node: &Node, kind: FileKind) -> Result<Key, Error> {
    let (key, errors) = (Key::read(root), root.take_errors());
    match key {
        Some(key) if errors.is_empty() && kind.is_namespaced() => Ok(key),
        Some(key) if errors.is_empty() => Ok(Key::new("", &key.name)),
        _ => {
            let line = errors.first().map(|first| node.line_of(&first.path));
            let texts: Vec<_> = errors.iter().map(ToString::to_string).collect();
            let message = format!("{}: {}", kind.name(), texts.join("; "));
            Err(Error::new(line.unwrap_or(node.line), message))
        }
    }
}
