//! Who uses each address, during one compilation.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use smartnat_api::kind::Id;

/// What an address is to a namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// Only this namespace uses it.
    Own,
    Unused,
    Shared,
}

#[derive(Default)]
pub struct Occupancy<'a> {
    users: HashMap<IpAddr, Users<'a>>,
    /// By namespace, the addresses that are [`Use::Own`] to it.
    own: HashMap<&'a str, BTreeSet<IpAddr>>,
    /// Runs of consecutive addresses that are not unused, from the first to the last. A search for
    /// an unused address skips a run in one step.
    runs: BTreeMap<IpAddr, IpAddr>,
    /// Each with the namespaces whose Services show it.
    set_aside: HashMap<IpAddr, BTreeSet<&'a str>>,
}

struct Users<'a> {
    first: &'a Id,
    /// The one whose grant `first` uses.
    namespace: &'a str,
    second: Option<&'a Id>,
    /// `first` has the address to itself.
    is_locked: bool,
}

impl<'a> Occupancy<'a> {
    /// Notes that the object holds a port on the address.
    pub fn add(&mut self, address: IpAddr, id: &'a Id, namespace: &'a str) {
        match self.users.entry(address) {
            Entry::Occupied(entry) => {
                let users = entry.into_mut();
                users.second = users.second.or((users.first != id).then_some(id));
                if users.namespace != namespace {
                    self.treat_as_shared(address);
                }
            }
            Entry::Vacant(entry) => {
                entry.insert(Users {
                    first: id,
                    namespace,
                    second: None,
                    is_locked: false,
                });
                if !self.is_set_aside(address) {
                    self.own.entry(namespace).or_default().insert(address);
                }
                self.extend_runs(address);
            }
        }
    }

    /// Makes an address that is in use the last choice of its own namespace too.
    pub fn treat_as_shared(&mut self, address: IpAddr) {
        let users = self.users.get(&address);
        if let Some(own) = users.and_then(|it| self.own.get_mut(it.namespace)) {
            own.remove(&address);
        }
    }

    /// Keeps Services from being placed on an address that one of `namespace` shows and does not hold.
    pub fn set_aside(&mut self, address: IpAddr, namespace: &'a str) {
        self.set_aside.entry(address).or_default().insert(namespace);
        self.treat_as_shared(address);
        self.extend_runs(address);
    }

    pub fn is_set_aside(&self, address: IpAddr) -> bool {
        self.set_aside.contains_key(&address)
    }

    pub fn is_set_aside_for_another(&self, address: IpAddr, namespace: &str) -> bool {
        let mut all = self.set_aside.get(&address).into_iter().flatten();
        all.any(|it| *it != namespace)
    }

    /// Gives the address to the object alone, if that is its only user.
    pub fn lock(&mut self, address: IpAddr, id: &Id) {
        let users = self.users.get_mut(&address);
        if let Some(users) = users.filter(|it| it.first == id && it.second.is_none()) {
            users.is_locked = true;
            self.treat_as_shared(address);
        }
    }

    pub fn locked_by(&self, address: IpAddr) -> Option<&'a Id> {
        let users = self.users.get(&address)?;
        users.is_locked.then_some(users.first)
    }

    pub fn other_user(&self, address: IpAddr, id: &Id) -> Option<&'a Id> {
        let users = self.users.get(&address)?;
        (users.first != id).then_some(users.first).or(users.second)
    }

    pub fn use_of(&self, address: IpAddr, namespace: &str) -> Use {
        match self.own_of(namespace) {
            Some((_, own)) if own.contains(&address) => Use::Own,
            _ if self.end_of_run(address).is_none() => Use::Unused,
            _ => Use::Shared,
        }
    }

    pub(super) fn own_of(&self, namespace: &str) -> Option<(&'a str, &BTreeSet<IpAddr>)> {
        let (namespace, own) = self.own.get_key_value(namespace)?;
        Some((namespace, own))
    }

    /// `None` if the address is unused.
    pub(super) fn end_of_run(&self, address: IpAddr) -> Option<IpAddr> {
        let (_, &last) = self.runs.range(..=address).next_back()?;
        (address <= last).then_some(last)
    }

    fn extend_runs(&mut self, address: IpAddr) {
        if self.end_of_run(address).is_some() {
            return;
        }
        let after = successor(address).and_then(|next| self.runs.remove(&next));
        let before = self.runs.range(..address).next_back();
        let before = before.filter(|(_, last)| successor(**last) == Some(address));
        let first = before.map_or(address, |(first, _)| *first);
        self.runs.insert(first, after.unwrap_or(address));
    }
}

fn successor(address: IpAddr) -> Option<IpAddr> {
    Some(match address {
        IpAddr::V4(v4) => Ipv4Addr::from_bits(v4.to_bits().checked_add(1)?).into(),
        IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits().checked_add(1)?).into(),
    })
}
