//! One UDP port of a TunnelBinding. Each client's address is a flow, which the edge relays.

use std::collections::VecDeque;
use std::io;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
use foldhash::HashMap;
use smartnat_edge::Edge;
use smartnat_edge::datagram::{self, Datagrams};
use tokio::io::ReadBuf;
use tokio::net::UdpSocket;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// Past it, a new flow takes the place of one that has been quiet.
const MAX_FLOWS: usize = 2048;
/// GCRA, for 5,000 new flows a second and a burst of one second.
const FLOW_INTERVAL: Duration = Duration::from_micros(200);
const FLOW_BURST: Duration = Duration::from_secs(1);
/// What may wait for the tunnel: of one flow in datagrams, and of all in bytes.
const MAX_QUEUED: usize = 256;
const MAX_QUEUED_BYTES: usize = 8 << 20;

type Queued = (Vec<u8>, OwnedSemaphorePermit);

struct Flow {
    queue: mpsc::Sender<Queued>,
    /// It has had a datagram since its first, or since the last search for a victim passed it.
    is_in_use: bool,
    _task: AbortOnDropHandle<()>,
}

/// A flow as the edge sees it.
struct Client {
    queue: mpsc::Receiver<Queued>,
    socket: Arc<UdpSocket>,
    address: SocketAddr,
    local: SocketAddr,
    edge: Edge,
}

#[derive(Default)]
struct Flows {
    by_client: HashMap<SocketAddr, Flow>,
    /// Each client once, for the clock algorithm.
    order: VecDeque<SocketAddr>,
}

pub async fn serve(edge: Edge, socket: UdpSocket, local: SocketAddr) {
    let (socket, room) = (Arc::new(socket), Arc::new(Semaphore::new(MAX_QUEUED_BYTES)));
    let (mut flows, mut next_flow) = (Flows::default(), Instant::now());
    loop {
        let Ok((datagram, address)) = std::future::poll_fn(|cx| receive(&socket, cx)).await else {
            continue;
        };
        let queue = match flows
            .by_client
            .get_mut(&address)
            .filter(|it| !it.queue.is_closed())
        {
            Some(flow) => {
                flow.is_in_use = true;
                &flow.queue
            }
            None if next_flow > Instant::now() + FLOW_BURST => {
                edge.count_drop(local, "FlowRate");
                continue;
            }
            None => {
                next_flow = next_flow.max(Instant::now()) + FLOW_INTERVAL;
                let ((sender, queue), edge) = (mpsc::channel(MAX_QUEUED), edge.clone());
                let client = Client {
                    queue,
                    socket: socket.clone(),
                    address,
                    local,
                    edge: edge.clone(),
                };
                let task =
                    tokio::spawn(async move { edge.serve_flow(client, address, local).await });
                &flows
                    .add(
                        address,
                        Flow {
                            queue: sender,
                            is_in_use: false,
                            _task: AbortOnDropHandle::new(task),
                        },
                    )
                    .queue
            }
        };
        let share = room.clone().try_acquire_many_owned(datagram.len() as u32);
        if !share.is_ok_and(|it| queue.try_send((datagram, it)).is_ok()) {
            edge.count_drop(local, "QueueFull");
        }
    }
}

fn receive(socket: &UdpSocket, cx: &mut Context) -> Poll<io::Result<(Vec<u8>, SocketAddr)>> {
    let mut room = [MaybeUninit::uninit(); 1 << 16];
    let mut buffer = ReadBuf::uninit(&mut room);
    let address = ready!(socket.poll_recv_from(cx, &mut buffer))?;
    Poll::Ready(Ok((buffer.filled().to_vec(), address)))
}

impl Flows {
    fn add(&mut self, client: SocketAddr, flow: Flow) -> &Flow {
        if !self.by_client.contains_key(&client) {
            while let Some(oldest) = self
                .order
                .pop_front_if(|_| self.by_client.len() >= MAX_FLOWS)
            {
                let flow = self
                    .by_client
                    .get_mut(&oldest)
                    .filter(|it| !it.queue.is_closed());
                match flow.is_some_and(|it| std::mem::take(&mut it.is_in_use)) {
                    true => self.order.push_back(oldest),
                    false => drop(self.by_client.remove(&oldest)),
                }
            }
            self.order.push_back(client);
        }
        self.by_client.entry(client).insert_entry(flow).into_mut()
    }
}

impl Datagrams for Client {
    fn poll_recv(&mut self, cx: &mut Context, to: &mut BytesMut) -> Poll<io::Result<()>> {
        if let Some((datagram, _)) = ready!(self.queue.poll_recv(cx)) {
            datagram::put(to, &datagram);
        }
        Poll::Ready(Ok(()))
    }

    /// All flows share the socket, which can wake only one. So a datagram that it has no room for is lost.
    fn poll_send(&mut self, _: &mut Context, datagram: &[u8]) -> Poll<io::Result<()>> {
        Poll::Ready(
            match socket2::SockRef::from(&*self.socket).send_to(datagram, &self.address.into()) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.edge.count_drop(self.local, "QueueFull");
                    Ok(())
                }
                sent => sent.map(drop),
            },
        )
    }
}
