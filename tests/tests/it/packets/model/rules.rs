//! The model: which outcomes are right for a packet, given all that came before it.

use std::collections::HashMap;

use smartnat_common::counters::Reason::{self, Malformed, NoBackend, NoFlow, SourceDenied};

use super::history::{Endpoint, Policy, Segment, Socket};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It opened a flow to this pod.
    Opened(usize),
    /// It reached its flow's pod, from the flow's source port.
    Forwarded,
    /// It reached the client, from the public address.
    Returned,
    /// The client got a reset or a port unreachable.
    Refused(Reason),
    Dropped(Reason),
    /// It was left to the host.
    Passed,
}

pub struct Model {
    pub policy: Policy,
    flows: HashMap<Socket, Flow>,
}

#[derive(Clone, Copy)]
struct Flow {
    pod: usize,
    phase: Phase,
    /// Its timeout is then short enough to run out on a slow machine.
    was_reset: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Opening,
    Answered,
    /// Holds whether the client and the pod have sent a FIN.
    Open([bool; 2]),
    Closed,
    /// The two ends have done something that TCP does not, and it may count as open or closed.
    Unclear,
}

impl Model {
    pub fn new() -> Self {
        Self {
            policy: Policy::FIRST,
            flows: HashMap::new(),
        }
    }

    /// The flows that the policy has ended, and that no packet has come for since.
    pub fn revoked(&self) -> Vec<Socket> {
        let sockets = self.flows.keys().copied();
        sockets.filter(|&socket| self.is_revoked(socket)).collect()
    }

    pub fn for_client(&self, socket: Socket, segment: Segment) -> Vec<Outcome> {
        let mut right = self.without_flow(socket, segment);
        let Some(flow) = self.live(socket) else {
            return right;
        };
        match (flow.phase, segment) {
            (Phase::Closed, Segment::Syn) => return right,
            (Phase::Unclear, Segment::Syn) => {}
            _ if flow.was_reset => {}
            _ => right.clear(),
        }
        right.push(Outcome::Forwarded);
        right
    }

    pub fn for_pod(&self, socket: Socket) -> Vec<Outcome> {
        match self.live(socket) {
            Some(flow) if flow.was_reset => vec![Outcome::Returned, Outcome::Passed],
            Some(_) => vec![Outcome::Returned],
            // Whether this packet or the agent's sweep ends the flow is a race.
            None if self.is_revoked(socket) && self.policy.admits(socket.client) => {
                vec![Outcome::Dropped(NoBackend), Outcome::Passed]
            }
            None if self.is_revoked(socket) => {
                vec![Outcome::Dropped(SourceDenied), Outcome::Passed]
            }
            None => vec![Outcome::Passed],
        }
    }

    pub fn for_truncated(&self, socket: Socket) -> Vec<Outcome> {
        let is_allowed = self.policy.admits(socket.client);
        vec![Outcome::Dropped(if is_allowed {
            Malformed
        } else {
            SourceDenied
        })]
    }

    pub fn is_revoked(&self, socket: Socket) -> bool {
        self.flows.contains_key(&socket) && self.live(socket).is_none()
    }

    /// Updates the model with a valid packet's outcome, which was one of the allowed ones.
    pub fn learn(&mut self, socket: Socket, segment: Segment, outcome: Outcome) {
        match outcome {
            Outcome::Opened(pod) => {
                let flow = Flow {
                    pod,
                    phase: Phase::Opening,
                    was_reset: false,
                };
                self.flows.insert(socket, flow);
            }
            Outcome::Forwarded | Outcome::Returned if socket.is_tcp => {
                let flow = self.flows.get_mut(&socket).unwrap();
                flow.carry(segment, outcome == Outcome::Returned);
            }
            Outcome::Forwarded | Outcome::Returned => {}
            _ => drop(self.flows.remove(&socket)),
        }
    }

    fn live(&self, socket: Socket) -> Option<Flow> {
        let flow = self.flows.get(&socket).copied();
        flow.filter(|flow| {
            self.policy.admits(socket.client) && self.policy.pods[flow.pod] != Endpoint::Gone
        })
    }

    fn without_flow(&self, socket: Socket, segment: Segment) -> Vec<Outcome> {
        if !self.policy.admits(socket.client) {
            return vec![Outcome::Dropped(SourceDenied)];
        }
        match segment {
            Segment::Reset | Segment::BlindReset if socket.is_tcp => {
                return vec![Outcome::Dropped(NoFlow)];
            }
            Segment::Data | Segment::Fin if socket.is_tcp => return vec![Outcome::Refused(NoFlow)],
            _ => {}
        }
        for state in [Endpoint::Ready, Endpoint::Terminating] {
            let pods: Vec<_> = self
                .policy
                .pods_that_are(state)
                .map(Outcome::Opened)
                .collect();
            if !pods.is_empty() {
                return pods;
            }
        }
        vec![Outcome::Refused(NoBackend)]
    }
}

impl Flow {
    fn carry(&mut self, segment: Segment, from_pod: bool) {
        use Phase::{Answered, Closed, Open, Opening, Unclear};
        use Segment::{BlindReset, Data, Fin, Reset, Syn};
        // Before the pod's SYN-ACK there is no window to check its resets against.
        let may_believe = from_pod && matches!(self.phase, Opening | Unclear);
        self.was_reset |= segment == Reset || (segment == BlindReset && may_believe);
        self.phase = match (self.phase, segment, from_pod) {
            (Unclear, ..) | (Opening, BlindReset, true) => Unclear,
            (_, Reset, _) => Closed,
            (Closed, Data | Fin, _) if self.was_reset => Unclear,
            (Opening, Syn, true) => Answered,
            (Answered, Data, false) => Open([false; 2]),
            (Opening | Answered, Fin, _) => Unclear,
            (Open(fins), Syn, true) if fins != [false; 2] => Unclear,
            (Open(mut fins), Fin, _) => {
                fins[usize::from(from_pod)] = true;
                if fins == [true; 2] {
                    Closed
                } else {
                    Open(fins)
                }
            }
            (unchanged, ..) => unchanged,
        };
    }
}
