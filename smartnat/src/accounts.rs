//! A gateway's TunnelAccounts and TunnelBindings, as commands read them from the agent's status.

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use smartnat_api::kind::Kind;
use smartnat_api::object::{Object, Spec};
use smartnat_api::status::{Condition, Reason, Status};
use smartnat_api::tunnel::TunnelDetails;
use smartnat_api::tunnel_account::{self, AccountDetails, AccountKey};
use smartnat_api::tunnel_binding;
use smartnat_core::status::condition;

use crate::agent::socket::List;

pub type Account = Listed<tunnel_account::Spec, AccountDetails>;
pub type Binding = Listed<tunnel_binding::Binding, TunnelDetails>;

pub struct Listed<S, Details> {
    pub name: String,
    /// `None` while it is invalid.
    pub spec: Option<S>,
    pub status: Status<Details>,
}

pub fn accounts(list: &List) -> Vec<Account> {
    read(list, Kind::TunnelAccount, |spec| match spec {
        Spec::TunnelAccount(spec) => Some(spec),
        _ => None,
    })
}

pub fn bindings(list: &List) -> Vec<Binding> {
    read(list, Kind::TunnelBinding, |spec| match spec {
        Spec::TunnelBinding(spec) => Some(spec),
        _ => None,
    })
}

pub fn has_expired(key: &AccountKey, now: Timestamp) -> bool {
    key.expires.is_some_and(|it| it <= now)
}

fn read<S, Details>(list: &List, kind: Kind, pick: fn(Spec) -> Option<S>) -> Vec<Listed<S, Details>>
where
    Status<Details>: DeserializeOwned,
{
    let read = |item: &Value| {
        Some(Listed {
            name: item["metadata"]["name"].as_str()?.into(),
            spec: Object::read(kind, item).spec.ok().and_then(pick),
            status: Status::deserialize(&item["status"]).ok()?,
        })
    };
    list.of_kind(kind).filter_map(read).collect()
}

impl<S, Details> Listed<S, Details> {
    /// Its condition `Ready`, if that tells of a problem.
    pub fn problem(&self) -> Option<&Condition> {
        condition::ready(&self.status.conditions).filter(|it| !Reason::is_ready(&it.reason))
    }
}

impl Binding {
    /// Its URL, or what was asked for while it has none.
    pub fn subject(&self) -> &str {
        match (&*self.status.details.url, &self.spec) {
            ("", Some(spec)) if spec.protocol.is_none() => &spec.claim,
            ("", _) => &self.name,
            (url, _) => url,
        }
    }

    /// The objects that use it at the connectors' end, each once.
    pub fn users(&self) -> Vec<&str> {
        let users = self.spec.iter().flat_map(|it| &it.users);
        let mut objects =
            Vec::from_iter(users.filter_map(|it| it.object.as_deref().or(it.holder.as_deref())));
        objects.sort_unstable();
        objects.dedup();
        objects
    }
}
