//! Which kind an object in a file has.

use std::sync::LazyLock;

use crate::yaml::{Error, Node};
use smartnat_api::field::{quote, resembles};
use smartnat_api::registry::{self, KindInfo};
use smartnat_api::{API_VERSION, GROUP, Kind, endpoint_slice, ingress, node, selector, service};

const SECRET_KIND: &str = "Secret";

/// In the order in which a message lists them.
static KNOWN: LazyLock<Vec<FileKind>> = LazyLock::new(|| {
    let mut custom: Vec<_> = registry::custom().collect();
    custom.sort_by_key(|info| (info.needs_cluster(), info.name()));
    let registered = custom
        .into_iter()
        .chain([Kind::Service.info(), Kind::Ingress.info()]);
    let others = [
        FileKind::Namespace,
        FileKind::Node,
        FileKind::EndpointSlice,
        FileKind::IngressClass,
    ];
    registered.map(FileKind::Registered).chain(others).collect()
});

/// A kind that is read from files.
#[derive(Clone, Copy)]
pub enum FileKind {
    Registered(&'static KindInfo),
    Namespace,
    Node,
    EndpointSlice,
    IngressClass,
}

impl FileKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Registered(info) => info.name(),
            Self::Namespace => selector::NAMESPACE_KIND,
            Self::Node => node::KIND,
            Self::EndpointSlice => endpoint_slice::KIND,
            Self::IngressClass => ingress::CLASS_KIND,
        }
    }

    pub fn is_namespaced(self) -> bool {
        match self {
            Self::Registered(info) => info.is_namespaced,
            Self::Namespace | Self::Node | Self::IngressClass => false,
            Self::EndpointSlice => true,
        }
    }

    fn api_version(self) -> &'static str {
        match self {
            Self::Registered(info) => &info.resource.api_version,
            Self::Namespace | Self::Node => service::API_VERSION,
            Self::EndpointSlice => endpoint_slice::API_VERSION,
            Self::IngressClass => ingress::API_VERSION,
        }
    }
}

pub fn is_known(version: &str, kind: &str) -> bool {
    (KNOWN.iter()).any(|known| (known.api_version(), known.name()) == (version, kind))
}

/// `None` for a kind that smartnat does not read. A near miss is an error, so that a misspelling
/// does not make an object vanish.
pub fn recognize(node: &Node, version: &str, kind: &str) -> Result<Option<FileKind>, Error> {
    let wrong = |field, value, right: &str| {
        let message = format!("{field}: {} is not known; write {right}", quote(value));
        Err(Error::new(node.line_of(field), message))
    };
    let group = version.split('/').next().unwrap_or_default();
    let is_ours = resembles(group, &[GROUP]).is_some();
    if let Some(&known) = KNOWN.iter().find(|known| known.name() == kind) {
        let known_version = known.api_version();
        let is_near = resembles(version, &[known_version]).is_some();
        return match version == known_version {
            true => Ok(Some(known)),
            false if is_ours || is_near || !version.contains('/') => {
                wrong("apiVersion", version, known_version)
            }
            false => Ok(None),
        };
    }
    let siblings = KNOWN
        .iter()
        .filter(|it| it.api_version() == version || (is_ours && it.api_version() == API_VERSION));
    let siblings: Vec<_> = siblings.map(|known| known.name()).collect();
    // The edge reads Secrets, so a misspelt one must not vanish either.
    let secret =
        resembles(kind, &[SECRET_KIND]).filter(|it| version == service::API_VERSION && *it != kind);
    match resembles(kind, &siblings).or(secret) {
        Some(meant) => wrong("kind", kind, meant),
        None if !kind.is_ascii() && !siblings.is_empty() => {
            wrong("kind", kind, "it in ASCII letters")
        }
        // A foreign API version, or a built-in kind that smartnat does not read.
        None if siblings.is_empty()
            || [service::API_VERSION, ingress::API_VERSION].contains(&version) =>
        {
            Ok(None)
        }
        None => wrong("kind", kind, &siblings.join(" or ")),
    }
}
