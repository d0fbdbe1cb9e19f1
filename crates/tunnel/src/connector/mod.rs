//! The connector's end: it keeps a session with each address of a key, sends its wishes, and hands each
//! stream to its own edge.

mod board;
mod dial;
mod metrics;
mod session;
mod uplink;

use std::sync::Arc;

use futures::future::join_all;
use smartnat_core::tunnel::{LinkState, SessionStatus, Wishes};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use self::board::Board;
pub use self::board::Settings;
pub use self::metrics::Metrics;
use crate::key::ApiKey;

/// The sessions of one key. Dropping it cuts them.
pub struct Link {
    board: Arc<Board>,
    uplinks: AbortOnDropHandle<()>,
}

impl Link {
    pub fn start(key: ApiKey, settings: Settings) -> Self {
        let board = Arc::new(Board::new(key, settings));
        let all = (0..board.key.addresses.len()).map(|it| uplink::run(board.clone(), it));
        let all = join_all(all);
        let uplinks = AbortOnDropHandle::new(tokio::spawn(async { drop(all.await) }));
        Self { board, uplinks }
    }

    pub fn key(&self) -> &ApiKey {
        &self.board.key
    }

    pub fn state(&self) -> watch::Receiver<Arc<LinkState>> {
        self.board.state.subscribe()
    }

    pub fn set_wishes(&self, wishes: &Arc<Wishes>) {
        self.board.set_wishes(wishes);
    }

    /// Whether it has a session in which every wish has been answered.
    pub fn is_settled(&self) -> bool {
        self.board.is_settled()
    }

    pub fn sessions(&self) -> Vec<SessionStatus> {
        self.board.sessions()
    }

    /// Returns when its streams have ended. If it `leaves`, the gateway then frees what it has.
    pub async fn drain(self, leaves: bool) {
        self.board.drain.send_replace(Some(leaves));
        let _ = self.uplinks.await;
    }
}
