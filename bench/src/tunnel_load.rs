//! The load of the tunnel's cases: a TCP server on the private side, and its clients.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use smartnat_tests::Netns;
use socket2::SockRef;

/// The server's port.
pub const PORT: u16 = 8080;
/// Those that open connections at the same time.
pub const CLIENTS: u64 = 16;
const CHUNK: usize = 1 << 18;
const TIMEOUT: Duration = Duration::from_secs(20);
/// More than any far download gets in its time.
const ENDLESS: u64 = 1 << 34;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Bulk,
    Connect,
    /// `loss` is the share of packets that the link drops in each direction.
    Far {
        loss: f64,
    },
}

/// A client sends two lengths and as many bytes as the first says. It gets as many as the second.
pub struct Server {
    listener: Arc<TcpListener>,
    threads: Vec<JoinHandle<()>>,
}

impl Work {
    pub fn unit(self) -> &'static str {
        match self {
            Self::Bulk => "ms/GB",
            Self::Connect => "us/connection",
            Self::Far { .. } => "ms/MB",
        }
    }
}

impl Server {
    pub fn start(netns: &Netns) -> Result<Self> {
        let listener = netns.enter(|| TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT)))?;
        let listener = Arc::new(listener);
        // A thread is busy until the tunnel passes on the client's close, so there are spare ones.
        let threads = (0..4 * CLIENTS).map(|_| {
            let listener = listener.clone();
            thread::spawn(move || {
                let mut chunk = vec![0; CHUNK];
                while let Ok((stream, _)) = listener.accept() {
                    // The client reports a failure, and ends a far download with a reset.
                    let _ = serve(stream, &mut chunk);
                }
            })
        });
        Ok(Self {
            threads: threads.collect(),
            listener,
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This fails every `accept`.
        let _ = SockRef::from(&*self.listener).shutdown(Shutdown::Both);
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

/// One connection that sends `up` bytes and then receives `down`.
pub fn exchange(server: SocketAddr, up: u64, down: u64) -> io::Result<()> {
    let mut chunk = vec![0; up.max(down).min(CHUNK as u64) as usize];
    let mut stream = request(server, up, down)?;
    send(&mut stream, up, &chunk)?;
    receive(&mut stream, down, &mut chunk)
}

/// Makes `count` connections, which each send 16 bytes and receive 64.
pub fn connections(server: SocketAddr, count: u64) -> Result<()> {
    ensure!(
        count.is_multiple_of(CLIENTS),
        "{count} leaves a client short"
    );
    let client = || (0..count / CLIENTS).try_for_each(|_| exchange(server, 0, 64));
    thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(client)).collect();
        (clients.into_iter())
            .try_for_each(|it| Ok(it.join().map_err(|_| anyhow!("a client panicked"))??))
    })
}

/// The bytes of one download that arrive after `ramp`, and their time, which is at least `window`.
pub fn download(server: SocketAddr, ramp: Duration, window: Duration) -> Result<(u64, Duration)> {
    let (mut stream, mut chunk) = (request(server, 0, ENDLESS)?, vec![0; CHUNK]);
    let mut read_for = |time| {
        let (start, mut bytes) = (Instant::now(), 0);
        while start.elapsed() < time {
            let length = stream.read(&mut chunk)?;
            ensure!(length > 0, "the download ended early");
            bytes += length as u64;
        }
        Ok((bytes, start.elapsed()))
    };
    read_for(ramp)?;
    read_for(window)
}

fn request(server: SocketAddr, up: u64, down: u64) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect_timeout(&server, TIMEOUT)?;
    configure(&stream)?;
    stream.write_all([up, down].map(u64::to_be_bytes).as_flattened())?;
    Ok(stream)
}

fn serve(mut stream: TcpStream, chunk: &mut [u8]) -> io::Result<()> {
    configure(&stream)?;
    let mut lengths = [[0; 8]; 2];
    stream.read_exact(lengths.as_flattened_mut())?;
    let [up, down] = lengths.map(u64::from_be_bytes);
    receive(&mut stream, up, chunk)?;
    send(&mut stream, down, chunk)?;
    // The client closes first, so that the load does not depend on how a tunnel half-closes.
    stream.read(chunk).map(drop)
}

fn configure(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))
}

fn send(stream: &mut TcpStream, bytes: u64, chunk: &[u8]) -> io::Result<()> {
    pieces(bytes).try_for_each(|length| stream.write_all(&chunk[..length]))
}

fn receive(stream: &mut TcpStream, bytes: u64, chunk: &mut [u8]) -> io::Result<()> {
    pieces(bytes).try_for_each(|length| stream.read_exact(&mut chunk[..length]))
}

fn pieces(bytes: u64) -> impl Iterator<Item = usize> {
    ((0..bytes).step_by(CHUNK)).map(move |at| (bytes - at).min(CHUNK as u64) as usize)
}
