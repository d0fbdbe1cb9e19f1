//! Keeps ACME's account and certificates, and a gateway's key, in Secrets of smartnat's namespace.

use anyhow::{Result, anyhow};
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, future};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, ObjectMeta, PostParams, Preconditions};
use kube::core::ApiResource;
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::Value;
use smartnat_edge::acme::{Change, Data, Store, Stored};
use smartnat_k8s::client::request;
use smartnat_k8s::trimmed::Trim;
use smartnat_k8s::watch::{Event, Watch};

const PREFIX: &str = "smartnat-acme-";
const LABEL: &str = "smartnat.aureacentral.com/acme";

pub struct SecretStore {
    client: Client,
    namespace: String,
}

#[derive(Clone)]
struct Entry(Stored);

impl Store for SecretStore {
    fn watch(&self) -> BoxStream<'static, Change> {
        let watch = Watch::new(&self.client, ApiResource::erase::<Secret>(&()));
        let events = watch.namespace(&self.namespace).labels(LABEL).events();
        let key = |name: &str| name.strip_prefix(PREFIX).map(str::to_owned);
        let change = move |event: Event<Entry>| match event {
            Event::Set(it, entry) => Some(Change::Set(key(&it.name)?, entry.map(|it| it.0))),
            Event::Listed(all) => {
                let keys = all.iter().filter_map(|it| key(&it.name));
                Some(Change::Listed(keys.collect()))
            }
            Event::Failed(failure) => {
                let message = format!("cannot watch the Secrets that hold certificates: {failure}");
                Some(Change::Failed(message))
            }
        };
        (events.filter_map(move |it| future::ready(change(it)))).boxed()
    }

    fn get<'a>(&'a self, key: &'a str) -> BoxFuture<'a, Result<Option<Stored>>> {
        let get = async move {
            let secret = request(self.api().get_opt(&name(key))).await;
            let secret =
                secret.map_err(|why| anyhow!("cannot read {}: {why}", self.locate(key)))?;
            Ok(secret.map(stored))
        };
        get.boxed()
    }

    fn swap<'a>(
        &'a self,
        key: &'a str,
        version: Option<&'a str>,
        data: Option<Data>,
    ) -> BoxFuture<'a, Result<bool>> {
        let swap = async move {
            match request(self.write(key, version, data)).await {
                Ok(()) => Ok(true),
                Err(failure) if failure.code == 409 => Ok(false),
                Err(failure) if failure.code == 404 && version.is_some() => Ok(false),
                Err(failure) => Err(anyhow!("cannot write {}: {failure}", self.locate(key))),
            }
        };
        swap.boxed()
    }

    fn locate(&self, key: &str) -> String {
        format!("the Secret {}/{}", self.namespace, name(key))
    }
}

impl SecretStore {
    /// The default namespace is the client's.
    pub fn new(client: Client, namespace: Option<String>) -> Self {
        let namespace = namespace.unwrap_or(client.default_namespace().to_owned());
        Self { client, namespace }
    }

    fn api(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    async fn write(
        &self,
        key: &str,
        version: Option<&str>,
        data: Option<Data>,
    ) -> kube::Result<()> {
        let (api, name, params) = (self.api(), name(key), PostParams::default());
        let resource_version = version.map(str::to_owned);
        let Some(data) = data else {
            let params = DeleteParams::default().preconditions(Preconditions {
                resource_version,
                uid: None,
            });
            return api.delete(&name, &params).await.map(drop);
        };
        let data = data.into_iter();
        let secret = Secret {
            metadata: ObjectMeta {
                name: Some(name.clone()),
                labels: Some([(LABEL.into(), "true".into())].into()),
                resource_version,
                ..ObjectMeta::default()
            },
            data: Some(
                data.map(|(field, text)| (field, ByteString(text.into())))
                    .collect(),
            ),
            ..Secret::default()
        };
        match version {
            Some(_) => api.replace(&name, &params, &secret).await.map(drop),
            None => api.create(&params, &secret).await.map(drop),
        }
    }
}

impl Trim for Entry {
    fn trim(object: &Value) -> Self {
        Self(stored(Secret::deserialize(object).unwrap_or_default()))
    }
}

/// It leaves out the private keys.
impl std::fmt::Debug for Entry {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "version {}", self.0.version)
    }
}

fn name(key: &str) -> String {
    format!("{PREFIX}{key}")
}

fn stored(secret: Secret) -> Stored {
    let text = |(field, bytes): (_, ByteString)| Some((field, String::from_utf8(bytes.0).ok()?));
    Stored {
        version: secret.metadata.resource_version.unwrap_or_default(),
        data: secret.data.into_iter().flatten().filter_map(text).collect(),
    }
}
