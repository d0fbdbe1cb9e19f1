//! Watches the Services behind an ingress, with their EndpointSlices.

use std::collections::BTreeMap;

use k8s_openapi::api::{core, discovery};
use kube::core::ApiResource;
use serde_json::Value;
use smartnat_api::endpoint_slice::{EndpointSlice, SERVICE_LABEL};
use smartnat_api::field;
use smartnat_api::meta::Key;
use smartnat_core::tailnet::ingress::{Config, Endpoints, Expose, Service, resolve};
use smartnat_k8s::trimmed::Trim;
use smartnat_k8s::watch::{Cache, Watch};

use crate::supervisor::TaskGuard;
use crate::tailnet_pod::pod::Pod;

#[derive(Default)]
pub struct Services(BTreeMap<Key, Watched>);

struct Watched {
    service: Cache<Read<Service>>,
    slices: Cache<Read<EndpointSlice>>,
    _tasks: [TaskGuard; 2],
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Read<T>(T);

impl Services {
    /// The pods of each expose. `None` until all have been listed.
    pub fn follow(&mut self, pod: &Pod, config: &Config) -> Option<Vec<Endpoints>> {
        let key = |it: &Expose| Key::new(&it.backend.namespace, &it.backend.service);
        (self.0).retain(|known, _| config.exposes.iter().any(|it| key(it) == *known));
        for key in config.exposes.iter().map(key) {
            (self.0.entry(key)).or_insert_with_key(|key| Watched::start(pod, key));
        }
        let endpoints = config.exposes.iter().map(|expose| {
            let watched = &self.0[&key(expose)];
            let (services, slices) = (watched.service.objects()?, watched.slices.objects()?);
            let service = services.values().next().map(|it| &it.0);
            Some(resolve(
                &config.namespace,
                expose,
                service,
                slices.values().map(|it| &it.0),
            ))
        });
        endpoints.collect()
    }

    pub fn error(&self) -> Option<String> {
        (self.0.values()).find_map(|it| it.service.error().or_else(|| it.slices.error()))
    }
}

impl Watched {
    fn start(pod: &Pod, key: &Key) -> Self {
        let watch = |resource| Watch::new(&pod.client, resource).namespace(&key.namespace);
        let service = watch(ApiResource::erase::<core::v1::Service>(&())).name(&key.name);
        let slices = watch(ApiResource::erase::<discovery::v1::EndpointSlice>(&()));
        let slices = slices.labels(&format!("{SERVICE_LABEL}={}", key.name));
        let (service, first) = Cache::new(service, pod.changed.clone());
        let (slices, second) = Cache::new(slices, pod.changed.clone());
        Self {
            service,
            slices,
            _tasks: [
                (pod.supervisor).spawn_guarded(&format!("watch Service {key}"), first),
                (pod.supervisor).spawn_guarded(&format!("watch the slices of {key}"), second),
            ],
        }
    }
}

impl Trim for Read<Service> {
    fn trim(object: &Value) -> Self {
        Self(field::read(object, Service::read).0)
    }
}

impl Trim for Read<EndpointSlice> {
    fn trim(object: &Value) -> Self {
        Self(field::read(object, EndpointSlice::read).0)
    }
}
