//! The standard lab, with a private side behind its router.
//!
//! ```text
//! gateway (`lab.node`) ── router and clients (`lab.client`) ── private side
//! ```

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use smartnat_tests::{Lab, Netns, SlowLink};

pub const ROUND_TRIP: Duration = Duration::from_millis(100);
pub const PRIVATE: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 168, 7, 2));
const ROUTER: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 168, 7, 1));
const DEVICE: &str = "wan0";

pub struct PrivateSide {
    pub netns: Netns,
    _link: Option<SlowLink>,
}

impl PrivateSide {
    /// Behind a veth.
    pub fn near(lab: &Lab) -> Self {
        let netns = Netns::new();
        lab.client.veth(DEVICE, &netns, DEVICE);
        Self::routed(lab, netns, None)
    }

    /// Behind a link with [`ROUND_TRIP`] and this loss.
    pub fn far(lab: &Lab, loss: f64) -> Self {
        let netns = Netns::new();
        let link = SlowLink::between(&lab.client, &netns, DEVICE, ROUND_TRIP, loss);
        Self::routed(lab, netns, Some(link))
    }

    fn routed(lab: &Lab, netns: Netns, link: Option<SlowLink>) -> Self {
        lab.client.forward();
        lab.client.add_address(DEVICE, ROUTER, 24);
        netns.add_address(DEVICE, PRIVATE, 24);
        netns.ip(&format!("route add default via {ROUTER}"));
        for each in [&lab.client, &lab.node, &netns] {
            // Sockets in TIME-WAIT would use up the source ports, and slow each round more.
            each.sysctl("net.ipv4.tcp_max_tw_buckets", "0");
            // No round may start from what TCP learned in the one before.
            each.sysctl("net.ipv4.tcp_no_metrics_save", "1");
        }
        Self { netns, _link: link }
    }
}
