//! The names of a Tailnet: the aliases of the egresses' targets, and the names of the ingresses.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::reason::Reason;
use super::store::{Store, config_map};
use super::verdict::Verdict;
use crate::resource::Owner;

/// Of two targets with one alias, the first that is added keeps it.
#[derive(Default)]
pub struct Hosts {
    /// Each alias with the name and the addresses of what it leads to.
    aliases: BTreeMap<String, (String, Vec<IpAddr>)>,
    conflict: Option<String>,
}

impl Hosts {
    pub fn add(&mut self, aliases: &[String], service: &Service) {
        let addresses = service.spec.iter().flat_map(|it| &it.cluster_ips).flatten();
        let addresses = addresses.filter_map(|it| it.parse().ok());
        self.add_names(aliases, &service.name_any(), &addresses.collect::<Vec<_>>());
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &[IpAddr])> {
        (self.aliases.iter()).map(|(alias, (_, addresses))| (&**alias, &**addresses))
    }

    pub fn add_names(&mut self, aliases: &[String], name: &str, addresses: &[IpAddr]) {
        for alias in aliases {
            match self.aliases.entry(alias.clone()) {
                Entry::Vacant(entry) => {
                    entry.insert((name.into(), addresses.into()));
                }
                Entry::Occupied(entry) => {
                    let first = &entry.get().0;
                    self.conflict.get_or_insert(format!(
                        "the targets {first:?} and {name:?} both have the alias {alias}, and the \
                         first keeps it; remove it from one"
                    ));
                }
            }
        }
    }

    pub async fn write(self, store: &Store, owner: &Owner, name: &str) -> Verdict {
        let lines = self.aliases.iter().flat_map(|(alias, (_, addresses))| {
            addresses.iter().map(move |it| format!("{it} {alias}\n"))
        });
        let hosts = config_map(name, &[("hosts", &lines.collect::<String>())]);
        match (store.ensure(owner, &hosts).await, self.conflict) {
            (Err(refusal), _) => refusal,
            (Ok(()), Some(conflict)) => Verdict::no(Reason::AliasConflict, conflict),
            (Ok(()), None) => Verdict::yes(Reason::Rendered, format!("see ConfigMap {name}")),
        }
    }
}
