//! A double of Headscale 0.29, which cannot be installed where the tests run.
//!
//! It keeps keys, nodes and a policy behind the REST API. In place of Tailscale's control protocol,
//! it has two routes under `/lab` for `lab-tailscaled`.

mod api;
mod policy;
mod state;

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use serde_json::Value;
use socket2::SockRef;

use self::state::State;
use crate::{Cluster, http};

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
}

impl Headscale {
    /// It has the user `admin`, and no policy.
    pub fn start(cluster: &Cluster, dialect: Dialect) -> Self {
        let listener = cluster.netns.enter(|| TcpListener::bind("10.77.0.1:0"));
        let listener = Arc::new(listener.expect("listen"));
        let state = Arc::new(Mutex::new(State::new(dialect)));
        let (accepting, shared) = (listener.clone(), state.clone());
        thread::spawn(move || {
            for stream in accepting.incoming().map_while(Result::ok) {
                let shared = shared.clone();
                thread::spawn(move || serve(&stream, &shared));
            }
        });
        Self {
            url: format!("http://{}", listener.local_addr().expect("an address")),
            listener,
            state,
        }
    }

    /// Requests wait while this is held.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Headscale {
    fn drop(&mut self) {
        let _ = SockRef::from(&*self.listener).shutdown(Shutdown::Both);
    }
}

fn serve(stream: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let request = http::read(stream)?;
    let mut state = state.lock().unwrap_or_else(PoisonError::into_inner);
    if state.is_down {
        return Ok(());
    }
    let (status, answer) = state.answer(&request);
    http::respond(stream, status, &answer)
}
