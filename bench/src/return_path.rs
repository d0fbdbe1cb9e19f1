//! The return path on one link. The pods' node has a default route that leads nowhere, so a reply
//! arrives only if its programs turn it.

use std::fs;

use anyhow::Result;
use smartnat_tests::{Agent, Config, Folder, cluster_node, eventually, to_yaml};

use crate::network::Network;
use crate::site::{MAPPINGS, Site};

pub struct Agents {
    pub nat: Agent,
    _worker: Agent,
    _files: (Config, Folder),
}

pub fn start(network: &mut Network) -> Result<Box<Agents>> {
    let (site, folder) = (Site::TCP, Folder::scratch());
    let key = folder.join("return.key");
    fs::write(&key, "the key of the benchmark's return path")?;
    let nowhere = site.standby_inside();
    network.pods.ip(&format!(
        "neighbour add {nowhere} lladdr 02:00:00:00:00:99 dev eth0\nroute add default via {nowhere}"
    ));
    network.source = site.client(0).ip();

    let mut objects = vec![cluster_node("worker", &[site.router_inside()])];
    for mapping in 0..MAPPINGS {
        let app = site.app(mapping).spec("preserveClientIP", true.into());
        let [mut slice, _] = app.slices();
        for endpoint in slice["endpoints"].as_array_mut().into_iter().flatten() {
            endpoint["nodeName"] = "worker".into();
        }
        objects.extend([app.mapping(), app.service(), slice]);
    }
    let config = Config::new(&to_yaml(&objects));
    let worker = Agent::new(&network.pods).flag("--role", "return");
    // The pods have the default port.
    let worker = worker.listen(([127, 0, 0, 1], 9751).into());
    let worker = worker.flag("--return-key-file", &key).start();
    let nat = Agent::new(&network.node).config(&config);
    let nat = nat.flag("--return-key-file", &key).start();
    eventually("the pods' node answers", || {
        let (_, page) = nat.get("/metrics").map_err(|it| it.to_string())?;
        let is_direct = page.contains("smartnat_return_nodes{way=\"direct\"} 1");
        is_direct.then_some(()).ok_or("it does not".to_owned())
    });
    Ok(Box::new(Agents {
        nat,
        _worker: worker,
        _files: (config, folder),
    }))
}
