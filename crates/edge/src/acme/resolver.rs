//! A stub resolver for A and AAAA records.
//!
//! The C library's would also consult `/etc/hosts` and search domains, which no CA or client sees.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

use super::options::DNS_PORT;

const SYSTEM_SETTINGS: &str = "/etc/resolv.conf";
const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_CNAMES: usize = 16;
/// The flag TC, in the third byte. A truncated message may not parse.
const TRUNCATED: u8 = 0b10;

#[derive(Debug, PartialEq, Eq)]
enum Reply {
    Addresses(Vec<IpAddr>),
    /// The server did not follow the CNAME to this name.
    Alias(String),
}

/// Without `servers`, it asks the system's. A name that does not exist has no addresses.
pub async fn resolve(servers: &[SocketAddr], name: &str) -> Result<BTreeSet<IpAddr>> {
    let servers = match servers {
        [] => nameservers(&std::fs::read_to_string(SYSTEM_SETTINGS).unwrap_or_default()),
        given => given.to_vec(),
    };
    let mut failure = anyhow!("{SYSTEM_SETTINGS} names no nameserver");
    for server in servers {
        let [v4, v6] = [TYPE::A, TYPE::AAAA].map(|kind| follow(server, name, kind));
        match tokio::try_join!(v4, v6) {
            Ok((v4, v6)) => return Ok(v4.into_iter().chain(v6).collect()),
            Err(error) => failure = error.context(format!("the DNS server {server} failed")),
        }
    }
    Err(failure)
}

fn nameservers(settings: &str) -> Vec<SocketAddr> {
    let server = |line: &str| {
        let mut words = line.trim_start_matches('\u{feff}').split_whitespace();
        words.next().filter(|&it| it == "nameserver")?;
        let address = words.next()?.split(['#', ';']).next()?;
        Some((address.parse::<IpAddr>().ok()?, DNS_PORT).into())
    };
    settings.lines().filter_map(server).collect()
}

async fn follow(server: SocketAddr, name: &str, kind: TYPE) -> Result<Vec<IpAddr>> {
    let mut name = name.to_owned();
    for _ in 0..MAX_CNAMES {
        let reply = timeout(TIMEOUT, exchange(server, query(&name, kind)?)).await;
        match read(&reply.ok().context("it does not answer")??, &name)? {
            Reply::Addresses(addresses) => return Ok(addresses),
            Reply::Alias(target) => name = target,
        }
    }
    bail!("its CNAME records form a loop")
}

fn query(name: &str, kind: TYPE) -> Result<Vec<u8>> {
    let id = ring::rand::generate(&ring::rand::SystemRandom::new());
    let id = id.ok().context("there are no random numbers")?.expose();
    let mut packet = Packet::new_query(u16::from_ne_bytes(id));
    packet.set_flags(PacketFlag::RECURSION_DESIRED);
    let question = Question::new(Name::new(name)?, kind.into(), CLASS::IN.into(), false);
    packet.questions.push(question);
    Ok(packet.build_bytes_vec()?)
}

async fn exchange(server: SocketAddr, query: Vec<u8>) -> Result<Vec<u8>> {
    let any: IpAddr = match server {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(&query).await?;
    let mut reply = Vec::with_capacity(4096);
    while reply.len() < 3 || reply[..2] != query[..2] {
        reply.clear();
        socket.recv_buf(&mut reply).await?;
    }
    if reply[2] & TRUNCATED == 0 {
        return Ok(reply);
    }
    let mut stream = TcpStream::connect(server).await?;
    let length = u16::try_from(query.len())?.to_be_bytes();
    stream.write_all(&[&length[..], &query].concat()).await?;
    reply.resize(stream.read_u16().await?.into(), 0);
    stream.read_exact(&mut reply).await?;
    Ok(reply)
}

fn read(reply: &[u8], name: &str) -> Result<Reply> {
    let packet = Packet::parse(reply).context("its answer is malformed")?;
    match packet.rcode() {
        RCODE::NoError => {}
        RCODE::NameError => return Ok(Reply::Addresses(Vec::new())),
        other => bail!("it answers {other:?}"),
    }
    let is = |it: &Name, name: &str| it.to_string().eq_ignore_ascii_case(name);
    ensure!(
        packet.has_flags(PacketFlag::RESPONSE)
            && packet.questions.iter().any(|it| is(&it.qname, name)),
        "it answers another question"
    );
    let mut owner = name.to_owned();
    for step in 0..MAX_CNAMES {
        let (mut addresses, mut alias) = (Vec::new(), None);
        for record in packet.answers.iter().filter(|it| is(&it.name, &owner)) {
            match &record.rdata {
                RData::A(it) => addresses.push(Ipv4Addr::from(it.address).into()),
                RData::AAAA(it) => addresses.push(Ipv6Addr::from(it.address).into()),
                RData::CNAME(it) => alias = Some(it.0.to_string()),
                _ => {}
            }
        }
        match alias {
            Some(target) if addresses.is_empty() => owner = target,
            None if addresses.is_empty() && step > 0 => return Ok(Reply::Alias(owner)),
            _ => return Ok(Reply::Addresses(addresses)),
        }
    }
    bail!("its CNAME records form a loop")
}

#[cfg(test)]
mod tests {
    use simple_dns::ResourceRecord;
    use simple_dns::rdata::{A, CNAME};

    use super::*;

    /// Each record is `OWNER ADDRESS` or `OWNER ALIAS`.
    fn reply(query: &[u8], code: RCODE, records: &[&str]) -> Vec<u8> {
        let mut packet = Packet::parse(query).unwrap().into_reply();
        *packet.rcode_mut() = code;
        for (owner, value) in records.iter().filter_map(|it| it.split_once(' ')) {
            let data = match value.parse::<Ipv4Addr>() {
                Ok(address) => RData::A(A::from(address)),
                Err(_) => RData::CNAME(CNAME(Name::new_unchecked(value))),
            };
            let owner = Name::new_unchecked(owner);
            (packet.answers).push(ResourceRecord::new(owner, CLASS::IN, 60, data));
        }
        packet.build_bytes_vec_compressed().unwrap()
    }

    #[test]
    fn a_reply_gives_the_end_of_the_chain_and_no_damage_makes_it_panic() {
        let query = query("a.test", TYPE::A).unwrap();
        let read_of = |code, records| read(&reply(&query, code, records), "a.test").ok();
        let chain = ["B.test 192.0.2.1", "A.TEST b.test", "c.test 192.0.2.9"];
        let found = Reply::Addresses(vec![[192, 0, 2, 1].into()]);
        assert_eq!(read_of(RCODE::NoError, &chain), Some(found));
        let alias = Reply::Alias("b.test".into());
        assert_eq!(read_of(RCODE::NoError, &chain[1..]), Some(alias));
        for code in [RCODE::NoError, RCODE::NameError] {
            assert_eq!(read_of(code, &[]), Some(Reply::Addresses(Vec::new())));
        }
        assert_eq!(read_of(RCODE::ServerFailure, &[]), None);
        assert_eq!(read_of(RCODE::NoError, &["a.test a.test"]), None);

        let (whole, mut random) = (
            reply(&query, RCODE::NoError, &chain),
            fastrand::Rng::with_seed(1),
        );
        for _ in 0..5000 {
            let mut damaged = whole.clone();
            damaged[random.usize(..whole.len())] = random.u8(..);
            damaged.truncate(random.usize(..whole.len() * 2));
            if let Ok(Reply::Addresses(found)) = read(&damaged, "a.test") {
                assert!(found.len() <= 2, "{damaged:?}");
            }
        }
    }

    #[tokio::test]
    async fn a_truncated_reply_is_asked_for_again_over_tcp() {
        let (tcp, udp) = loop {
            let tcp = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            if let Ok(udp) = UdpSocket::bind(tcp.local_addr().unwrap()).await {
                break (tcp, udp);
            }
        };
        let serve = async {
            let mut query = Vec::with_capacity(512);
            let (_, client) = udp.recv_buf_from(&mut query).await.unwrap();
            let whole = reply(&query, RCODE::NoError, &["a.test 192.0.2.1"]);
            let cut = [whole[0], whole[1], whole[2] | TRUNCATED];
            udp.send_to(&cut, client).await.unwrap();
            let (mut stream, _) = tcp.accept().await.unwrap();
            assert_eq!(usize::from(stream.read_u16().await.unwrap()), query.len());
            stream.read_exact(&mut query).await.unwrap();
            stream.write_u16(whole.len() as u16).await.unwrap();
            stream.write_all(&whole).await.unwrap();
        };
        let (found, ()) = tokio::join!(follow(tcp.local_addr().unwrap(), "a.test", TYPE::A), serve);
        assert_eq!(found.unwrap(), [IpAddr::from([192, 0, 2, 1])]);
    }

    #[test]
    fn the_systems_servers_are_read_past_comments_and_line_ends() {
        let settings =
            "\u{feff}nameserver\t192.0.2.1#a\r\n#nameserver 192.0.2.2\nsearch b\n nameserver ::1";
        let found = format!("{:?}", nameservers(settings));
        assert_eq!(found, "[192.0.2.1:53, [::1]:53]");
    }
}
