//! The NOTIFICATION message, and what its codes mean to an operator.

pub type Code = (u8, u8);

pub const NOT_SYNCHRONIZED: Code = (1, 1);
pub const BAD_LENGTH: Code = (1, 2);
pub const BAD_TYPE: Code = (1, 3);
pub const MALFORMED_OPEN: Code = (2, 0);
pub const BAD_VERSION: Code = (2, 1);
pub const BAD_PEER_AS: Code = (2, 2);
pub const BAD_IDENTIFIER: Code = (2, 3);
pub const BAD_PARAMETER: Code = (2, 4);
pub const BAD_HOLD_TIME: Code = (2, 6);
pub const MALFORMED_UPDATE: Code = (3, 1);
pub const HOLD_TIMER_EXPIRED: Code = (4, 0);
/// Its subcode is the state that did not expect the message (RFC 6608).
pub const FSM_ERROR: u8 = 5;
pub const DECONFIGURED: Code = (6, 3);
pub const RECONFIGURED: Code = (6, 6);
pub const BFD_DOWN: Code = (6, 10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notification {
    pub code: Code,
    pub data: Vec<u8>,
}

impl Notification {
    pub fn new(code: Code, data: &[u8]) -> Self {
        let data = data.to_vec();
        Self { code, data }
    }

    /// Why a router would send this, and the remedy.
    pub fn explain(&self) -> String {
        let meaning = match self.code {
            BAD_PEER_AS => "it expects another ASN; make myASN its remote AS for this node",
            BAD_IDENTIFIER => "it refuses this node's router id; give the router another id",
            BAD_HOLD_TIME => "it refuses the hold time; raise holdTime",
            (2, 7) => "it lacks a capability; enable IPv4 or IPv6 unicast for this neighbour",
            (2, 11) => "it requires a BGP role; turn its strict role check off for this neighbour",
            (2, _) => "it refuses the OPEN; see its log",
            (3, _) => "it refuses an UPDATE; see its log",
            (4, _) => "its hold timer expired; check the link, or raise holdTime",
            (6, 1) => "its prefix limit is reached; raise that limit",
            (6, 2) => "the neighbour is shut down there; enable it",
            DECONFIGURED | (6, 5) => "this node is not its neighbour; add it there",
            (6, 4 | 9) | RECONFIGURED => "it was reset or reconfigured",
            (6, 7) => "it has another session with this address; stop the other BGP speaker",
            BFD_DOWN => "its BFD session failed; check the link, or raise bfd.interval",
            _ => "see its log",
        };
        let (code, subcode) = self.code;
        let remark = self.remark().map(|text| format!(" {text:?}"));
        let remark = remark.unwrap_or_default();
        format!(
            "the router ended the session with NOTIFICATION {code}/{subcode}{remark}: {meaning}"
        )
    }

    /// What the router's operator wrote (RFC 9003).
    fn remark(&self) -> Option<&str> {
        let (&length, text) = self.data.split_first()?;
        let text = str::from_utf8(text.get(..length.into())?).ok()?;
        (matches!(self.code, (6, 2 | 4)) && !text.is_empty()).then_some(text)
    }
}
