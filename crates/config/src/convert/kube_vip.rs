//! The ConfigMap of kube-vip's cloud provider. A key is `SETTING-NAMESPACE` or `SETTING-global`.

use std::collections::BTreeMap;

use ipnet::IpNet;

use super::document::{Document, SourceField};
use super::input::{CONFIG_MAP, Input};
use super::output::Origin;
use super::pool::advertisement::interface_pattern;
use super::pool::selector::{NAMESPACES, Operator};
use super::pool::{Options, Pool, addresses};
use smartnat_api::pool::AddressBlock;
use smartnat_api::values;

const GLOBAL: &str = "global";

/// One setting's entries, by namespace.
type Entries<'a> = BTreeMap<&'a str, SourceField<'a>>;

#[derive(Default)]
struct Config<'a> {
    cidrs: Entries<'a>,
    ranges: Entries<'a>,
    interfaces: Entries<'a>,
    skips_ends: bool,
}

pub fn pools<'a>(input: &'a Input, options: &Options) -> Vec<Pool<'a>> {
    let wanted = options.kube_vip_configmap.as_deref().map(str::trim);
    let wanted = wanted.unwrap_or("kube-system/kubevip");
    let (namespace, name) = wanted.split_once('/').unwrap_or(("kube-system", wanted));
    let mut pools = Vec::new();
    // Content is not enough to go by: any team could write a ConfigMap that grants it addresses.
    for object in input.all(CONFIG_MAP) {
        let is_placed = !object.peek().get("metadata").get("namespace").is_empty();
        let data = object.peek().get("data");
        if *object.key.name == *name && (!is_placed || *object.key.namespace == *namespace) {
            pools.extend(Config::read(object).pools(object, options));
        } else if !data.get("cidr-global").is_absent() || !data.get("range-global").is_absent() {
            let why = format!(
                "if it is kube-vip's, give --kube-vip-configmap {}",
                object.key
            );
            object.leave_out("", &why);
        }
    }
    pools
}

impl<'a> Config<'a> {
    fn read(object: &'a Document) -> Self {
        let mut config = Self::default();
        for (key, field) in object.body("data").entries() {
            let (setting, namespace) = key.split_once('-').unwrap_or((key, ""));
            let entries = match setting {
                "cidr" => &mut config.cidrs,
                "range" => &mut config.ranges,
                "interface" => &mut config.interfaces,
                _ => {
                    config.read_option(key, &field);
                    continue;
                }
            };
            match values::name(key) {
                Ok(_) if !namespace.is_empty() => drop(entries.insert(namespace, field)),
                _ => field.fail(&format!(
                    "names no namespace; write {setting}-NAMESPACE or {setting}-{GLOBAL}"
                )),
            }
        }
        config
    }

    fn read_option(&mut self, key: &str, field: &SourceField) {
        match key {
            "skip-end-ips-in-cidr" => self.skips_ends = field.parse(values::boolean) == Some(true),
            "search-order" if field.text() == Some("desc") => {
                field.warn("not carried over: smartnat picks the lowest address first");
            }
            "search-order" => {}
            _ if key.starts_with("allow-share-") => {
                if field.parse(values::boolean) == Some(false) {
                    field.warn("not carried over: Services may share an address");
                }
            }
            _ => field.fail("unknown key, which may restrict access; if not, remove it"),
        }
    }

    /// kube-vip takes the first that there is of: a namespace's cidr, the global cidr, the
    /// namespace's range, and the global range.
    fn pools(&self, object: &'a Document, options: &Options) -> Vec<Pool<'a>> {
        for (namespace, field) in &self.interfaces {
            let has_pool =
                self.cidrs.contains_key(namespace) || self.ranges.contains_key(namespace);
            if !has_pool && self.interface(namespace) != self.interface(GLOBAL) {
                field.fail("an interface belongs to a pool; give this namespace its own addresses");
            }
        }
        let mut pools = Vec::new();
        for (setting, entries) in [("cidr", &self.cidrs), ("range", &self.ranges)] {
            for (&namespace, field) in entries {
                let mut cidrs = [namespace, GLOBAL].into_iter();
                let is_shadowed = setting == "range" && cidrs.any(|it| self.cidrs.contains_key(it));
                if is_shadowed {
                    field.warn("gets autoAssign: false, because kube-vip prefers a cidr to it");
                }
                let others = self.cidrs.keys().chain(entries.keys()).copied();
                let origin = Origin::cluster_wide(object, &format!("{setting}-{namespace}"));
                let mut advertisement = options.advertisement(&origin);
                if let Some(advertisement) = &mut advertisement {
                    advertisement.interfaces.extend(self.interface(namespace));
                }
                pools.push(Pool {
                    origin,
                    addresses: field.parse(|text| self.blocks(text)).unwrap_or_default(),
                    auto_assigns: !is_shadowed,
                    namespaces: match namespace {
                        GLOBAL => {
                            NAMESPACES.named(Operator::NotIn, others.filter(|it| *it != GLOBAL))
                        }
                        _ => NAMESPACES.named(Operator::In, [namespace]),
                    },
                    advertisement,
                });
            }
        }
        pools
    }

    fn interface(&self, namespace: &str) -> Option<String> {
        let field = (self.interfaces.get(namespace)).or(self.interfaces.get(GLOBAL))?;
        let name = field.parse(|text| Ok(text.to_owned()))?;
        (!matches!(&*name, "" | "auto")).then(|| interface_pattern(&name))
    }

    fn blocks(&self, text: &str) -> Result<Vec<AddressBlock>, String> {
        let (mut prefixes, mut ranges) = (Vec::new(), Vec::new());
        for part in text
            .split([',', '\n'])
            .map(str::trim)
            .filter(|it| !it.is_empty())
        {
            match AddressBlock::parse(part)? {
                block if block.last().is_unspecified() => {
                    return Err("asks for DHCP, which smartnat does not use; list addresses".into());
                }
                AddressBlock::Prefix(prefix) => prefixes.push(prefix),
                range => ranges.push(range),
            }
        }
        // kube-vip joins adjacent prefixes before it leaves their ends out.
        let prefixes = IpNet::aggregate(&prefixes).into_iter();
        let prefixes = prefixes.map(|it| match it {
            IpNet::V4(_) if self.skips_ends => addresses::without_ends(it),
            _ => it.into(),
        });
        // It hands out no address that ends in .0 or .255, and from a prefix nor does smartnat.
        let blocks = prefixes.chain(ranges).flat_map(|it| match it {
            AddressBlock::Prefix(_) => vec![it],
            AddressBlock::Range(..) => addresses::without_0_and_255(it),
        });
        Ok(blocks.collect())
    }
}
