//! The watch of an optional kind, while its CRD and the right to list it come and go.

use std::collections::HashSet;
use std::time::Duration;

use futures::StreamExt;
use kube::config::{Config, Kubeconfig};
use smartnat_api::meta::Key;
use smartnat_api::registry;
use smartnat_k8s::watch::{Event, Watch};

use super::*;

const TIMEOUT: Duration = Duration::from_secs(60);
const CRD: &str = "crd tailnets.smartnat.aureacentral.com";

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn only_a_missing_crd_counts_as_an_empty_list() {
    let cluster = &crate::cluster::start();
    cluster.kubectl(&format!("delete {CRD}"));
    cluster.kubectl("delete clusterrolebinding smartnat-tailnet");
    cluster.kubectl("delete crd tunnels.smartnat.aureacentral.com");
    let kubeconfig = cluster.kubeconfig_of("smartnat", "smartnat-controller");
    cluster.netns.enter(|| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build().unwrap();
        runtime.block_on(follow(cluster, &kubeconfig));
    });
}

async fn follow(cluster: &Cluster, kubeconfig: &std::path::Path) {
    let (file, options) = (Kubeconfig::read_from(kubeconfig), Default::default());
    let config = Config::from_custom_kubeconfig(file.unwrap(), &options);
    let mut config = config.await.unwrap();
    // No proxy can be reached from the lab.
    config.proxy_url = None;
    let client = kube::Client::try_from(config).unwrap();
    let watch = |kind| Watch::registered(&client, registry::named(kind).unwrap()).events::<()>();
    let (mut required, mut optional) = (watch("Tunnel").boxed(), watch("Tailnet").boxed());
    assert_eq!(failure(&required.next().await.unwrap()), Some(404));
    assert_eq!(failure(&optional.next().await.unwrap()), Some(403));

    let mut next = async || {
        let mut events = optional
            .by_ref()
            .filter(|it| std::future::ready(failure(it).is_none()));
        let event = tokio::time::timeout(TIMEOUT, events.next()).await;
        event.unwrap().unwrap()
    };
    let empty = Event::Listed(HashSet::new());
    cluster.apply(crate::cluster::RBAC);
    assert_eq!(next().await, empty);

    let office = Key::new("", "office");
    cluster.install_crds();
    cluster.apply(TAILNET);
    assert_eq!(next().await, Event::Set(office.clone(), Some(())));
    assert_eq!(next().await, Event::Listed([office.clone()].into()));

    cluster.kubectl("delete tailnet office");
    assert_eq!(next().await, Event::Set(office, None));
    cluster.kubectl(&format!("delete {CRD}"));
    assert_eq!(next().await, empty);
}

fn failure(event: &Event<()>) -> Option<u16> {
    match event {
        Event::Failed(failure) => Some(failure.code),
        _ => None,
    }
}
