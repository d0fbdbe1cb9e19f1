//! A Tailnet's `dns`.

use super::policy::Policy;
use super::values::{setting, tenant_template};
use crate::field::{Field, peek};
use crate::format::{Format, declare};
use crate::values;

declare! {
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub struct Dns {
        /// The ConfigMap, in the controller's namespace, whose entry "hosts" has the aliases of
        /// the egresses' targets and the names of the ingresses.
        pub hosts_config_map: Option<String> =
            setting(values::name).and_then(apart_from_policy).optional(),
        /// A second, shorter name for an HTTP expose that sets alias, such as
        /// {name}.tailnet.example.com. It must be in the zone of ingressNameTemplate.
        pub ingress_alias_template: Option<String> =
            name_template().and_then(in_the_same_zone).optional(),
        /// The DNS name of each ingress, such as {name}-{namespace}.tailnet.example.com. Without
        /// it, ingresses get none.
        pub ingress_name_template: Option<String> = name_template().optional(),
    }
}

fn name_template() -> Format<String> {
    tenant_template(values::hostname).and_then(|template, field| {
        if !template.contains("{name}") || zone(&template).is_none() {
            field.reject_value("is not {name} in a zone; write one like {name}.example.com");
        }
        Some(template.trim_end_matches('.').to_ascii_lowercase())
    })
}

/// The labels after the last one that has a placeholder.
fn zone(template: &str) -> Option<String> {
    let (_, zone) = template.rsplit_once('}')?.1.split_once('.')?;
    values::hostname(zone).ok()
}

fn in_the_same_zone(template: String, field: &Field) -> Option<String> {
    let other = peek(field.sibling("ingressNameTemplate"), |it| Ok(zone(it)));
    if other.is_none() {
        field.reject("needs ingressNameTemplate; give that too".into());
    } else if other
        .flatten()
        .is_some_and(|it| Some(it) != zone(&template))
    {
        field.reject_value("is not in the zone of ingressNameTemplate; end both in the same one");
    }
    Some(template)
}

fn apart_from_policy(name: String, field: &Field) -> Option<String> {
    let policy = Policy::format().read(&Field::new(&field.root().value()["spec"]["policy"]));
    if policy.is_some_and(|it| name == it.base_config_map || name == it.rendered_config_map) {
        field.reject_value("holds the policy; name a ConfigMap of its own");
    }
    Some(name)
}
