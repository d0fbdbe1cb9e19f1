//! A double of Headscale 0.29, which cannot be installed where the tests run.
//!
//! It keeps keys, nodes and a policy behind the REST API. In place of Tailscale's control protocol,
//! it has two routes under `/lab` for `lab-tailscaled`.

mod api;
mod keys;
mod netmap;
mod node;
mod policy;
mod registry;
mod state;
mod tls;

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;
use socket2::SockRef;

pub use self::keys::Key;
pub use self::node::{Node, Owner};
pub use self::state::State;
use crate::{Cluster, Folder, Netns, http};

/// How errors are sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// 0.29: `{code, message, details}` with status 500, and 401 as plain text.
    Rpc,
    /// Later releases: RFC 7807.
    Problem,
}

/// A request to the REST API, and its answer.
#[derive(Clone, Debug)]
pub struct Exchange {
    pub method: String,
    pub path: String,
    pub request: Value,
    pub status: u16,
    pub answer: String,
}

pub struct Headscale {
    /// On the API server's address, which pods and controllers can reach.
    pub url: String,
    listener: Arc<TcpListener>,
    state: Arc<Mutex<State>>,
    files: Folder,
}

impl Headscale {
    /// It has the user `admin`, and no policy.
    pub fn start(cluster: &Cluster, dialect: Dialect) -> Self {
        Self::start_in(&cluster.netns, dialect)
    }

    /// Without a cluster, in a namespace that has the address 10.77.0.1.
    pub fn start_in(netns: &Netns, dialect: Dialect) -> Self {
        Self::listen(netns, dialect, Folder::scratch(), None)
    }

    /// Over HTTPS. A client must trust [`Headscale::certificate`].
    pub fn start_secure(cluster: &Cluster, dialect: Dialect) -> Self {
        let files = Folder::scratch();
        let tls = tls::self_signed(&files);
        Self::listen(&cluster.netns, dialect, files, Some(tls))
    }

    pub fn certificate(&self) -> PathBuf {
        self.files.join(tls::CERTIFICATE)
    }

    fn listen(
        netns: &Netns,
        dialect: Dialect,
        files: Folder,
        tls: Option<Arc<ServerConfig>>,
    ) -> Self {
        let scheme = if tls.is_some() { "https" } else { "http" };
        let listener = netns.enter(|| TcpListener::bind("10.77.0.1:0"));
        let listener = Arc::new(listener.expect("listen"));
        let state = Arc::new(Mutex::new(State::new(dialect)));
        let (accepting, shared) = (listener.clone(), state.clone());
        thread::spawn(move || {
            for stream in accepting.incoming().map_while(Result::ok) {
                let (shared, tls) = (shared.clone(), tls.clone());
                thread::spawn(move || match tls.map(ServerConnection::new) {
                    Some(tls) => {
                        serve(StreamOwned::new(tls.expect("it is valid"), stream), &shared)
                    }
                    None => serve(stream, &shared),
                });
            }
        });
        Self {
            url: format!("{scheme}://{}", listener.local_addr().expect("an address")),
            listener,
            state,
            files,
        }
    }

    /// Requests wait while this is held.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn shared_state(&self) -> Arc<Mutex<State>> {
        self.state.clone()
    }
}

impl Drop for Headscale {
    fn drop(&mut self) {
        let _ = SockRef::from(&*self.listener).shutdown(Shutdown::Both);
    }
}

fn serve(mut stream: impl Read + Write, state: &Mutex<State>) -> io::Result<()> {
    let request = http::read(&mut stream)?;
    let mut state = state.lock().unwrap_or_else(PoisonError::into_inner);
    if state.is_down {
        return Ok(());
    }
    let (status, answer) = state.answer(&request);
    http::respond(stream, status, &answer)
}
