//! The wishes of each key, and which of them each object depends on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use smartnat_api::kind::Id;
use smartnat_api::object::{Object, Spec};
use smartnat_api::secret::SecretName;
use smartnat_api::status::Reason;

use crate::compile::Problem;
use crate::compile::intent::Intent;
use crate::sources::Sources;
use crate::tunnel::{
    Claim, Hold, KeyRef, MAX_MESSAGE_BYTES, MAX_WISHES, Memory, Serve, Wish, Wishes,
};

/// How a message is divided between the objects in doubt and the wishes.
const DOUBT_BYTES: usize = 512 << 10;
const WISH_BYTES: usize = MAX_MESSAGE_BYTES - DOUBT_BYTES - 1024;
const MIN_DOUBT_BYTES: usize = DOUBT_BYTES.div_ceil(MAX_WISHES);
/// The most that JSON takes for one wish without its texts, and for one prefix.
const FIELD_BYTES: usize = 240;
const PREFIX_BYTES: usize = 52;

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

    /// Refuses the youngest objects whose wishes do not fit in their key's message, which would end the
    /// session for all.
    pub(super) fn limit(&mut self, by_age: &mut [Intent]) {
        let (mut used, mut counted) = (BTreeMap::<KeyRef, usize>::new(), BTreeSet::new());
        for intent in by_age {
            for entry @ (key, subject) in self.of_object.get(intent.id).into_iter().flatten() {
                let (Some(wishes), false) = (self.wishes.get_mut(key), counted.contains(entry))
                else {
                    continue;
                };
                let used = used.entry(key.clone()).or_default();
                match wishes
                    .items
                    .get(subject)
                    .map(|it| *used + size(subject, it))
                {
                    Some(sum) if sum <= WISH_BYTES => {
                        *used = sum;
                        counted.insert(entry);
                    }
                    _ => {
                        let wishes = Arc::make_mut(wishes);
                        wishes.items.remove(subject);
                        wishes.memories.remove(subject);
                        let message = "with it, the connector would ask its gateway for too much; shorten the source \
                                       lists, or give some Tunnels a key of their own";
                        (intent.outcome)
                            .report(Problem::new(Reason::CapacityExceeded, message.into()));
                    }
                }
            }
        }
    }

    /// Call it last, with the oldest first.
    pub(super) fn doubt<'a>(&mut self, objects: impl Iterator<Item = &'a Id> + Clone) {
        // A key without an entry says goodbye, which frees all that it has.
        let keys = objects.clone().map(|it| self.own_keys.get(it).cloned());
        for key in keys.chain([None]) {
            self.wishes.entry(key).or_default();
        }
        let mut bytes = 0;
        for id in objects {
            bytes += MIN_DOUBT_BYTES.max(id.to_string().len() + 3);
            if bytes > DOUBT_BYTES {
                break;
            }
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

/// At least what it takes in JSON, with its memory.
fn size(key: &str, wish: &Wish) -> usize {
    let serve = wish.serve.as_ref();
    let prefixes = serve.map_or(0, |it| match &it.sources {
        Sources::Everyone => 0,
        Sources::Only(prefixes) => prefixes.len(),
        Sources::Rules(rules) => rules.len(),
    });
    let claim = match &wish.claim {
        Claim::Host(name) | Claim::Alias { alias: name, .. } => Some(name),
        Claim::Port(_) | Claim::UdpPort(_) => None,
    };
    let texts = [
        claim,
        wish.pool.as_ref(),
        wish.hold.as_ref().map(|it| &it.object),
        serve.map(|it| &it.object),
    ];
    let texts: usize = texts.into_iter().flatten().map(String::len).sum();
    (FIELD_BYTES + 2 * key.len() + texts + PREFIX_BYTES * prefixes)
        .max(WISH_BYTES.div_ceil(MAX_WISHES))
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
