//! The state machine of one BGP connection, from OpenSent on. It has no I/O and no clock.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ring::digest::{SHA256, digest};
use smartnat_core::floating::BgpPeer;

use super::message::{self, Family, Message, Refusal};
use super::notification::{self as code, Code, Notification};
use super::open::{Open, Restart};
use super::rib::{NextHops, Rib, Routes};
use super::update::Speaker;

const OPEN_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Session {
    ours: Open,
    peer_asn: u32,
    state: State,
    /// Zero turns both timers off.
    hold_time: Duration,
    heard_at: Instant,
    keepalive_at: Instant,
    router_helps: bool,
    routes: Arc<Routes>,
    next_hops: NextHops,
    is_stale: bool,
    input: Vec<u8>,
    output: Vec<u8>,
}

enum State {
    OpenSent,
    OpenConfirm(Rib),
    Established(Rib),
    Closed,
}

/// Why a session is over. What [`Session::output`] still holds should be sent.
#[derive(Debug, PartialEq, Eq)]
pub enum End {
    /// The cause and the remedy.
    Refused(String),
    Notified(Notification),
    HoldTimerExpired,
}

impl Session {
    pub fn new(peer: &BgpPeer, local: IpAddr, restart: Option<Restart>, now: Instant) -> Self {
        let ours = Open {
            asn: peer.my_asn,
            hold_seconds: peer.hold_time.as_secs().try_into().unwrap_or(u16::MAX),
            router_id: router_id(local),
            has_four_byte_asn: true,
            families: Family::BOTH.into(),
            restart,
        };
        let mut output = Vec::new();
        ours.write(&mut output);
        Self {
            ours,
            peer_asn: peer.peer_asn,
            state: State::OpenSent,
            hold_time: OPEN_TIMEOUT,
            heard_at: now,
            keepalive_at: now,
            router_helps: false,
            routes: Arc::default(),
            next_hops: NextHops::new(),
            is_stale: true,
            input: Vec::new(),
            output,
        }
    }

    /// `None` unless it is established.
    pub fn rib(&self) -> Option<&Rib> {
        match &self.state {
            State::Established(rib) => Some(rib),
            _ => None,
        }
    }

    /// Whether the router keeps the routes when the connection closes without a NOTIFICATION.
    pub fn is_graceful(&self) -> bool {
        self.router_helps && self.ours.restart.is_some()
    }

    pub fn announce(&mut self, routes: &Arc<Routes>, next_hops: &NextHops) {
        if !Arc::ptr_eq(routes, &self.routes) || *next_hops != self.next_hops {
            (self.routes, self.next_hops) = (routes.clone(), next_hops.clone());
            self.is_stale = true;
        }
    }

    pub fn receive(&mut self, bytes: &[u8], now: Instant) -> Result<(), End> {
        let mut input = std::mem::take(&mut self.input);
        input.extend(bytes);
        let mut used = 0;
        while let Some((message, length)) =
            message::read(&input[used..]).map_err(|refusal| self.refuse(refusal))?
        {
            used += length;
            self.heard_at = now;
            if let Message::Notification(notification) = message {
                self.state = State::Closed;
                return Err(End::Notified(notification));
            }
            (self.handle(&message)).map_err(|refusal| self.refuse(refusal))?;
        }
        input.drain(..used);
        self.input = input;
        Ok(())
    }

    /// Runs the timers and writes UPDATEs. It adds nothing while output waits, so a router that
    /// does not read costs no memory.
    pub fn poll(&mut self, now: Instant) -> Result<(), End> {
        if self.expiry().is_some_and(|expiry| now >= expiry) {
            self.notify(&Notification::new(code::HOLD_TIMER_EXPIRED, &[]));
            return Err(End::HoldTimerExpired);
        }
        let is_idle = self.output.is_empty();
        if self.next_keepalive().is_some_and(|due| now >= due) {
            self.keepalive_at = now;
            if is_idle {
                message::write(&mut self.output, message::KEEPALIVE, &[]);
            }
        }
        if let State::Established(rib) = &mut self.state
            && is_idle
            && std::mem::take(&mut self.is_stale)
        {
            rib.sync(&self.routes, &self.next_hops, &mut self.output);
        }
        Ok(())
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.expiry().into_iter().chain(self.next_keepalive()).min()
    }

    pub fn output(&self) -> &[u8] {
        &self.output
    }

    pub fn sent(&mut self, count: usize) {
        self.output.drain(..count);
    }

    /// Withdraws first, since a router that sees the connection close before it has read the Cease
    /// takes that for a graceful restart.
    pub fn cease(&mut self, code: Code) {
        if let State::Established(rib) = &mut self.state {
            rib.sync(&Routes::default(), &self.next_hops, &mut self.output);
        }
        self.notify(&Notification::new(code, &[]));
    }

    fn handle(&mut self, message: &Message) -> Result<(), Refusal> {
        self.state = match (std::mem::replace(&mut self.state, State::Closed), message) {
            (State::OpenSent, Message::Open(body)) => State::OpenConfirm(self.negotiate(body)?),
            (State::OpenConfirm(rib), Message::Keepalive)
            | (
                State::Established(rib),
                Message::Keepalive | Message::Update | Message::RouteRefresh(None),
            ) => State::Established(rib),
            (State::Established(mut rib), Message::RouteRefresh(Some(family))) => {
                rib.refresh(*family);
                self.is_stale = true;
                State::Established(rib)
            }
            (state, _) => {
                let subcode = match state {
                    State::Closed => 0,
                    State::OpenSent => 1,
                    State::OpenConfirm(_) => 2,
                    State::Established(_) => 3,
                };
                let what = "a BGP message out of order";
                return Err(Refusal::nonsense((code::FSM_ERROR, subcode), &[], what));
            }
        };
        Ok(())
    }

    fn negotiate(&mut self, body: &[u8]) -> Result<Rib, Refusal> {
        let theirs = Open::read(body)?;
        let is_internal = self.peer_asn == self.ours.asn;
        let refuse = |code, reason| Err(Refusal::new(code, &[], reason));
        if theirs.asn != self.peer_asn {
            let (theirs, expected) = (theirs.asn, self.peer_asn);
            let reason = format!(
                "the router's ASN is {theirs}, and peerASN is {expected}; correct one of them"
            );
            return refuse(code::BAD_PEER_AS, reason);
        }
        if matches!(theirs.hold_seconds, 1 | 2) {
            let reason = "the router's hold time is under 3 s, which BGP forbids; raise it";
            return refuse(code::BAD_HOLD_TIME, reason.into());
        }
        if theirs.router_id == 0 || is_internal && theirs.router_id == self.ours.router_id {
            let reason = "the router's id is zero or this node's own; give the router another id";
            return refuse(code::BAD_IDENTIFIER, reason.into());
        }
        let seconds = theirs.hold_seconds.min(self.ours.hold_seconds);
        self.hold_time = Duration::from_secs(seconds.into());
        self.router_helps = theirs.restart.is_some();
        self.keepalive_at = self.heard_at;
        message::write(&mut self.output, message::KEEPALIVE, &[]);
        let speaker = Speaker {
            asn: self.ours.asn,
            is_internal,
            has_four_byte_asn: theirs.has_four_byte_asn,
        };
        Ok(Rib::new(speaker, theirs.families))
    }

    fn refuse(&mut self, refusal: Refusal) -> End {
        self.notify(&refusal.answer);
        End::Refused(refusal.reason)
    }

    fn notify(&mut self, Notification { code, data }: &Notification) {
        let body = [&[code.0, code.1], &data[..]];
        message::write(&mut self.output, message::NOTIFICATION, &body);
        self.state = State::Closed;
    }

    fn expiry(&self) -> Option<Instant> {
        (!self.hold_time.is_zero()).then(|| self.heard_at + self.hold_time)
    }

    fn next_keepalive(&self) -> Option<Instant> {
        let is_open = matches!(self.state, State::OpenConfirm(_) | State::Established(_));
        (is_open && !self.hold_time.is_zero()).then(|| self.keepalive_at + self.hold_time / 3)
    }
}

/// The session's own IPv4 address, or a hash of its IPv6 one. Some routers insist that an id looks
/// like a unicast address, so the hash starts with 1 to 126.
pub fn router_id(local: IpAddr) -> u32 {
    match local {
        IpAddr::V4(v4) => v4.to_bits(),
        IpAddr::V6(v6) => {
            let hash = digest(&SHA256, &v6.octets());
            let bits = (hash.as_ref().iter()).fold(0, |bits, &byte| bits << 8 | u32::from(byte));
            (1 << 24) + bits % (126 << 24)
        }
    }
}
