//! Writes to the API server over a connection that is already open.

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, TypeMeta};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use serde::Deserialize;
use serde_json::Value;
use smartnat_tests::{Cluster, Netns};
use tokio::runtime::{Builder, Runtime};

const AT_ONCE: usize = 16;

pub struct Writer {
    netns: Netns,
    runtime: Runtime,
    client: Client,
}

impl Writer {
    pub fn new(cluster: &Cluster) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let client = runtime.block_on(async {
            let file = Kubeconfig::read_from(cluster.kubeconfig())?;
            let mut config =
                Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
            config.proxy_url = None;
            anyhow::Ok(Client::try_from(config)?)
        })?;
        Ok(Self {
            netns: cluster.netns.clone(),
            runtime,
            client,
        })
    }

    pub fn apply(&self, objects: impl Iterator<Item = Value> + Send) -> Result<()> {
        let writes = stream::iter(objects).map(|object| self.apply_one(object));
        self.netns.enter(|| {
            self.runtime
                .block_on(writes.buffer_unordered(AT_ONCE).try_collect())
        })
    }

    async fn apply_one(&self, object: Value) -> Result<()> {
        let kind = GroupVersionKind::try_from(TypeMeta::deserialize(&object)?)?;
        let (client, resource) = (self.client.clone(), ApiResource::from_gvk(&kind));
        let api: Api<DynamicObject> = match object["metadata"]["namespace"].as_str() {
            Some(namespace) => Api::namespaced_with(client, namespace, &resource),
            None => Api::all_with(client, &resource),
        };
        let name = object["metadata"]["name"]
            .as_str()
            .context("an object has no name")?;
        api.patch(name, &PatchParams::apply("bench"), &Patch::Apply(&object))
            .await?;
        Ok(())
    }
}
