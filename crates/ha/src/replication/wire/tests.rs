use std::net::IpAddr;

use fastrand::Rng;

use super::*;

const SEEDS: u64 = 2000;
/// The type, and the header with its length.
const BEFORE_RECORDS: usize = 11;

fn random_replica(rng: &mut Rng) -> Replica {
    let mut replica = Replica::zeroed();
    rng.fill(bytemuck::bytes_of_mut(&mut replica));
    replica.reserved = 0;
    replica.kind = rng.u8(..=kind::FORGOTTEN);
    replica.carried = rng.u8(..4);
    replica.family = if rng.bool() { 4 } else { 6 };
    if replica.family == 4 {
        for tuple in [&mut replica.key, &mut replica.to] {
            *tuple = tuple.narrow::<Ip4>().widen();
        }
    }
    if replica.state().has(flag::TCP) {
        replica.flags &= !(flag::REPLY | flag::DNS);
        replica.phase = rng.u8(..=phase::CLOSED);
    } else {
        replica.flags &= flag::DNS | flag::EGRESS | flag::PROVISIONAL;
        replica.phase = rng.u8(..=phase::ESTABLISHED);
    }
    if replica.state().has(flag::EGRESS) {
        (replica.to.dst, replica.to.dst_port) = (replica.key.dst, replica.key.dst_port);
    }
    replica
}

fn random_flows(rng: &mut Rng) -> Flows {
    Flows {
        number: rng.u64(..),
        ends_copy: rng.bool(),
        replicas: (0..rng.usize(..6)).map(|_| random_replica(rng)).collect(),
    }
}

/// The header and the records of a message of flows, without their lengths.
fn parts(message: &[u8]) -> Vec<Vec<u8>> {
    let mut reader = Reader(&message[1..]);
    std::iter::from_fn(|| Some(reader.part()?.0.to_vec())).collect()
}

#[test]
fn the_bytes_of_version_one_never_change() {
    let address = |text: &str| Ip6::from(text.parse::<IpAddr>().unwrap());
    let tuple = |src, src_port, dst, dst_port| Tuple {
        src: address(src),
        dst: address(dst),
        src_port,
        dst_port,
    };
    let replica = Replica {
        key: tuple("192.0.2.1", 0x1234, "203.0.113.9", 80),
        to: tuple("10.0.0.241", 0xf001, "10.1.0.2", 0x1f90),
        expires: 1000 + 0x0102,
        acks: [0x0a0b_0c0d, 0x0e0f_1011],
        neighbour: [2, 0, 0, 0, 0, 7],
        flags: flag::TCP | flag::POD_FIN,
        phase: phase::ESTABLISHED,
        family: 4,
        kind: kind::CHANGED,
        carried: direction::REPLY,
        reserved: 0,
    };
    let message = Flows {
        number: 0x0304,
        ends_copy: true,
        replicas: vec![replica],
    };
    let expected: [&[u8]; 6] = [
        &[1, 9, 0, 0, 0, 0, 0, 0, 3, 4, 1],
        &[47, 1, 4, 0x21, 2, 2, 0, 0, 1, 2],
        &[10, 11, 12, 13, 14, 15, 16, 17],
        &[2, 0, 0, 0, 0, 7],
        &[192, 0, 2, 1, 0x12, 0x34, 203, 0, 113, 9, 0, 80],
        &[10, 0, 0, 241, 0xf0, 1, 10, 1, 0, 2, 0x1f, 0x90],
    ];
    assert_eq!(flows(&message, 1000), expected.concat());
    assert_eq!(hello(), [0, 1]);
    assert_eq!(acknowledgement(0x0304), [2, 0, 0, 0, 0, 0, 0, 3, 4]);
    assert_eq!(copy_request(), [3]);
    assert_eq!(smartnat_common::clock::TICK_NANOS, 1 << 26);
}

#[test]
fn flows_arrive_with_their_deadlines_on_the_other_clock() {
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let (mut sent, here, there) = (random_flows(rng), rng.u32(..), rng.u32(..));
        let received = decode(&flows(&sent, here), there).ok();
        for replica in &mut sent.replicas {
            replica.expires = replica.expires.wrapping_sub(here).wrapping_add(there);
        }
        assert_eq!(received, Some(Message::Flows(sent)), "seed {seed}");
    }
}

#[test]
fn what_a_later_release_adds_is_skipped() {
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let noise = |rng: &mut Rng| -> Vec<u8> { (0..rng.u8(..99)).map(|_| rng.u8(..)).collect() };
        let sent = random_flows(rng);
        let mut later = vec![FLOWS];
        for part in parts(&flows(&sent, 0)) {
            write_part(&mut later, |it| it.extend([part, noise(rng)].concat()));
            let unknown = [vec![rng.u8(kind::FORGOTTEN + 1..)], noise(rng)].concat();
            write_part(&mut later, |it| it.extend(unknown));
        }
        let others = [
            (vec![HELLO, rng.u8(1..)], Message::Hello),
            (acknowledgement(seed), Message::Acknowledgement(seed)),
            (copy_request(), Message::CopyRequest),
            (vec![rng.u8(COPY_REQUEST + 1..)], Message::Unknown),
        ];
        let longer = others.map(|(bytes, message)| ([bytes, noise(rng)].concat(), message));
        for (bytes, message) in longer.into_iter().chain([(later, Message::Flows(sent))]) {
            assert_eq!(decode(&bytes, 0).ok(), Some(message), "seed {seed}");
        }
    }
}

#[test]
fn a_message_that_ends_within_a_record_is_damaged() {
    for seed in 0..SEEDS / 20 {
        let bytes = flows(&random_flows(&mut Rng::with_seed(seed)), 0);
        let mut ends = vec![1];
        for part in parts(&bytes) {
            ends.push(ends[ends.len() - 1] + 1 + part.len());
        }
        for length in 0..bytes.len() {
            let is_damaged = matches!(decode(&bytes[..length], 0), Err(Error::Damaged));
            assert_eq!(is_damaged, !ends[1..].contains(&length), "seed {seed}");
        }
    }
}

#[test]
fn a_flow_that_cannot_exist_spoils_its_whole_message() {
    let spoilers: [fn(&mut Replica); 7] = [
        |it| it.family = 5,
        |it| it.phase = phase::CLOSED + 1,
        |it| it.flags |= flag::REPLY,
        |it| it.flags = flag::TCP | flag::DNS,
        |it| it.flags = flag::POD_FIN,
        |it| (it.flags, it.phase) = (0, phase::CLOSED),
        |it| (it.flags, it.to.dst_port) = (it.flags | flag::EGRESS, !it.key.dst_port),
    ];
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let (mut sent, mut spoiled) = (random_flows(rng), random_replica(rng));
        spoilers[seed as usize % spoilers.len()](&mut spoiled);
        (sent.replicas).insert(rng.usize(..=sent.replicas.len()), spoiled);
        assert!(decode(&flows(&sent, 0), 0).is_err(), "seed {seed}");
    }
    assert!(decode(&[HELLO, 0], 0).is_err());
}

#[test]
fn whatever_is_decoded_from_changed_bytes_can_be_sent_on() {
    let mut accepted = 0;
    for seed in 0..10 * SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let mut bytes = flows(&random_flows(rng), 0);
        for _ in 0..rng.u8(1..6) {
            let near = if rng.bool() { BEFORE_RECORDS + 6 } else { 999 };
            let at = rng.usize(..bytes.len().min(near));
            bytes[at] = rng.u8(..);
        }
        if let Ok(Message::Flows(received)) = decode(&bytes, 0) {
            let again = decode(&flows(&received, 0), 0).ok();
            assert_eq!(again, Some(Message::Flows(received)), "seed {seed}");
            accepted += 1;
        }
    }
    assert!((SEEDS..9 * SEEDS).contains(&accepted), "{accepted}");
}
