//! Makes and removes what one egress needs.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::claims::{Claim, Grant};
use super::hosts::Hosts;
use super::server::{Survey, unchecked};
use super::store::Store;
use super::verdict::Verdict;
use super::{Options, identity, workload};
use crate::headscale::Node;
use crate::policy;
use crate::resource::{Egress, FINALIZER};
use smartnat_api::tailnet;
use smartnat_api::tailnet::status::{EgressStatus, TargetStatus};

/// What a pass found out about an egress. Its pod's later reports are read against this.
pub struct Findings {
    /// All but what the pod reports.
    pub status: EgressStatus,
    /// Why it is not set up as its spec says.
    pub obstacle: Option<Verdict>,
    /// The same for single targets, by name.
    pub without_service: BTreeMap<String, Verdict>,
    pub tag_known: Verdict,
    pub nodes: Option<Arc<Vec<Node>>>,
    /// The id that the pod reported, if Headscale has no such node.
    pub removed_node: Option<String>,
}

pub struct Provider<'a> {
    pub options: &'a Options,
    pub store: &'a Store,
    pub tailnet: &'a tailnet::Spec,
    pub survey: Result<&'a Survey, &'a Verdict>,
}

impl Findings {
    /// For one that stays as it is.
    pub fn untouched(egress: &Egress, obstacle: Option<Verdict>) -> Self {
        let mut status = egress.status.clone();
        status.observed_generation = egress.generation;
        Self {
            status,
            obstacle,
            without_service: BTreeMap::new(),
            tag_known: unchecked(),
            nodes: None,
            removed_node: None,
        }
    }
}

impl Provider<'_> {
    /// `None` once the egress is gone.
    pub async fn sync(&self, claim: &Claim<'_>, hosts: &mut Hosts) -> Option<Findings> {
        let egress = claim.egress;
        let mut findings = Findings::untouched(egress, None);
        findings.status.tag.clone_from(&claim.tag);
        findings.status.targets.clear();
        if let Ok(survey) = self.survey {
            let is_gone = |id: &u64| !survey.nodes.iter().any(|node| node.id == *id);
            let reported = egress.status.pod.as_ref().map(|it| it.node_id.clone());
            findings.removed_node = reported.filter(|it| it.parse().is_ok_and(|id| is_gone(&id)));
            findings.nodes = Some(survey.nodes.clone());
            findings.tag_known = tag_known(claim.tag.as_deref(), survey);
        }
        let outcome = match &claim.grant {
            _ if egress.is_deleted => Err(self.remove(egress).await.err()?),
            Ok(grant) => self.provide(egress, grant, &mut findings, hosts).await,
            Err(refusal) => Err(refusal.clone()),
        };
        findings.obstacle = outcome.err();
        Some(findings)
    }

    async fn provide(
        &self,
        egress: &Egress,
        grant: &Grant<'_>,
        findings: &mut Findings,
        hosts: &mut Hosts,
    ) -> Result<(), Verdict> {
        let (store, owner, status) = (self.store, egress.as_owner(), &mut findings.status);
        status.hostname = Some(grant.hostname.clone());
        let targets = grant
            .targets
            .iter()
            .map(|&(target, listen_port)| TargetStatus {
                name: target.name.clone(),
                listen_port,
                ..TargetStatus::default()
            });
        status.targets = targets.collect();
        let workload = async {
            (egress.hold(&store.client, true).await).map_err(|why| {
                Verdict::no("NotWritten", format!("cannot set a finalizer: {why}"))
            })?;
            let config =
                identity::ensure(store, self.tailnet, (egress, grant), self.survey, status);
            workload::render(self.options, self.tailnet, (egress, grant), &config.await?)
        };
        let workload = workload.await;

        // Also after a failure, the Services that there are keep their aliases.
        for (index, (target, _)) in grant.targets.iter().enumerate() {
            let mut service = store.find(&owner, "Service", &target.name).cloned();
            if let Ok(workload) = &workload {
                match self
                    .service(&owner, &workload.services[index], service.as_ref())
                    .await
                {
                    Ok(stored) => service = Some(stored),
                    Err(why) => drop(findings.without_service.insert(target.name.clone(), why)),
                }
            }
            service.inspect(|it| hosts.add(&target.aliases, it));
        }
        let names: Vec<_> = grant.targets.iter().map(|(it, _)| &*it.name).collect();
        store.prune(&owner, "Service", &names).await?;
        let workload = workload?;
        store.ensure(&owner, workload.network_policy).await?;
        store.ensure(&owner, workload.deployment).await?;
        match self.survey {
            Ok(survey) => identity::tidy(survey, egress, &mut findings.status).await,
            Err(_) => Ok(()),
        }
    }

    /// A Service cannot change its first family.
    async fn service(
        &self,
        owner: &Value,
        wanted: &Value,
        stored: Option<&Value>,
    ) -> Result<Value, Verdict> {
        let family = |service: &Value| service["spec"]["ipFamilies"][0].as_str().map(str::to_owned);
        let is_other =
            |it: &&Value| family(wanted).is_some_and(|wanted| family(it) != Some(wanted));
        if let Some(stored) = stored.filter(is_other) {
            self.store.delete("Service", stored).await?;
        }
        (self
            .store
            .put(owner, wanted.clone(), stored.filter(|it| !is_other(it))))
        .await
    }

    /// The pod ends at once, whether or not Headscale answers.
    async fn remove(&self, egress: &Egress) -> Result<(), Verdict> {
        let removal = async {
            stop(self.store, egress).await?;
            identity::remove(self.store, egress, self.survey).await?;
            (egress.hold(&self.store.client, false).await)
                .map_err(|failure| Verdict::no("NotWritten", failure.message))
        };
        removal.await.map_err(|why| deleting(&why.message))
    }
}

/// Ends the pod and the Services of one that is deleted.
pub async fn stop(store: &Store, egress: &Egress) -> Result<(), Verdict> {
    for kind in ["Deployment", "Service"] {
        store.prune(&egress.as_owner(), kind, &[]).await?;
    }
    Ok(())
}

pub fn deleting(obstacle: &str) -> Verdict {
    let message = format!(
        "cannot remove its node and keys yet: {obstacle}. To leave them to expire, remove the \
         finalizer {FINALIZER}"
    );
    Verdict::no("Deleting", message)
}

fn tag_known(tag: Option<&str>, survey: &Survey) -> Verdict {
    match (tag, &survey.policy) {
        (None, _) => Verdict::no("NoTag", "it holds no tag"),
        (_, Err(error)) => Verdict::unknown("NotChecked", error.to_string()),
        (Some(tag), Ok(live)) if policy::tags(&live.policy).contains(tag) => {
            Verdict::yes("Known", format!("Headscale's policy has {tag}"))
        }
        (Some(tag), Ok(_)) => Verdict::no(
            "TagUnknown",
            format!(
                "Headscale's policy has no {tag} in tagOwners; add it with its grants, or set the \
                 Tailnet's spec.policy with mode: Apply"
            ),
        ),
    }
}
