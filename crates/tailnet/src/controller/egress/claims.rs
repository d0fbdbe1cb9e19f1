//! Decides which egress has which tag, and which port of its pod each target gets.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use smartnat_api::tailnet::egress::{self, Target};
use smartnat_api::tailnet::status::TargetStatus;
use smartnat_api::tailnet::{self, expand};

use crate::controller::reason::Reason;
use crate::controller::verdict::{Verdict, from_template};
use crate::resource::Egress;
use crate::text::sha256;

/// Below the range that source NAT uses.
const LISTEN_PORTS: Range<u16> = 10_000..11_000;

pub struct Claim<'a> {
    pub egress: &'a Egress,
    /// A refused egress keeps its earlier tag, since its node still carries that.
    pub tag: Option<String>,
    pub grant: Result<Grant<'a>, Verdict>,
}

pub struct Grant<'a> {
    pub spec: &'a egress::Spec,
    pub tag: String,
    pub hostname: String,
    pub targets: Vec<(&'a Target, u16)>,
}

/// `egresses` are those of one Tailnet, oldest first. A tag on record is never taken away.
pub fn decide<'a>(tailnet: &tailnet::Spec, egresses: &[&'a Egress]) -> Vec<Claim<'a>> {
    let mut holders = BTreeMap::new();
    for &egress in egresses {
        if let Some(tag) = &egress.status.tag {
            holders.entry(tag.clone()).or_insert(egress);
        }
    }
    let claim = |&egress: &&'a Egress| {
        let grant = grant(tailnet, egress, &mut holders);
        let is_own = |tag: &String| holders[tag].uid == egress.uid;
        let tag = match &grant {
            Ok(grant) => Some(grant.tag.clone()),
            Err(_) => egress.status.tag.clone().filter(is_own),
        };
        Claim { egress, tag, grant }
    };
    egresses.iter().map(claim).collect()
}

fn grant<'a>(
    tailnet: &tailnet::Spec,
    egress: &'a Egress,
    holders: &mut BTreeMap<String, &'a Egress>,
) -> Result<Grant<'a>, Verdict> {
    if egress.is_deleted {
        return Err(Verdict::no(
            Reason::Deleting,
            "its node and its keys are being removed",
        ));
    }
    let spec = egress.spec.as_ref();
    let spec = spec.map_err(|errors| Verdict::no(Reason::Invalid, errors))?;
    let name = &egress.key.name;
    let hostname =
        (spec.hostname.clone()).unwrap_or_else(|| expand(&tailnet.hostname_template, name));
    let hostname = from_template("spec.hostname", &hostname, tailnet::label)?;
    let tag = (spec.tag.clone()).unwrap_or_else(|| expand(&tailnet.tag_template, name));
    let tag = from_template("spec.tag", &tag, tailnet::tag)?;
    let holder = *holders.entry(tag.clone()).or_insert(egress);
    if holder.uid != egress.uid {
        let other = &holder.key.name;
        let message = format!("spec.tag: TailnetEgress {other} has {tag}; choose another tag");
        return Err(Verdict::no(Reason::TagConflict, message));
    }
    Ok(Grant {
        spec,
        tag,
        hostname,
        targets: listen_ports(&spec.targets, &egress.status.targets),
    })
}

/// A target keeps its port through edits. A new target's port is a hash of its name, so that it
/// seldom inherits the port and the stray packets of a target that was just removed.
fn listen_ports<'a>(targets: &'a [Target], recorded: &[TargetStatus]) -> Vec<(&'a Target, u16)> {
    let mut taken: BTreeSet<_> = recorded.iter().map(|it| it.listen_port).collect();
    let port = |target: &'a Target| {
        let known = recorded.iter().find(|it| it.name == target.name);
        let port = known.map(|it| it.listen_port).or_else(|| {
            let hash = usize::from_str_radix(&sha256(&target.name)[..4], 16).ok()?;
            let mut ports = LISTEN_PORTS.cycle().skip(hash).take(LISTEN_PORTS.len());
            ports.find(|port| taken.insert(*port))
        });
        Some((target, port?))
    };
    targets.iter().filter_map(port).collect()
}
