//! The controller's cache of one of its kinds, and its writes to those objects.
//!
//! Tags, ports and key fingerprints are on record in the status, so a reconciliation must see the
//! writes of the one before it. As in client-go's mutation cache, the reply to each write stands
//! in for the watch's copy until that has caught up.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Api;
use kube::api::{ListParams, Patch, PatchParams};
use serde_json::json;
use smartnat_api::meta::Key;
use smartnat_api::status::READY;
use smartnat_k8s::client::{self, Failure, request};
use smartnat_k8s::status::writer::Writer;
use smartnat_k8s::watch::{Cache, Watch};
use tokio::sync::Notify;
use tracing::warn;

use super::reason::Reason;
use super::verdict::Verdict;
use crate::resource::{Resource, Spec};

pub const FINALIZER: &str = "smartnat.aureacentral.com/tailnet";

pub struct Resources<S: Spec> {
    writer: Writer,
    cache: Cache<Resource<S>>,
    written: Mutex<HashMap<Key, Resource<S>>>,
}

impl<S: Spec> Resources<S> {
    /// The future is the watch. A missing CRD is an error here, which leaves the cache unlisted.
    pub fn new(writer: Writer, changed: Arc<Notify>) -> (Self, impl Future<Output = ()>) {
        let watch = Watch::new(&writer.client, Resource::<S>::api_resource().clone());
        let (cache, watch) = Cache::new(watch, changed);
        let resources = Self {
            writer,
            cache,
            written: Mutex::default(),
        };
        (resources, watch)
    }

    pub fn is_listed(&self) -> bool {
        self.cache.objects().is_some()
    }

    pub fn error(&self) -> Option<String> {
        self.cache.error()
    }

    /// Oldest first. `None` until the first list is complete, and while the watch is failing.
    pub fn cached(&self) -> Option<Vec<Resource<S>>> {
        let cached = self.cache.objects().filter(|_| self.error().is_none())?;
        let mut written = self.written();
        written.retain(|key, it| cached.get(key).is_some_and(|old| supersedes(it, old)));
        let latest = (cached.iter()).map(|(key, it)| written.get(key).unwrap_or(it));
        // Removing the last finalizer deletes the object.
        let latest = latest.filter(|it| !(it.is_deleted && it.finalizers.is_empty()));
        let mut objects: Vec<_> = latest.cloned().collect();
        objects.sort_by_key(|it| (it.created, it.key.clone()));
        Some(objects)
    }

    /// A consistent read from the API server, which bypasses the cache.
    pub async fn list(&self) -> Result<Vec<Resource<S>>, Failure> {
        let api = client::api(&self.writer.client, "", Resource::<S>::api_resource());
        let listed = request(api.list(&ListParams::default())).await?;
        Ok(listed.into_iter().map(|it| it.object).collect())
    }

    /// Like [`Self::list`], but oldest first, and empty while the kind's CRD is not installed.
    ///
    /// The roles of an earlier release do not know the kind. So a list that is forbidden counts as
    /// empty too, unless one has succeeded before, or the kind `has_objects` in the namespace.
    pub async fn list_optional(&self, has_objects: bool) -> Result<Vec<Resource<S>>, String> {
        let resource = Resource::<S>::api_resource();
        let name = format!("{}.{}", resource.plural, resource.group);
        let definitions = Api::<CustomResourceDefinition>::all(self.writer.client.clone());
        let is_absent = async || {
            let found = request(definitions.get_metadata_opt(&name)).await;
            found.is_ok_and(|it| it.is_none())
        };
        let mut objects = match self.list().await {
            Ok(objects) => objects,
            Err(Failure { code: 403, .. }) if !has_objects && !self.is_listed() => Vec::new(),
            Err(failure) if matches!(failure.code, 403 | 404) && is_absent().await => Vec::new(),
            Err(failure) => return Err(format!("cannot list {name}: {failure}")),
        };
        objects.sort_by_key(|it| (it.created, it.key.clone()));
        Ok(objects)
    }

    /// Adds or removes [`FINALIZER`].
    pub async fn set_finalizer(&self, object: &Resource<S>, is_set: bool) -> Result<(), Verdict> {
        (self.patch_finalizer(object, is_set).await).map_err(|why| {
            Verdict::no(
                Reason::NotWritten,
                format!("cannot write the finalizer: {why}"),
            )
        })
    }

    async fn patch_finalizer(&self, object: &Resource<S>, is_set: bool) -> Result<(), Failure> {
        if object.finalizers.iter().any(|it| it == FINALIZER) == is_set {
            return Ok(());
        }
        let others = object.finalizers.iter().map(String::as_str);
        let others = others.filter(|it| *it != FINALIZER);
        let finalizers: Vec<_> = others.chain(is_set.then_some(FINALIZER)).collect();
        let patch = Patch::Merge(json!({
            "metadata": {"finalizers": finalizers, "resourceVersion": object.resource_version},
        }));
        let api = object.subject().api(&self.writer.client);
        let written = request(api.patch(&object.key.name, &PatchParams::default(), &patch)).await?;
        self.written().insert(object.key.clone(), written.object);
        Ok(())
    }

    /// Writes only a change. After a failure, the next reconciliation tries again.
    pub async fn write_status(&self, object: &Resource<S>, status: &S::Status) {
        let (subject, stored) = (object.subject(), S::owned_by_controller(&object.status));
        let update = self.writer.update(&subject, [&stored, status], |status| {
            S::conditions(status).iter().find(|it| it.r#type == READY)
        });
        match update.await {
            Ok(Some(written)) => drop(self.written().insert(object.key.clone(), written)),
            Ok(None) | Err(Failure { code: 404, .. }) => {}
            Err(failure) => {
                warn!("cannot write the status of {subject}, and will retry: {failure}")
            }
        }
    }

    fn written(&self) -> MutexGuard<'_, HashMap<Key, Resource<S>>> {
        self.written.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn deleting(obstacle: &str) -> Verdict {
    let message = format!(
        "cannot remove its node and keys yet: {obstacle}. To leave them to expire, remove the \
         finalizer {FINALIZER}"
    );
    Verdict::no(Reason::Deleting, message)
}

/// The versions of one object are increasing integers. A write that deletes the object returns the
/// version that it replaced, so an equal one counts too.
fn supersedes<S: Spec>(written: &Resource<S>, cached: &Resource<S>) -> bool {
    let versions = [written, cached].map(|it| it.resource_version.parse::<u64>());
    written.uid == cached.uid && matches!(versions, [Ok(written), Ok(cached)] if written >= cached)
}
