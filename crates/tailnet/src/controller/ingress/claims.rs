//! Decides which ingress has which tag and names, and whether the policy grants access to it.
//!
//! What is on record stays with its holder. Of the rest, the oldest ingress gets its choice.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::ResourceRequirements;
use smartnat_api::field::quote;
use smartnat_api::tailnet::ingress::Spec;
use smartnat_api::tailnet::{self, expand_in};

use super::limits::{self, MAX_BYTES_PER_NAMESPACE, MAX_PER_NAMESPACE};
use super::names::Names;
use super::pattern::Pattern;
use super::record::Record;
use crate::controller::context::Scope;
use crate::controller::reason::Reason;
use crate::controller::verdict::{Verdict, from_template};
use crate::headscale::Node;
use crate::policy;
use crate::resource::Ingress;

/// What the admin has.
#[derive(Default)]
pub struct Reserved {
    pub tags: BTreeSet<String>,
    /// Those that the admin's own rules name. `None` while these cannot be read.
    pub policy_tags: Option<BTreeSet<String>>,
    pub hostnames: BTreeSet<String>,
    pub names: BTreeSet<String>,
}

pub struct Claim<'a> {
    pub ingress: &'a Ingress,
    pub record: Record,
    /// A refused ingress keeps its earlier tag if it may, since its node still carries that.
    pub tag: Option<String>,
    pub grant: Result<Grant<'a>, Verdict>,
}

pub struct Grant<'a> {
    pub spec: &'a Spec,
    pub tag: String,
    pub hostname: String,
    pub names: Names<'a>,
    pub resources: Option<ResourceRequirements>,
    /// Its entry of the policy, or why it has none.
    pub access: Result<policy::Grant, Verdict>,
}

struct Judge<'a> {
    tailnet: &'a tailnet::Spec,
    reserved: &'a Reserved,
    allowlist: Vec<Pattern>,
    /// `None` while Headscale cannot be asked.
    nodes: Option<&'a [Node]>,
    /// The uid that has each.
    holders: BTreeMap<(Held, String), String>,
    /// Each ingress's own DNS name, which no other can newly take as an alias.
    own_names: BTreeSet<String>,
    /// By namespace: what its ingresses so far add to the policy and the zones.
    bytes: BTreeMap<String, usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Held {
    Tag,
    Hostname,
    Name,
}

/// An ingress, what it holds, and the ids of its nodes.
pub type Applicant<'a> = (&'a Ingress, Record, Vec<u64>);

/// `ingresses` are those of one Tailnet, oldest first.
pub fn decide<'a>(scope: &Scope, ingresses: &[&'a Ingress], reserved: &Reserved) -> Vec<Claim<'a>> {
    let applicants = ingresses.iter().map(|&ingress| {
        let record = Record::load(&scope.context.store, ingress);
        let nodes = scope.server.iter().flat_map(|it| record.nodes(it));
        let nodes = nodes.map(|it| it.id).collect();
        (ingress, record, nodes)
    });
    let nodes = scope.server.ok().map(|it| &it.nodes[..]);
    judge(scope.tailnet, applicants.collect(), reserved, nodes)
}

pub fn judge<'a>(
    tailnet: &tailnet::Spec,
    applicants: Vec<Applicant<'a>>,
    reserved: &Reserved,
    nodes: Option<&[Node]>,
) -> Vec<Claim<'a>> {
    let patterns = (tailnet.policy.iter()).flat_map(|it| &it.ingress_source_allowlist);
    let mut judge = Judge {
        tailnet,
        reserved,
        allowlist: patterns.map(|it| Pattern::of_glob(it)).collect(),
        nodes,
        holders: BTreeMap::new(),
        own_names: (applicants.iter())
            .filter(|(it, ..)| it.spec.is_ok() && !it.is_deleted)
            .filter_map(|(it, ..)| {
                let template = tailnet.dns.ingress_name_template.as_ref()?;
                Some(expand_in(template, &it.key.namespace, &it.key.name))
            })
            .collect(),
        bytes: BTreeMap::new(),
    };
    for (ingress, record, _) in &applicants {
        judge.take(ingress, Held::Tag, &record.tag);
        judge.take(ingress, Held::Hostname, &record.hostname);
        judge.take(ingress, Held::Name, &record.names);
    }
    let mut counts = BTreeMap::<_, usize>::new();
    let claim = |applicant: Applicant<'a>| {
        let count = counts.entry(&applicant.0.key.namespace).or_default();
        *count += 1;
        let is_within_limit = *count <= MAX_PER_NAMESPACE;
        let grant = match is_within_limit {
            true => judge.grant(&applicant),
            false => Err(Verdict::no(
                Reason::LimitExceeded,
                format!("a namespace may have {MAX_PER_NAMESPACE} ingresses; join or delete some"),
            )),
        };
        let may_keep = |tag: &String| is_within_limit && judge.check_tag(&applicant, tag).is_ok();
        let tag = match &grant {
            Ok(grant) => Some(grant.tag.clone()),
            Err(_) => applicant.1.tag.clone().filter(may_keep),
        };
        let (ingress, record, _) = applicant;
        Claim {
            ingress,
            record,
            tag,
            grant,
        }
    };
    applicants.into_iter().map(claim).collect()
}

impl Judge<'_> {
    fn grant<'a>(&mut self, applicant: &Applicant<'a>) -> Result<Grant<'a>, Verdict> {
        let (ingress, tailnet) = (applicant.0, self.tailnet);
        if ingress.is_deleted {
            let message = "its node and its keys are being removed";
            return Err(Verdict::no(Reason::Deleting, message));
        }
        let spec = ingress.spec.as_ref();
        let spec = spec.map_err(|errors| Verdict::no(Reason::Invalid, errors))?;
        let or_default = |given: &Option<String>, template| {
            let default = || expand_in(template, &ingress.key.namespace, &ingress.key.name);
            given.clone().unwrap_or_else(default)
        };
        let tag = or_default(&spec.tag, &tailnet.ingress_tag_template);
        let tag = from_template("spec.tag", &tag, tailnet::tag)?;
        let hostname = or_default(&spec.hostname, &tailnet.ingress_hostname_template);
        let hostname = from_template("spec.hostname", &hostname, tailnet::label)?;
        self.check_tag(applicant, &tag)?;
        self.check_hostname(applicant, &hostname)?;
        let names = Names::decide(&tailnet.dns, (ingress, spec), |name| {
            let may_have = applicant.1.names.contains(name) || !self.is_awaited(ingress, name);
            may_have
                && !self.reserved.names.contains(name)
                && self.is_free(ingress, Held::Name, name)
        });
        let resources =
            limits::resources(tailnet.proxy.resources.as_ref(), spec.resources.as_ref())?;
        let used = self
            .bytes
            .entry(ingress.key.namespace.to_string())
            .or_default();
        let total = *used + limits::bytes(spec, &names.all());
        if total > MAX_BYTES_PER_NAMESPACE {
            let message = format!(
                "the sources, ports and names of a namespace's ingresses may take {} KiB; use fewer, or shorter ones",
                MAX_BYTES_PER_NAMESPACE >> 10
            );
            return Err(Verdict::no(Reason::LimitExceeded, message));
        }
        *used = total;
        self.take(ingress, Held::Tag, [&tag]);
        self.take(ingress, Held::Hostname, [&hostname]);
        self.take(ingress, Held::Name, &names.all());
        Ok(Grant {
            access: self.access(spec, &tag, &names),
            spec,
            tag,
            hostname,
            names,
            resources,
        })
    }

    /// A grant to a tag opens every node that has it, and the node gets all that the tag may do.
    fn check_tag(&self, (ingress, record, own): &Applicant, tag: &String) -> Result<(), Verdict> {
        let refuse = |why: String| {
            let message = format!("spec.tag: {why}; choose another tag");
            Err(Verdict::no(Reason::TagConflict, message))
        };
        if self.reserved.tags.contains(tag) || !self.is_free(ingress, Held::Tag, tag) {
            return refuse(format!("another object has {tag}"));
        }
        let mut others = (self.nodes.into_iter().flatten()).filter(|it| !own.contains(&it.id));
        if let Some(node) = others.find(|it| it.tags.contains(tag)) {
            return refuse(format!("node {} has {tag}", node.id));
        }
        let template = &self.tailnet.ingress_tag_template;
        let is_for_tenants =
            || Pattern::of_template(template, Some(&ingress.key.namespace)).matches(tag);
        let is_for_others = || Pattern::of_template(template, None).matches(tag);
        let is_named = self
            .reserved
            .policy_tags
            .as_ref()
            .map(|it| it.contains(tag));
        let is_default = *tag == expand_in(template, &ingress.key.namespace, &ingress.key.name);
        let is_known = match is_named {
            _ if is_default || is_for_tenants() => true,
            _ if is_for_others() => return refuse(format!("{tag} is for another namespace")),
            // The admin may well write rules for a tag that an ingress has.
            _ if record.tag.as_ref() == Some(tag) => true,
            Some(true) => {
                return refuse(format!(
                    "the policy names {tag}, which is not of the form {template}"
                ));
            }
            Some(false) => true,
            None => false,
        };
        match (is_known && self.nodes.is_some()) || record.tag.as_ref() == Some(tag) {
            true => Ok(()),
            false => Err(undecided("tag")),
        }
    }

    fn check_hostname(
        &self,
        (ingress, record, own): &Applicant,
        name: &String,
    ) -> Result<(), Verdict> {
        if record.hostname.as_ref() == Some(name) {
            return Ok(());
        }
        let nodes = self.nodes.ok_or_else(|| undecided("host name"))?;
        let has_it = |it: &Node| it.given_name == *name && !own.contains(&it.id);
        let is_taken = nodes.iter().any(has_it) || self.reserved.hostnames.contains(name);
        let message = format!("spec.hostname: another node or object has {name}; choose another");
        match is_taken || !self.is_free(ingress, Held::Hostname, name) {
            true => Err(Verdict::no(Reason::HostnameConflict, message)),
            false => Ok(()),
        }
    }

    fn access(&self, spec: &Spec, tag: &str, names: &Names) -> Result<policy::Grant, Verdict> {
        if self.allowlist.is_empty() {
            let message = format!(
                "allowFrom has no effect, since the Tailnet has no policy.ingressSourceAllowlist; \
                 its admin's own rules for {tag} decide who connects"
            );
            return Err(Verdict::no(Reason::NotGenerated, message));
        }
        let is_allowed = |source: &&String| self.allowlist.iter().any(|it| it.matches(source));
        if let Some(source) = spec.allow_from.iter().find(|it| !is_allowed(it)) {
            let message = format!(
                "spec.allowFrom: {} is not in the Tailnet's policy.ingressSourceAllowlist, so \
                 nobody is granted; remove it, or ask the admin",
                quote(source)
            );
            return Err(Verdict::no(Reason::PolicyDenied, message));
        }
        let ports = names
            .served()
            .map(|it| (it.expose.protocol, it.expose.port));
        let ports = BTreeSet::from_iter(ports).into_iter();
        let ip: Vec<_> = ports
            .map(|(protocol, port)| format!("{protocol}:{port}"))
            .collect();
        if ip.is_empty() {
            return Err(Verdict::no(Reason::NotGenerated, "no expose is served"));
        }
        Ok(policy::Grant {
            src: spec.allow_from.clone(),
            dst: vec![tag.into()],
            ip,
        })
    }

    /// Whether an ingress of another namespace wants it as its own name.
    fn is_awaited(&self, ingress: &Ingress, name: &str) -> bool {
        let is_of_its_namespace = |template: &String| {
            Pattern::of_template(template, Some(&ingress.key.namespace)).matches(name)
        };
        let template = self.tailnet.dns.ingress_name_template.as_ref();
        self.own_names.contains(name) && !template.is_some_and(is_of_its_namespace)
    }

    fn is_free(&self, ingress: &Ingress, kind: Held, text: &str) -> bool {
        (self.holders.get(&(kind, text.into()))).is_none_or(|uid| *uid == ingress.uid)
    }

    fn take<'t>(
        &mut self,
        ingress: &Ingress,
        kind: Held,
        texts: impl IntoIterator<Item = &'t String>,
    ) {
        for text in texts {
            (self.holders.entry((kind, text.clone()))).or_insert_with(|| ingress.uid.clone());
        }
    }
}

fn undecided(what: &str) -> Verdict {
    let message = format!(
        "whether its {what} is free cannot be told until the Tailnet is ready; see that one's status"
    );
    Verdict::no(Reason::TailnetNotReady, message)
}
