//! The hosts file that maps the targets' aliases to their Services.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;

use super::reason::Reason;
use super::store::{Store, config_map};
use super::verdict::Verdict;

/// Of two targets with one alias, the first that is added keeps it.
#[derive(Default)]
pub struct Hosts {
    /// Each alias with its Service's name and addresses.
    aliases: BTreeMap<String, (String, Vec<String>)>,
    conflict: Option<String>,
}

impl Hosts {
    pub fn add(&mut self, aliases: &[String], service: &Service) {
        let name = service.name_any();
        let addresses = service.spec.iter().flat_map(|it| &it.cluster_ips).flatten();
        let addresses = addresses.filter(|it| *it != "None");
        for alias in aliases {
            match self.aliases.entry(alias.clone()) {
                Entry::Vacant(entry) => {
                    entry.insert((name.clone(), addresses.clone().cloned().collect()));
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

    pub async fn write(self, store: &Store, owner: &OwnerReference, name: &str) -> Verdict {
        let lines = self.aliases.iter().flat_map(|(alias, (_, addresses))| {
            addresses.iter().map(move |it| format!("{it} {alias}\n"))
        });
        let hosts = config_map(name, "hosts", &lines.collect::<String>());
        match (store.ensure(owner, &hosts).await, self.conflict) {
            (Err(refusal), _) => refusal,
            (Ok(()), Some(conflict)) => Verdict::no(Reason::AliasConflict, conflict),
            (Ok(()), None) => Verdict::yes(Reason::Rendered, format!("see ConfigMap {name}")),
        }
    }
}
