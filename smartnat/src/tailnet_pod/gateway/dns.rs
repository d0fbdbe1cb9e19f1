//! Asks CoreDNS, and the cluster's own DNS, for the zone.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use anyhow::{Context, Result};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, TYPE};
use smartnat_api::tailnet::gateway::{DNS_PORT, NAME_SERVER};
use tokio::net::UdpSocket;
use tokio::time::timeout;

const TIMEOUT: Duration = Duration::from_secs(2);

/// The serial of the zone that the pod's CoreDNS serves.
pub async fn served(zone: &str) -> Result<u32, String> {
    (serial(Ipv4Addr::LOCALHOST.into(), zone).await).map_err(|why| {
        format!("CoreDNS does not serve {zone}: {why:#}; see the log of the container coredns")
    })
}

pub async fn is_forwarded(zone: &str) -> Result<(), String> {
    let settings = fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let servers = settings
        .lines()
        .filter_map(|it| it.strip_prefix("nameserver"));
    let mut servers = servers.filter_map(|it| it.trim().parse::<IpAddr>().ok());
    let server = servers.find(|it| !it.is_loopback());
    let server = server.ok_or("the cluster gives its pods no DNS server")?;
    // The cause is left out, since it changes from one try to the next.
    serial(server, zone).await.map(drop).map_err(|_| {
        format!(
            "the cluster's DNS, {server}, does not answer for {zone}; if pods need the zone, have \
             it forward that to spec.dns.serviceClusterIP"
        )
    })
}

async fn serial(server: IpAddr, zone: &str) -> Result<u32> {
    let mut query = Packet::new_query(fastrand::u16(..));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    let question = Question::new(Name::new(zone)?, TYPE::SOA.into(), CLASS::IN.into(), false);
    query.questions.push(question);
    let any: IpAddr = match server {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect((server, DNS_PORT)).await?;
    socket.send(&query.build_bytes_vec()?).await?;
    let mut bytes = [0; 1500];
    let length = (timeout(TIMEOUT, socket.recv(&mut bytes)).await).context("no answer")??;
    let answer = Packet::parse(&bytes[..length])?;
    let own = format!("{NAME_SERVER}.{zone}");
    let found = answer.answers.iter().find_map(|it| match &it.rdata {
        RData::SOA(soa) if soa.mname.to_string() == own => Some(soa.serial),
        _ => None,
    });
    found.context("its answer lacks the zone")
}
