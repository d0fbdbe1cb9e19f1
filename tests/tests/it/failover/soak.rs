//! `cargo xtask soak --failover`, in brief.

use std::time::Duration;

use smartnat_tests::{Announce, FailoverSoak, Mode};

#[test]
#[ignore = "needs root and time; run cargo xtask test --long"]
fn deaths_drains_and_partitions_harm_no_stream_under_layer_2() {
    soak(Announce::Layer2, Mode::Tc);
}

#[test]
#[ignore = "needs root and time; run cargo xtask test --long"]
fn deaths_drains_and_partitions_harm_no_stream_under_bgp() {
    soak(Announce::Bgp, Mode::Xdp);
}

fn soak(announce: Announce, mode: Mode) {
    let soak = FailoverSoak {
        announce,
        duration: Duration::from_secs(30),
        streams: 200,
        seed: 1,
        mode,
    };
    let figures = soak.run();
    println!("{figures}");
    assert_eq!(figures.failures(), [""; 0]);
}
