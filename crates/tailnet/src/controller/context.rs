//! What every step of one reconciliation has access to.

use std::collections::BTreeSet;

use smartnat_api::tailnet::{self, egress, gateway, ingress};
use smartnat_k8s::client::Failure;

use super::options::Options;
use super::pod::Pod;
use super::resources::Resources;
use super::server::ServerState;
use super::store::Store;
use super::verdict::Verdict;
use crate::resource::{Egress, Tailnet};

pub struct Context<'a> {
    pub options: &'a Options,
    pub store: Store,
    pub tailnets: &'a Resources<tailnet::Spec>,
    pub egresses: &'a Resources<egress::Spec>,
    pub ingresses: &'a Resources<ingress::Spec>,
    pub gateways: &'a Resources<gateway::Spec>,
    pub pods: &'a [Pod],
}

/// The same for the objects of one Tailnet.
pub struct Scope<'a> {
    pub context: &'a Context<'a>,
    /// The Tailnet's.
    pub name: &'a str,
    pub tailnet: &'a tailnet::Spec,
    pub server: Result<&'a ServerState, &'a Verdict>,
}

impl Context<'_> {
    /// Has the kubelet bring the files of a Deployment's pods up to this hash.
    pub async fn refresh_files(&self, deployment: &str, hash: &str) {
        let Store {
            client, namespace, ..
        } = &self.store;
        for pod in self.pods.iter().filter(|it| it.deployment == deployment) {
            pod.refresh_files(client, namespace, &hash[..16]).await;
        }
    }

    /// Egresses are honoured only in the controller's namespace.
    pub fn is_allowed(&self, egress: &Egress) -> bool {
        *egress.key.namespace == self.store.namespace
    }

    pub fn belongs(&self, egress: &Egress, tailnet: &Tailnet) -> bool {
        self.is_allowed(egress) && egress.tailnet == *tailnet.key.name
    }

    /// Asks the API server whether it has this generation of an egress. A deletion is a new one.
    pub async fn is_current_egress(&self, egress: &Egress) -> Result<bool, Failure> {
        let listed = self.egresses.list().await?;
        Ok((listed.iter()).any(|it| it.uid == egress.uid && it.generation == egress.generation))
    }

    /// Asks the API server whether it has these generations of a Tailnet and of all its egresses.
    pub async fn is_current(
        &self,
        tailnet: &Tailnet,
        egresses: &[&Egress],
    ) -> Result<bool, Failure> {
        let revision = |it: &Egress| (it.uid.clone(), it.generation);
        let cached: BTreeSet<_> = egresses.iter().copied().map(revision).collect();
        let (tailnets, egresses) = (self.tailnets.list().await?, self.egresses.list().await?);
        let own = egresses.iter().filter(|it| self.belongs(it, tailnet));
        let is_same = |it: &Tailnet| it.uid == tailnet.uid && it.generation == tailnet.generation;
        Ok(tailnets.iter().any(is_same) && own.map(revision).collect::<BTreeSet<_>>() == cached)
    }
}
