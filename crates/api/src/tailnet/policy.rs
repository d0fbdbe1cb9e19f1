//! A Tailnet's `policy`.

use super::values::{principal, setting, short_list, word};
use crate::field::{Field, peek};
use crate::format::{self, Format, declare};
use crate::values;

// Without a base there is no `Policy`, and the other fields are only checked.
declare! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Policy {
        /// The ConfigMap, in the controller's namespace, whose entry "policy" is the base in
        /// HuJSON. Without it, no policy is rendered or written.
        pub base_config_map: String = setting(values::name),
        /// What an ingress may have in allowFrom, as patterns with * and ?. Without any, no grant
        /// is generated for an ingress.
        pub ingress_source_allowlist: Vec<String> =
            short_list(format::string(word).described("A pattern, such as group:*.")).or_default(),
        /// DryRun, the default, only renders. Apply also replaces the server's policy when it
        /// differs.
        pub applies as "mode": bool = format::choice(
            &[("", false), ("DryRun", false), ("Apply", true)],
            "is not a mode; write DryRun or Apply",
        )
        .or(false),
        /// The ConfigMap that receives the rendered policy. The default is the base's name with
        /// -rendered.
        pub rendered_config_map: String = setting(values::name)
            .and_then(apart_from_base)
            .or_else(|it| Some(format!("{}-rendered", base(it)?))),
        /// Whose routes to a single target are approved by themselves: the tags of your subnet
        /// routers. Required with a base.
        pub route_approvers: Vec<String> = principals("give the tags of your subnet routers"),
        /// The owners of the generated tags. Required with a base.
        pub tag_owners: Vec<String> = principals("give a group of the base, such as group:admins"),
    }
}

fn base(field: &Field) -> Option<String> {
    peek(field.sibling("baseConfigMap"), values::name)
}

fn apart_from_base(name: String, field: &Field) -> Option<String> {
    if base(field).as_ref() == Some(&name) {
        field.reject_value("is the base, which is only read; name another ConfigMap");
    }
    Some(name)
}

fn principals(remedy: &'static str) -> Format<Vec<String>> {
    short_list(format::string(principal).described("A tag, a group or a user."))
        .inspect(move |list| {
            if base(list).is_some() {
                list.require(remedy);
            }
        })
        .or_default()
}
