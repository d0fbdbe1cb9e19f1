//! The wishes of each key, and which of them each object depends on.

use std::collections::BTreeMap;
use std::sync::Arc;

use smartnat_api::kind::Id;
use smartnat_api::object::{Object, Spec};
use smartnat_api::secret::SecretName;

use crate::compile::intent::Intent;
use crate::tunnel::{Claim, Hold, KeyRef, Memory, Serve, Wish, Wishes};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Requests {
    /// The connector's own key always has an entry.
    pub wishes: BTreeMap<KeyRef, Arc<Wishes>>,
    pub of_object: BTreeMap<Id, Vec<(KeyRef, Arc<str>)>>,
    /// The Tunnels that have a key of their own, or had one before their mistake.
    pub own_keys: BTreeMap<Id, SecretName>,
}

/// One port or name.
pub struct Subject {
    pub key: Arc<str>,
    pub claim: Claim,
    pub pool: Option<String>,
}

impl Requests {
    pub(super) fn hold(&mut self, subject: &Subject, holder: &Intent, retains: bool) {
        let object = holder.id.to_string();
        self.add(None, subject, holder).hold = Some(Hold { object, retains });
    }

    /// `users` share the subject. The first with a key of its own decides under which it runs.
    pub(super) fn serve(&mut self, subject: &Subject, users: &[&Intent], serve: Serve) {
        let key = users.iter().find_map(|it| own_key(it.id, it.object));
        for user in users {
            self.add(key.clone(), subject, user).serve = Some(serve.clone());
        }
    }

    pub(super) fn note_keys(&mut self, intents: &[Intent], former: &BTreeMap<Id, SecretName>) {
        let keys = intents.iter().filter_map(|it| {
            let key = match it.spec {
                Some(_) => own_key(it.id, it.object),
                None => former.get(it.id).cloned(),
            };
            Some((it.id.clone(), key?))
        });
        self.own_keys = keys.collect();
    }

    /// Call it last.
    pub(super) fn doubt<'a>(&mut self, objects: impl Iterator<Item = &'a Id> + Clone) {
        // A key without an entry says goodbye, which frees all that it has.
        let keys = objects.clone().map(|it| self.own_keys.get(it).cloned());
        for key in keys.chain([None]) {
            self.wishes.entry(key).or_default();
        }
        for id in objects {
            let own = self.wishes.range_mut(..).filter(|(key, _)| {
                key.as_ref()
                    .is_none_or(|it| *it.namespace == *id.key.namespace)
            });
            for (_, wishes) in own {
                Arc::make_mut(wishes).in_doubt.insert(id.to_string());
            }
        }
    }

    fn add(&mut self, key: KeyRef, subject: &Subject, asker: &Intent) -> &mut Wish {
        let own = self.of_object.entry(asker.id.clone()).or_default();
        own.push((key.clone(), subject.key.clone()));
        let wishes = Arc::make_mut(self.wishes.entry(key).or_default());
        let memory = Memory {
            port: asker.object.recorded.first().map(|it| it.port),
            is_adopted: asker.object.has_adopted,
        };
        if memory != Memory::default() {
            wishes.memories.entry(subject.key.clone()).or_insert(memory);
        }
        wishes
            .items
            .entry(subject.key.clone())
            .or_insert_with(|| Wish {
                claim: subject.claim.clone(),
                pool: subject.pool.clone(),
                hold: None,
                serve: None,
            })
    }
}

fn own_key(id: &Id, object: &Object) -> KeyRef {
    let Ok(Spec::Tunnel(tunnel)) = &object.spec else {
        return None;
    };
    Some(SecretName {
        namespace: id.key.namespace.to_string(),
        name: tunnel.api_key_secret()?.into(),
    })
}
