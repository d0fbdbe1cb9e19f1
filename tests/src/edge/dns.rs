//! A DNS server whose answers a test can change.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, UdpSocket};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

use super::raw::RawServer;
use crate::Netns;

/// On port 53, over UDP and TCP. It stops when it is dropped.
pub struct Dns {
    pub address: SocketAddr,
    zone: Arc<Mutex<Zone>>,
    _tcp: RawServer,
}

#[derive(Default)]
struct Zone {
    names: HashMap<String, Vec<IpAddr>>,
    aliases: HashMap<String, String>,
    asked: Vec<String>,
}

impl Dns {
    pub fn start(netns: &Netns, address: IpAddr) -> Self {
        let address = SocketAddr::new(address, 53);
        let socket = netns.enter(|| UdpSocket::bind(address)).expect("bind");
        let pause = Duration::from_millis(200);
        socket.set_read_timeout(Some(pause)).expect("set a timeout");
        let zone = Arc::default();
        let weak = Arc::downgrade(&zone);
        thread::spawn(move || serve(&socket, &weak));
        let shared = Arc::clone(&zone);
        let _tcp = RawServer::start(netns, 53, move |socket| drop(serve_tcp(socket, &shared)));
        Self {
            address,
            zone,
            _tcp,
        }
    }

    /// A name with no address does not exist.
    pub fn set(&self, name: &str, addresses: &[IpAddr]) {
        let mut zone = self.zone.lock().unwrap();
        zone.aliases.remove(name);
        zone.names.insert(name.to_owned(), addresses.to_vec());
    }

    /// Makes `name` a CNAME.
    pub fn alias(&self, name: &str, target: &str) {
        let mut zone = self.zone.lock().unwrap();
        zone.aliases.insert(name.to_owned(), target.to_owned());
    }

    /// How many questions it has had about this name.
    pub fn questions(&self, name: &str) -> usize {
        let zone = self.zone.lock().unwrap();
        zone.asked.iter().filter(|it| *it == name).count()
    }
}

fn serve(socket: &UdpSocket, zone: &Weak<Mutex<Zone>>) {
    let mut buffer = [0; 1500];
    while let Some(zone) = zone.upgrade() {
        if let Ok((length, peer)) = socket.recv_from(&mut buffer)
            && let Some(answer) = zone.lock().unwrap().answer(&buffer[..length])
        {
            let _ = socket.send_to(&answer, peer);
        }
    }
}

fn serve_tcp(mut socket: TcpStream, zone: &Mutex<Zone>) -> io::Result<()> {
    loop {
        let mut length = [0; 2];
        socket.read_exact(&mut length)?;
        let mut query = vec![0; u16::from_be_bytes(length).into()];
        socket.read_exact(&mut query)?;
        let answer = zone.lock().unwrap().answer(&query);
        let answer = answer.ok_or(io::ErrorKind::InvalidData)?;
        socket.write_all(&[&(answer.len() as u16).to_be_bytes()[..], &answer].concat())?;
    }
}

impl Zone {
    fn answer(&mut self, query: &[u8]) -> Option<Vec<u8>> {
        let query = Packet::parse(query).ok()?;
        let question = query.questions.first()?;
        let name = question.qname.to_string().to_lowercase();
        let target = self.aliases.get(&name).cloned();
        let addresses = self.names.get(target.as_ref().unwrap_or(&name));
        let addresses = addresses.cloned().unwrap_or_default();
        self.asked.push(name);

        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        reply.questions.push(question.clone());
        if addresses.is_empty() {
            *reply.rcode_mut() = RCODE::NameError;
        }
        let mut owner = question.qname.clone();
        if let Some(target) = &target {
            let target = Name::new(target).ok()?;
            let data = RData::CNAME(target.clone().into());
            reply
                .answers
                .push(ResourceRecord::new(owner, CLASS::IN, 1, data));
            owner = target;
        }
        for address in addresses {
            let data = match (address, question.qtype) {
                (IpAddr::V4(it), QTYPE::TYPE(TYPE::A)) => RData::A(it.into()),
                (IpAddr::V6(it), QTYPE::TYPE(TYPE::AAAA)) => RData::AAAA(it.into()),
                _ => continue,
            };
            let record = ResourceRecord::new(owner.clone(), CLASS::IN, 1, data);
            reply.answers.push(record);
        }
        reply.build_bytes_vec().ok()
    }
}
