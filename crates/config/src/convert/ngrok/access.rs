//! Who may connect, by ngrok's IP policies and traffic policies.

use std::collections::{BTreeSet, HashMap};

use super::source::{self, IP_POLICY, TRAFFIC_POLICY, described};
use crate::convert::document::SourceField;
use crate::convert::input::Input;
use crate::convert::output::{Origin, Output, Rule};
use smartnat_api::field::quote;
use smartnat_api::ip_policy::MAX_DESCRIPTION;
use smartnat_api::meta::Key;
use smartnat_api::values;

pub const ALLOWS_NOBODY: &str = "allows no source, and ngrok admits only what is allowed; \
                                 to admit all that is not denied, allow 0.0.0.0/0 and ::/0";

/// `None` for a policy with errors.
pub type Policies = HashMap<Key, Option<Vec<Rule>>>;

/// The restrictions of one endpoint. A source must pass each.
pub struct Access<'a> {
    policies: &'a Policies,
    names: Vec<String>,
    /// Those that no IPPolicy of the input expresses.
    unnamed: Vec<Vec<Rule>>,
}

pub fn policies(input: &Input, output: &mut Output) -> Policies {
    let mut policies = Policies::new();
    for object in input.all(IP_POLICY) {
        let spec = object.body("spec");
        spec.only(&["description", "metadata", "rules"]);
        spec.lose(&["metadata"], "smartnat has no such field");
        let description = description(&spec.get("description"));
        let list = spec.get("rules");
        let rules: Vec<_> = list.items().iter().filter_map(read_rule).collect();
        let origin = Origin::of(object);
        if object.is_faulty() {
            (object.peek()).fail("it admits nobody; correct the errors and convert again");
        } else if !rules.is_empty() && !allows(&rules) {
            list.warn("has only deny rules, so in smartnat it admits every other source");
        }
        let rules = (!object.is_faulty()).then_some(rules);
        let kept = rules.as_deref().filter(|it| !it.is_empty());
        output.described_policy(&origin, kept, description);
        policies.insert(object.key.clone(), rules);
    }
    policies
}

impl<'a> Access<'a> {
    pub fn new(policies: &'a Policies) -> Self {
        Self {
            policies,
            names: Vec::new(),
            unnamed: Vec::new(),
        }
    }

    pub fn ip_restriction(&mut self, field: &SourceField) {
        // The CRD has the first spelling, and ngrok's manual the second.
        let spellings = ["policies", "ippolicies"];
        field.only(&spellings);
        let references = spellings.iter().flat_map(|name| field.get(name).items());
        self.restrict(field, Vec::new(), references.collect());
    }

    /// An AgentEndpoint's `trafficPolicy`.
    pub fn endpoint_policy(&mut self, field: &SourceField, input: &Input) {
        field.only(&["inline", "targetRef"]);
        self.traffic_policy(&field.get("inline"));
        let target = field.get("targetRef");
        if target.is_absent() {
            return;
        }
        target.only(&["name"]);
        let name = target.get("name").required("name an NgrokTrafficPolicy");
        name.parse(|name| {
            let policy = input.get(TRAFFIC_POLICY, &field.object.key.sibling(name.into()));
            let policy = policy.ok_or("is not in the input; add that NgrokTrafficPolicy")?;
            self.traffic_policy(&source::rules_of(policy));
            match policy.is_faulty() {
                true => Err("has errors; correct them".into()),
                false => Ok(()),
            }
        });
    }

    pub fn traffic_policy(&mut self, policy: &SourceField) {
        for (name, field) in policy.entries() {
            match name {
                "on_tcp_connect" | "inbound" => field.items().iter().for_each(|it| self.rule(it)),
                "enabled" if field.parse(values::boolean) == Some(false) => {
                    field.warn("not carried over: the policy's restrictions are enforced");
                }
                "enabled" => {}
                _ if field.is_empty() => {}
                _ => field.fail("only on_tcp_connect can be converted; remove this phase"),
            }
        }
    }

    /// Returns the names of the Tunnel's IPPolicies.
    pub fn finish(mut self, origin: &Origin, output: &mut Output) -> Vec<String> {
        for rules in &self.unnamed {
            let name = output.policy(&origin.suffixed("sources"), Some(rules));
            self.names.push(name);
        }
        self.names.sort();
        self.names.dedup();
        self.names
    }

    fn rule(&mut self, rule: &SourceField) {
        rule.only(&["actions", "expressions", "name"]);
        rule.lose(&["name"], "smartnat's rules have no names");
        let expressions = rule.get("expressions");
        for action in rule.get("actions").items() {
            action.only(&["config", "type"]);
            let kind = action.get("type").required("give the action's type");
            match kind.parse(|text| Ok(text.to_owned())).as_deref() {
                None => {}
                Some("log") => action.warn("not carried over: a TCP Tunnel logs no connections"),
                Some(_) if !expressions.is_empty() => expressions.fail(
                    "a TCP Tunnel evaluates no expressions; list the sources in a restrict-ips action",
                ),
                Some("restrict-ips") => self.restrict_ips(&action.get("config")),
                Some(other) => kind.fail(&format!(
                    "{} cannot be expressed; remove it, or replace it with restrict-ips",
                    quote(other)
                )),
            }
        }
    }

    fn restrict_ips(&mut self, config: &SourceField) {
        config.only(&["allow", "deny", "enforce", "ip_policies"]);
        if config.get("enforce").parse(values::boolean) == Some(false) {
            return config.warn("not carried over: with enforce: false it refuses nobody");
        }
        self.lists(config);
    }

    /// The lists and the policies of a `restrict-ips` action.
    pub fn lists(&mut self, config: &SourceField) {
        let mut rules = Vec::new();
        for (name, deny) in [("allow", false), ("deny", true)] {
            for item in config.get(name).items() {
                let cidr = item.required("give a prefix").parse(values::prefix);
                rules.extend(cidr.map(|cidr| Rule { deny, cidr }));
            }
        }
        self.restrict(config, rules, config.get("ip_policies").items());
    }

    /// ngrok pools the rules of one restriction, where smartnat wants a source to pass every
    /// policy. The two agree only while at most one of the parts has allow rules.
    fn restrict(&mut self, field: &SourceField, own: Vec<Rule>, references: Vec<SourceField>) {
        let named: Vec<_> = references.into_iter().map(|it| self.find(it)).collect();
        let Some(mut named) = named.into_iter().collect::<Option<Vec<_>>>() else {
            return;
        };
        named.retain(|(_, rules)| !rules.is_empty());
        let parts = || named.iter().map(|(_, rules)| *rules).chain([&*own]);
        match parts().filter(|rules| allows(rules)).count() {
            0 => field.fail(ALLOWS_NOBODY),
            1 => {
                self.names.extend(named.into_iter().map(|(name, _)| name));
                self.unnamed.extend((!own.is_empty()).then_some(own));
            }
            _ => {
                field.warn(
                    "its policies are merged into one, since a source need pass only one of their \
                     allow lists; later edits to them do not reach the copy",
                );
                let merged: BTreeSet<_> = parts().flatten().copied().collect();
                self.unnamed.push(merged.into_iter().collect());
            }
        }
    }

    fn find(&self, reference: SourceField) -> Option<(String, &'a [Rule])> {
        let reference = reference.required("name an IPPolicy");
        reference.parse(|name| {
            let problem = match self
                .policies
                .get(&reference.object.key.sibling(name.into()))
            {
                Some(Some(rules)) => return Ok((name.to_owned(), &**rules)),
                Some(None) => "has errors; correct them",
                None if name.starts_with("ipp_") => {
                    "is an id in an ngrok account; add its rules to the input as an IPPolicy, \
                     and write that one's name here"
                }
                None => "is not an IPPolicy of this namespace in the input; add it",
            };
            Err(problem.into())
        })
    }
}

fn description(field: &SourceField) -> Option<String> {
    let Some(text) = field.text() else {
        if !field.is_empty() {
            field.warn("not carried over: it is not a text");
        }
        return None;
    };
    let kept: String = text.chars().take(MAX_DESCRIPTION).collect();
    if kept != text {
        field.warn(&format!(
            "only its first {MAX_DESCRIPTION} characters are carried over"
        ));
    }
    (!kept.is_empty()).then_some(kept)
}

fn read_rule(rule: &SourceField) -> Option<Rule> {
    described(rule, &["action", "cidr"]);
    let cidr = rule.get("cidr").required("give a prefix");
    let cidr = cidr.parse(values::prefix);
    let action = rule.get("action").required("write allow or deny");
    let deny = action.parse(|text| match &*text.to_ascii_lowercase() {
        "allow" => Ok(false),
        "deny" => Ok(true),
        _ => Err("is not an action; write allow or deny".into()),
    })?;
    Some(Rule { deny, cidr: cidr? })
}

fn allows(rules: &[Rule]) -> bool {
    rules.iter().any(|rule| !rule.deny)
}
