//! Edits that must harm no connection, and a pod that comes, drains and goes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fastrand::Rng;
use serde_json::json;

use crate::{
    Agent, App, Cluster, Echo, FAMILIES, Lab, Mode, Netns, Traffic, Tripwire, V4, V6,
    eventually_eq, to_yaml,
};

const DEVICE: &str = "pod2";
/// Each is next to a denied address, and does not contain it.
const NEAR_MISSES: [&str; 4] = [
    "192.0.2.64/31",
    "192.0.2.67",
    "2001:db8:d::64/127",
    "2001:db8:d::67",
];

pub struct Churn<'a> {
    pub edits: u64,
    /// How many pods have been added and removed again.
    pub pods: u64,
    pub faults: Vec<String>,
    lab: &'a Lab,
    random: Rng,
    more_sources: Vec<String>,
    /// Which of the lab's two pods the Service `streams` lists as terminating. Neither is removed.
    draining: [bool; 2],
    transient: Option<TransientPod>,
    has_extra_mapping: bool,
}

/// A third pod, which takes short connections.
struct TransientPod {
    addresses: [IpAddr; 2],
    is_ready: bool,
    tripwire: Tripwire,
    _server: Echo,
}

impl<'a> Churn<'a> {
    pub fn new(lab: &'a Lab, random: Rng) -> Self {
        Self {
            edits: 0,
            pods: 0,
            faults: Vec::new(),
            lab,
            random,
            more_sources: Vec::new(),
            draining: [false; 2],
            transient: None,
            has_extra_mapping: false,
        }
    }

    pub fn step(&mut self, cluster: &Cluster, agent: &Agent, traffic: &Traffic) {
        match self.random.u8(..5) {
            0 => self.advance_transient_pod(cluster, agent, traffic),
            1 => self.toggle_extra_mapping(cluster),
            _ => self.edit(cluster),
        }
    }

    /// Needs no agent.
    pub fn edit(&mut self, cluster: &Cluster) {
        let count = self.random.usize(..200);
        let prefix = |random: &mut Rng| match random.u8(..10) {
            0 => random.choice(NEAR_MISSES).unwrap().to_owned(),
            1..5 => format!("10.{}.{}.0/24", random.u8(..200), random.u8(..)),
            _ => format!("2001:db8:f:{:x}::/64", random.u16(..)),
        };
        self.more_sources = (0..count).map(|_| prefix(&mut self.random)).collect();
        self.more_sources.sort();
        self.more_sources.dedup();
        self.draining = [self.random.bool(), self.random.bool()];
        self.apply(cluster);
        self.edits += 1;
    }

    /// Goes back to the objects that it began with.
    pub fn reset(&mut self, cluster: &Cluster, agent: &Agent, traffic: &Traffic) {
        while self.transient.is_some() {
            self.advance_transient_pod(cluster, agent, traffic);
        }
        if self.has_extra_mapping {
            self.toggle_extra_mapping(cluster);
        }
        (self.more_sources, self.draining) = (Vec::new(), [false; 2]);
        self.apply(cluster);
    }

    pub fn apply(&self, cluster: &Cluster) {
        let sources = [V4.allowed_prefix, V6.allowed_prefix].into_iter();
        let sources = sources.chain(self.more_sources.iter().map(String::as_str));
        let [streams, short] = Traffic::apps().map(|app| app.allow(sources.clone()));
        let pods = |draining: bool| {
            let pods = (0..2).filter(move |&pod| self.draining[pod] == draining);
            pods.flat_map(|pod| FAMILIES.map(|family| family.pods[pod]))
        };
        let streams = streams.pods(pods(false)).terminating(pods(true));
        let transient = |is_ready: bool| {
            let transient = self
                .transient
                .iter()
                .filter(move |pod| pod.is_ready == is_ready);
            transient.flat_map(|pod| pod.addresses)
        };
        let permanent = FAMILIES.into_iter().flat_map(|family| family.pods);
        let short = short
            .pods(permanent.chain(transient(true)))
            .terminating(transient(false));
        let short = short.spec("timeouts", json!({"udp": "10s"}));
        cluster.apply(&(streams.yaml() + &short.yaml()));
    }

    /// A Mapping with a new name each time, so that ids are used up unless they are freed.
    fn toggle_extra_mapping(&mut self, cluster: &Cluster) {
        if self.has_extra_mapping {
            cluster.kubectl("delete mappings,services,endpointslices --selector extra");
        } else {
            let app = App::new(&format!("extra-{}", self.edits));
            let app = app.ports(self.random.u16(9000..10_000), 80);
            let [v4, v6] = app.slices();
            let mut objects = [app.service(), v4, v6, app.mapping()];
            for object in &mut objects {
                object["metadata"]["labels"]["extra"] = json!("yes");
            }
            cluster.apply(&to_yaml(&objects));
        }
        self.has_extra_mapping = !self.has_extra_mapping;
        self.edits += 1;
    }

    fn advance_transient_pod(&mut self, cluster: &Cluster, agent: &Agent, traffic: &Traffic) {
        let leaving = self.transient.take_if(|transient| !transient.is_ready);
        match &mut self.transient {
            Some(transient) => transient.is_ready = false,
            None if leaving.is_none() => self.transient = Some(self.new_transient_pod()),
            None => {}
        }
        self.apply(cluster);
        self.edits += 1;

        let is_ready = self
            .transient
            .as_ref()
            .is_some_and(|transient| transient.is_ready);
        for family in FAMILIES {
            eventually_eq(
                "the number of ready pods",
                Some(2 + usize::from(is_ready)),
                || {
                    let addresses = agent.status_of("short")["configuredAddresses"].take();
                    Some(
                        addresses[family.public.to_string()]["podIPs"]
                            .as_array()?
                            .len(),
                    )
                },
            );
        }
        traffic.wait_for_progress("while a pod comes or goes");
        if let Some(transient) = leaving {
            if let intruders @ 1.. = transient.tripwire.count() {
                self.faults
                    .push(format!("{intruders} denied packets reached a new pod"));
            }
            self.lab.node.ip(&format!("link delete {DEVICE}"));
            self.pods += 1;
        }
    }

    fn new_transient_pod(&self) -> TransientPod {
        let (node, pod) = (&self.lab.node, Netns::new());
        node.veth(DEVICE, &pod, Lab::PEER);
        if self.lab.mode == Mode::Xdp {
            pod.face_xdp(Lab::PEER);
        }
        let subnet = 3 + (self.pods % 200) as u8;
        let v4 = |host| IpAddr::from(Ipv4Addr::new(10, 244, subnet, host));
        let v6 = |host| {
            IpAddr::from(Ipv6Addr::new(
                0xfd00,
                0x244,
                subnet.into(),
                0,
                0,
                0,
                0,
                host,
            ))
        };
        for (gateway, address, length) in [(v4(1), v4(5), 24), (v6(1), v6(5), 64)] {
            node.add_address(DEVICE, gateway, length);
            pod.add_address(Lab::PEER, address, length);
            pod.ip(&format!("route add default via {gateway}"));
        }
        TransientPod {
            addresses: [v4(5), v6(5)],
            is_ready: true,
            tripwire: Tripwire::set(&pod),
            _server: Echo::start(&pod, "transient", Traffic::SHORT_PORT),
        }
    }
}
