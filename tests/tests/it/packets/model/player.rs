//! Plays a history to the programs and to the model, and compares them at every step.

use std::collections::{HashMap, HashSet};
use std::mem::{Discriminant, discriminant};
use std::net::SocketAddr;

use smartnat_common::counters::Reason;
use smartnat_tests::tcp::{ACK, RST};
use smartnat_tests::{App, Fate, Ip, Maps, Packet, Rig, Side, eventually_eq};

use super::history::{Forgery, Policy, Segment, Socket, Step};
use super::rules::{Model, Outcome};
use crate::packets::{POD, PUBLIC};

pub struct Player<'a> {
    rig: &'a mut Rig,
    maps: Maps,
    model: Model,
    /// Each history has its own, and so starts with no flows.
    client_port: u16,
    edits: u32,
    /// Each socket's pod and source NAT address, kept after its flow has ended.
    inside: HashMap<Socket, (usize, SocketAddr)>,
    seen: HashSet<(Discriminant<Outcome>, bool)>,
}

impl<'a> Player<'a> {
    pub fn new(rig: &'a mut Rig) -> Self {
        Self {
            maps: rig.maps(),
            rig,
            model: Model::new(),
            client_port: 40_000,
            edits: 0,
            inside: HashMap::new(),
            seen: HashSet::new(),
        }
    }

    /// Fails with the first step that goes wrong.
    pub fn play(&mut self, steps: &[Step]) -> Result<(), (usize, String)> {
        self.publish(Policy::FIRST);
        self.model = Model::new();
        self.inside.clear();
        self.client_port += 1;
        let mut steps = steps.iter().enumerate();
        steps.try_for_each(|(at, step)| self.step(*step).map_err(|mismatch| (at, mismatch)))
    }

    /// Of the six kinds, with the two reasons for a refusal counted apart.
    pub fn outcomes_seen(&self) -> usize {
        self.seen.len()
    }

    fn step(&mut self, step: Step) -> Result<(), String> {
        match step {
            Step::Client(socket, segment) => {
                let packet = segment.on(&self.request(socket), false);
                let right = self.model.for_client(socket, segment);
                let outcome = self.judge(socket, Side::Client, &packet, packet.ip(), &right)?;
                self.model.learn(socket, segment, outcome);
            }
            Step::Pod(socket, segment) => {
                let Some((pod, reply)) = self.reply(socket, segment) else {
                    return Ok(());
                };
                let right = self.model.for_pod(socket);
                let outcome = self.judge(socket, Side::Pod(pod), &reply, reply.ip(), &right)?;
                self.model.learn(socket, segment, outcome);
            }
            Step::Truncated(socket) => {
                let packet = Segment::Data.on(&self.request(socket), false);
                let mut ip = packet.ip();
                ip.0.pop();
                let right = self.model.for_truncated(socket);
                self.judge(socket, Side::Client, &packet, ip, &right)?;
            }
            Step::Forged(socket, forgery) => {
                let reply = self.reply(socket, Segment::Reset);
                let Some((pod, mut reply)) = reply.filter(|_| !self.model.is_revoked(socket))
                else {
                    return Ok(());
                };
                let side = match forgery {
                    Forgery::OtherAddress => {
                        reply.src.set_ip(socket.family().pods[1 - pod]);
                        Side::Pod(pod)
                    }
                    Forgery::OtherPod => Side::Pod(1 - pod),
                    Forgery::Outside => Side::Client,
                };
                self.judge(socket, side, &reply, reply.ip(), &[Outcome::Passed])?;
            }
            Step::Edit(policy) => {
                self.end_revoked()?;
                self.publish(policy);
            }
            Step::Restart { policy, resizes } => {
                self.end_revoked()?;
                self.rig.agent.kill();
                self.model.policy = policy;
                self.rig.config.replace(&policy.app().yaml());
                if resizes {
                    let flows = 4096 + self.edits;
                    self.rig.agent.set_flag("--max-flows", flows.to_string());
                }
                self.rig.restart();
            }
        }
        Ok(())
    }

    /// A revoked flow that is allowed again before its revalidation may or may not survive.
    fn end_revoked(&mut self) -> Result<(), String> {
        let mut revoked = self.model.revoked().into_iter();
        revoked.try_for_each(|socket| self.step(Step::Pod(socket, Segment::Data)))
    }

    /// Adds a marker Mapping to the same file. Once its name is in the maps, so is the edit.
    fn publish(&mut self, policy: Policy) {
        if policy == self.model.policy {
            return;
        }
        self.model.policy = policy;
        self.edits += 1;
        let name = format!("edit-{}", self.edits);
        let marker = App::new(&name).ports(10_000 + self.edits as u16, POD);
        self.rig
            .config
            .replace(&(policy.app().yaml() + &marker.yaml()));
        eventually_eq("the edit", "Programmed", || {
            self.rig.agent.status_of(&name)["conditions"][0]["reason"].clone()
        });
    }

    fn request(&self, socket: Socket) -> Packet {
        let client = (socket.client, self.client_port);
        Packet::first(socket.protocol(), client, (socket.family().public, PUBLIC))
    }

    fn reply(&self, socket: Socket, segment: Segment) -> Option<(usize, Packet)> {
        let &(pod, source) = self.inside.get(&socket)?;
        let packet = Packet::first(socket.protocol(), (socket.family().pods[pod], POD), source);
        Some((pod, segment.on(&packet, true)))
    }

    fn judge(
        &mut self,
        socket: Socket,
        from: Side,
        packet: &Packet,
        ip: Ip,
        right: &[Outcome],
    ) -> Result<Outcome, String> {
        let before = self.maps.counters("web");
        let fate = self.rig.run(from, &ip);
        let after = self.maps.counters("web");
        let rose = |reason: &Reason| after.dropped.of(*reason) - before.dropped.of(*reason);
        let drops = Reason::ALL
            .iter()
            .flat_map(|it| vec![*it; rose(it) as usize]);
        let drops: Vec<_> = drops.collect();
        let counts = [
            after.flows_total - before.flows_total,
            after.packets_in - before.packets_in,
            after.packets_out - before.packets_out,
        ];
        let outcome = self.classify(socket, packet, &fate, &drops, counts);
        let Some(outcome) = outcome.filter(|outcome| right.contains(outcome)) else {
            return Err(format!(
                "expected one of {right:?} for {packet:?}, and got {outcome:?}: {fate:?}, drops \
                 {drops:?}, and {counts:?} more flows, packets in and packets out"
            ));
        };
        let is_stray = outcome == Outcome::Refused(Reason::NoFlow);
        self.seen.insert((discriminant(&outcome), is_stray));
        Ok(outcome)
    }

    /// `None` if a byte or a count fits no outcome.
    fn classify(
        &mut self,
        socket: Socket,
        packet: &Packet,
        fate: &Fate,
        drops: &[Reason],
        counts: [u64; 3],
    ) -> Option<Outcome> {
        let family = socket.family();
        match (fate, drops, counts) {
            (Fate::Passed, [], [0, 0, 0]) => Some(Outcome::Passed),
            (Fate::Dropped, &[reason], [0, 0, 0]) => Some(Outcome::Dropped(reason)),
            (Fate::Sent(Side::Client, ip), &[reason], [0, 0, 0]) => {
                (*ip == refusal(socket, packet)).then_some(Outcome::Refused(reason))
            }
            (Fate::Sent(Side::Client, ip), [], [0, 0, 1]) => {
                let request = self.request(socket);
                (*ip == packet.translated(request.dst, request.src).ip())
                    .then_some(Outcome::Returned)
            }
            (&Fate::Sent(Side::Pod(pod), ref ip), [], [opened @ (0 | 1), 1, 0]) => {
                let source = SocketAddr::new(family.gateways[pod], ip.endpoints().0.port());
                if *ip
                    != packet
                        .translated(source, (family.pods[pod], POD).into())
                        .ip()
                {
                    return None;
                }
                if opened == 0 {
                    let is_same = self.inside.get(&socket) == Some(&(pod, source));
                    return is_same.then_some(Outcome::Forwarded);
                }
                // The port of a flow that has ended may be given out again.
                self.inside.retain(|other, inside| {
                    other.is_tcp != socket.is_tcp || *inside != (pod, source)
                });
                self.inside.insert(socket, (pod, source));
                Some(Outcome::Opened(pod))
            }
            _ => None,
        }
    }
}

/// What a host answers on a closed port (RFC 9293 and RFC 1122).
fn refusal(socket: Socket, packet: &Packet) -> Ip {
    if !socket.is_tcp {
        let kind = if socket.client.is_ipv4() {
            [3, 3]
        } else {
            [1, 4]
        };
        return Ip::icmp(packet.dst.ip(), socket.client, 64, kind, 0, &packet.ip().0);
    }
    let answer = packet.reversed().carrying(&[]);
    match packet.flags & ACK {
        0 => answer.segment(RST | ACK, 0, packet.seq + 1).ip(),
        _ => answer.segment(RST, packet.ack, 0).ip(),
    }
}
