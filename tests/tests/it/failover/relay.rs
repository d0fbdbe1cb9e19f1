//! Stands between one agent and the peer that it dials, as a faulty middlebox would.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use smartnat_tests::Netns;
use socket2::{Domain, SockRef, Socket, Type};

/// Lets the relay's own connections past the rule that catches the agent's.
const MARK: u32 = 1;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Fault {
    #[default]
    None,
    FlipsABit,
    Repeats,
}

pub struct Relay(Arc<Shared>);

struct Shared {
    netns: Netns,
    peer: SocketAddr,
    listener: TcpListener,
    fault: Mutex<Fault>,
    /// How the agent began its latest connection.
    recording: Mutex<Vec<u8>>,
}

impl Relay {
    /// Catches the TCP connections from this node to the peer. Probes go straight there.
    pub fn start(netns: &Netns, peer: SocketAddr) -> Self {
        let listener = netns.enter(|| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
        netns.nft(&format!(
            "table ip relay {{ chain output {{
                type nat hook output priority -100
                ip daddr {} tcp dport {} meta mark != {MARK} redirect to :{}
            }}; }}",
            peer.ip(),
            peer.port(),
            listener.local_addr().unwrap().port(),
        ));
        let shared = Arc::new(Shared {
            netns: netns.clone(),
            peer,
            listener,
            fault: Mutex::default(),
            recording: Mutex::default(),
        });
        let relay = Self(shared.clone());
        thread::spawn(move || {
            for near in shared.listener.incoming().map_while(Result::ok) {
                if let Ok(far) = shared.dial() {
                    let shared = shared.clone();
                    thread::spawn(move || shared.join(&near, &far));
                }
            }
        });
        relay
    }

    /// What happens from now on to all that the peer sends after its handshake.
    pub fn set(&self, fault: Fault) {
        *self.0.fault.lock().unwrap() = fault;
    }

    /// Sends the peer the start of an earlier connection again, and returns when the peer has closed it.
    pub fn replay(&self) {
        let mut stream = self.0.dial().unwrap();
        let recording = self.0.recording.lock().unwrap().clone();
        assert!(!recording.is_empty());
        stream.write_all(&recording).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        let _ = io::copy(&mut stream, &mut io::sink());
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let _ = SockRef::from(&self.0.listener).shutdown(Shutdown::Both);
    }
}

impl Shared {
    fn dial(&self) -> io::Result<TcpStream> {
        let open = || Socket::new(Domain::IPV4, Type::STREAM, None);
        let socket = self.netns.enter(open)?;
        socket.set_mark(MARK)?;
        socket.connect(&self.peer.into())?;
        Ok(socket.into())
    }

    fn join(&self, near: &TcpStream, far: &TcpStream) {
        thread::scope(|scope| {
            let mut sent = Vec::new();
            scope.spawn(move || {
                pump(near, far, |index, chunk| {
                    // The handshake, and the first message after it.
                    if index < 2 {
                        sent.extend_from_slice(chunk);
                    }
                    if index == 1 {
                        self.recording.lock().unwrap().clone_from(&sent);
                    }
                });
            });
            pump(far, near, |index, chunk| {
                match *self.fault.lock().unwrap() {
                    _ if index == 0 => {}
                    Fault::None => {}
                    Fault::FlipsABit => *chunk.last_mut().unwrap() ^= 1,
                    Fault::Repeats => chunk.extend_from_within(..),
                }
            });
        });
    }
}

/// Copies until either end closes. `edit` gets each chunk with its number.
fn pump(mut from: &TcpStream, mut to: &TcpStream, mut edit: impl FnMut(usize, &mut Vec<u8>)) {
    let (mut buffer, mut index) = (vec![0; 1 << 16], 0);
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let mut chunk = buffer[..length].to_vec();
        edit(index, &mut chunk);
        index += 1;
        if to.write_all(&chunk).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
}
