//! A flood on one Mapping, beside another's connections.

use std::net::UdpSocket;

use serde_json::json;
use smartnat_tests::{App, Lab, Mode, Protocol, Traffic, V4, eventually};

use super::wait_for;
use crate::cluster::{join, start};

const FLOOD: u64 = 40_000;

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn a_flood_on_a_limited_mapping_leaves_the_others_whole() {
    let (lab, cluster) = (Lab::new(Mode::Xdp), start());
    // The flood is several times the table.
    let _agent = join(lab.agent(), &cluster, "nat-1", "all")
        .flag("--max-flows", "8192")
        .start();
    let flooded = App::new("flooded").port(Protocol::Udp, 9000, 90);
    let flooded = flooded.spec(
        "limits",
        json!({"maxFlows": 100, "newFlowsPerSecond": 1000}),
    );
    for app in Traffic::apps().into_iter().chain([flooded]) {
        cluster.apply(&app.yaml());
    }
    for name in ["streams", "short", "flooded"] {
        wait_for(&cluster, &format!("mapping {name}"), "Programmed");
    }
    let mut traffic = Traffic::start(&lab, 40);
    lab.client.enter(|| {
        for port in (2000..).take(FLOOD as usize) {
            let socket =
                UdpSocket::bind((V4.denied, port)).or_else(|_| UdpSocket::bind((V4.router, port)));
            socket
                .unwrap()
                .send_to(b"flood", (V4.public, 9000))
                .unwrap();
        }
    });
    traffic.wait_for_progress("after the flood");
    assert_eq!(traffic.stop().faults, [""; 0]);

    let counters = eventually("the flood shows in the status", || {
        let counters = cluster.get("mapping flooded")["status"]["counters"].take();
        let refused = ["FlowLimit", "RateLimited"]
            .map(|why| counters["dropped"][why].as_u64().unwrap_or_default());
        (refused.iter().sum::<u64>() > FLOOD / 2)
            .then(|| counters.clone())
            .ok_or(counters)
    });
    assert!(
        counters["flowsActive"].as_u64().unwrap() <= 100,
        "{counters}"
    );
}
