//! L2Advertisement, BGPAdvertisement and Community.

use std::collections::{BTreeSet, HashMap};

use super::{
    BGP_ADVERTISEMENT, COMMUNITY, L2_ADVERTISEMENT, POOL, number, refuse_service_selectors,
};
use crate::convert::document::{Document, SourceField};
use crate::convert::input::Input;
use crate::convert::pool::advertisement::{Advertisement, Method, interface_pattern};
use crate::convert::pool::selector::{self, Selector};
use smartnat_api::field::quote;
use smartnat_api::values;

const SHARED_FIELDS: &[&str] = &[
    "ipAddressPoolSelectors",
    "ipAddressPools",
    "nodeSelectors",
    "serviceSelectors",
];
const ROUTE_FIELDS: &[&str] = &[
    "aggregationLength",
    "aggregationLengthV6",
    "communities",
    "localPref",
];

#[derive(Default)]
pub struct Advertisements<'a> {
    list: Vec<Entry<'a>>,
    /// The names that Community objects give, each with its `value`.
    aliases: HashMap<String, SourceField<'a>>,
}

struct Entry<'a> {
    object: &'a Document,
    /// With no name and no selector, it is for every pool.
    names: BTreeSet<String>,
    selectors: Vec<Selector>,
    routes: Routes,
}

struct Routes {
    advertisement: Advertisement,
    /// MetalLB announced a prefix around each address, in some family.
    is_aggregated: bool,
}

impl<'a> Advertisements<'a> {
    pub fn read(input: &'a Input) -> Self {
        let mut all = Self::default();
        for object in input.all(COMMUNITY) {
            let spec = object.body("spec");
            spec.only(&["communities"]);
            for alias in spec.get("communities").items() {
                alias.only(&["name", "value"]);
                let name = alias.get("name").required("name the community");
                name.parse(
                    |name| match all.aliases.insert(name.into(), alias.get("value")) {
                        Some(_) => Err("is defined twice; remove one".into()),
                        None => Ok(()),
                    },
                );
            }
        }
        for object in input.all(L2_ADVERTISEMENT) {
            let spec = object.body("spec");
            spec.only(&[SHARED_FIELDS, &["interfaces", "preferredNodeSelectors"]].concat());
            spec.lose(
                &["preferredNodeSelectors"],
                "smartnat prefers no node by its labels",
            );
            let interfaces = spec.get("interfaces").texts();
            let mut routes = Routes::by(Method::Layer2);
            routes.advertisement.interfaces =
                interfaces.iter().map(|it| interface_pattern(it)).collect();
            all.list.push(Entry::read(&spec, routes, input));
        }
        for object in input.all(BGP_ADVERTISEMENT) {
            let spec = object.body("spec");
            spec.only(&[SHARED_FIELDS, ROUTE_FIELDS, &["peers"]].concat());
            let mut routes = all.routes(&spec);
            routes.advertisement.peers = spec.get("peers").texts();
            all.list.push(Entry::read(&spec, routes, input));
        }
        all
    }

    /// What announces an IPAddressPool.
    pub fn of(&self, pool: &Document) -> Option<Advertisement> {
        let labels = selector::labels(pool);
        let entries = self.list.iter().filter(|it| {
            (it.names.is_empty() && it.selectors.is_empty())
                || it.names.contains(&*pool.key.name)
                || it.selectors.iter().any(|it| it.selects(&labels))
        });
        let mut list = Vec::new();
        for Entry { object, routes, .. } in entries {
            if object.is_faulty() {
                (pool.peek()).fail(&format!("{object} has errors; correct them"));
            }
            list.push((object.to_string(), routes));
        }
        if list.is_empty() {
            pool.peek().warn(
                "no advertisement in the input is for it, so its addresses are not announced",
            );
        }
        merge(list, &pool.peek())
    }

    /// What announces an old AddressPool.
    pub fn inside(&self, spec: &SourceField) -> Option<Advertisement> {
        let protocol = spec.get("protocol").required("write layer2 or bgp");
        let method = protocol.parse(|text| match &*text.to_ascii_lowercase() {
            "layer2" => Ok(Method::Layer2),
            "bgp" => Ok(Method::Bgp),
            _ => Err("is not a protocol; write layer2 or bgp".into()),
        })?;
        let items = spec.get("bgpAdvertisements").items();
        if method == Method::Layer2 || items.is_empty() {
            spec.lose(&["bgpAdvertisements"], "the protocol is layer2");
            return Some(Advertisement::by(method));
        }
        items.iter().for_each(|it| it.only(ROUTE_FIELDS));
        let routes: Vec<_> = items.iter().map(|it| self.routes(it)).collect();
        let named = (routes.iter().enumerate())
            .map(|(index, it)| (format!("bgpAdvertisements[{index}]"), it));
        merge(named.collect(), spec)
    }

    fn routes(&self, spec: &SourceField) -> Routes {
        let mut routes = Routes::by(Method::Bgp);
        for (name, host_length) in [("aggregationLength", 32), ("aggregationLengthV6", 128)] {
            if spec
                .get(name)
                .parse(number)
                .is_some_and(|it| it != host_length)
            {
                routes.is_aggregated = true;
                spec.lose(
                    &[name],
                    "smartnat announces each address by itself; let the router aggregate them",
                );
            }
        }
        let communities = spec.get("communities").items();
        let communities = communities.iter();
        routes.advertisement.communities =
            (communities.filter_map(|it| it.parse(|text| self.community(text)))).collect();
        routes.advertisement.local_pref = spec.get("localPref").parse(number).filter(|it| *it > 0);
        routes
    }

    /// A community can keep a route from spreading, so one that cannot be sent is an error.
    fn community(&self, text: &str) -> Result<String, String> {
        let value = match self.aliases.get(text) {
            Some(it) if it.object.is_faulty() => {
                return Err(format!(
                    "is of {}, which has errors; correct them",
                    it.object
                ));
            }
            Some(value) => value.text().unwrap_or_default(),
            None => text,
        };
        match values::community(value) {
            Ok(_) => Ok(value.into()),
            Err(_) if value.starts_with("large:") => Err(
                "is a large community, which smartnat cannot send; have the router add it".into(),
            ),
            Err(_) => Err("is neither a community like 65000:100 nor a name for one; \
                           add the Community that defines it"
                .into()),
        }
    }
}

impl<'a> Entry<'a> {
    fn read(spec: &SourceField<'a>, mut routes: Routes, input: &Input) -> Self {
        refuse_service_selectors(
            spec,
            "smartnat announces every address of a pool that is in use; \
             give these Services a pool of their own",
        );
        let names = spec.get("ipAddressPools").texts();
        for name in names.iter().filter(|it| input.named(POOL, it).is_none()) {
            (spec.get("ipAddressPools"))
                .warn(&format!("no IPAddressPool {} is in the input", quote(name)));
        }
        routes.advertisement.nodes =
            BTreeSet::from_iter(Selector::read_all(&spec.get("nodeSelectors")));
        Self {
            object: spec.object,
            names,
            selectors: Selector::read_all(&spec.get("ipAddressPoolSelectors")),
            routes,
        }
    }
}

impl Routes {
    fn by(method: Method) -> Self {
        Self {
            advertisement: Advertisement::by(method),
            is_aggregated: false,
        }
    }
}

/// Beside an advertisement of single addresses, one of an aggregate is left out: its peers and
/// communities were not meant for them.
fn merge(mut list: Vec<(String, &Routes)>, pool: &SourceField) -> Option<Advertisement> {
    let is_of_hosts = |it: &Routes| it.advertisement.method == Method::Bgp && !it.is_aggregated;
    if list.iter().any(|(_, it)| is_of_hosts(it)) {
        for (name, _) in list.extract_if(.., |(_, it)| it.is_aggregated) {
            pool.warn(&format!("not carried over: the aggregate of {name}"));
        }
    }
    let list = list.into_iter().map(|(name, it)| (name, &it.advertisement));
    Advertisement::merge(&list.collect::<Vec<_>>(), pool)
}
