//! The hosts of a table that need a DNS check or a certificate.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use smartnat_core::edge::{ANY_HOST, Certificate, Table};

use super::record;

pub type Hosts = BTreeMap<Arc<str>, Wanted>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wanted {
    pub namespace: Arc<str>,
    /// What its name may resolve to. `None` if it is not looked up.
    pub addresses: Option<BTreeSet<IpAddr>>,
    pub need: Need,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    Nothing,
    /// With the key of its record.
    Certificate(String),
    /// It would need a certificate, but HTTP-01 cannot prove its name.
    Wildcard,
}

pub fn hosts(table: &Table, directory: Option<&str>) -> Hosts {
    let public = table.hosts.iter();
    let public = public.filter(|(name, host)| !host.pools.is_empty() && &***name != ANY_HOST);
    let wanted = public.filter_map(|(name, host)| {
        let is_automatic = host.certificate == Certificate::Automatic
            && host.tls.as_ref().is_none_or(|it| it.certificate.is_none());
        let need = match directory.filter(|_| is_automatic) {
            None if !host.has_domain => return None,
            None => Need::Nothing,
            Some(_) if name.starts_with('*') => Need::Wildcard,
            Some(directory) => Need::Certificate(record::key(directory, name)),
        };
        let pools = host.pools.iter();
        let addresses = pools.filter_map(|pool| table.site.public_addresses.get(pool));
        let is_looked_up = host.has_domain || need != Need::Wildcard;
        let wanted = Wanted {
            namespace: host.namespace.clone(),
            addresses: is_looked_up.then(|| addresses.flatten().copied().collect()),
            need,
        };
        Some((name.clone(), wanted))
    });
    wanted.collect()
}

impl Wanted {
    pub fn key(&self) -> Option<&str> {
        match &self.need {
            Need::Certificate(key) => Some(key),
            _ => None,
        }
    }
}
