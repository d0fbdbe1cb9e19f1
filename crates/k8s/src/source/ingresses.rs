//! Sorts the cluster's Ingresses by class. An IngressClass can hand any of them to smartnat.

use std::collections::HashMap;

use serde_json::Value;
use smartnat_api::field;
use smartnat_api::ingress::{self, IngressClass, IngressClasses};
use smartnat_api::kind::Kind;
use smartnat_api::meta::Key;
use smartnat_api::object::Object;

use crate::stored::{self, Stored};
use crate::trimmed::Trim;
use crate::watch::Event;

#[derive(Clone, Debug)]
pub struct AnyIngress {
    class: Option<Box<str>>,
    content: Box<(Object, Stored)>,
}

pub struct Ingresses {
    classes: IngressClasses,
    /// The class of each Ingress that is in the index.
    served: HashMap<Key, Option<Box<str>>>,
    others: HashMap<Key, AnyIngress>,
}

/// What the index must be told about one Ingress.
pub enum Move {
    Serve(Box<(Object, Stored)>),
    /// It was smartnat's, and is now another controller's.
    Disown(Box<Stored>),
    Remove,
}

impl Ingresses {
    pub fn new(is_default: bool) -> Self {
        Self {
            classes: IngressClasses::new(is_default),
            served: HashMap::new(),
            others: HashMap::new(),
        }
    }

    pub fn set(&mut self, key: Key, ingress: Option<AnyIngress>) -> Move {
        let was_served = self.served.remove(&key).is_some();
        self.others.remove(&key);
        match ingress {
            Some(it) if self.classes.include(it.class.as_deref()) => {
                self.served.insert(key, it.class);
                Move::Serve(it.content)
            }
            Some(it) => {
                let stored = was_served.then(|| Box::new(it.content.1.clone()));
                self.others.insert(key, it);
                stored.map_or(Move::Remove, Move::Disown)
            }
            None => Move::Remove,
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.served.keys().chain(self.others.keys())
    }

    /// Returns the Ingresses to [`Self::set`] again. `content` gives one that is in the index.
    pub fn set_class(
        &mut self,
        event: Event<IngressClass>,
        content: impl Fn(&Key) -> Option<(Object, Stored)>,
    ) -> Vec<(Key, AnyIngress)> {
        let known = &mut self.classes.by_name;
        match event {
            Event::Set(key, Some(class)) => drop(known.insert((*key.name).into(), class)),
            Event::Set(key, None) => drop(known.remove(&*key.name)),
            Event::Listed(keys) => known.retain(|name, _| keys.contains(&Key::new("", name))),
            Event::Failed(_) => {}
        }
        let classes = &self.classes;
        let lost = (self.served.iter()).filter(|(_, class)| !classes.include(class.as_deref()));
        let lost = lost.filter_map(|(key, class)| {
            let (class, content) = (class.clone(), content(key)?.into());
            Some((key.clone(), AnyIngress { class, content }))
        });
        let gained = (self.others).extract_if(|_, it| classes.include(it.class.as_deref()));
        lost.chain(gained).collect()
    }
}

impl Trim for AnyIngress {
    const DEPTH: usize = 12;

    fn trim(object: &Value) -> Self {
        Self {
            class: ingress::class_of(object),
            content: Box::new(stored::read(Kind::Ingress, object)),
        }
    }
}

impl Trim for IngressClass {
    fn trim(object: &Value) -> Self {
        field::read(object, Self::read).0
    }
}
