//! Finds netfilter's masquerading rules, without `nft` or `iptables`.

use std::collections::BTreeSet;
use std::fs;
use std::io;

use anyhow::{Context, Result};
use rtnetlink::packet_core::{
    NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NlasIterator,
};
use rtnetlink::sys::Socket;
use rtnetlink::sys::protocols::NETLINK_NETFILTER;

const GET_RULES: u16 = (libc::NFNL_SUBSYS_NFTABLES << 8 | libc::NFT_MSG_GETRULE) as u16;
/// Netlink's header, and netfilter's after it.
const HEADERS: [usize; 2] = [16, 4];

// Netlink attribute numbers: `NFTA_RULE_*`, `NFTA_LIST_ELEM`, `NFTA_EXPR_*` and `NFTA_TARGET_NAME`.
const TABLE: u16 = 1;
const CHAIN: u16 = 2;
const EXPRESSIONS: u16 = 4;
const ELEMENT: u16 = 1;
const NAME: u16 = 1;
const DATA: u16 = 2;
const TARGET: u16 = 1;

/// The chains that have such a rule, as `table/chain`.
pub fn chains() -> Result<BTreeSet<String>> {
    let mut chains = match nftables() {
        // This kernel has no nftables.
        Err(error)
            if matches!(
                error.raw_os_error(),
                Some(libc::EPROTONOSUPPORT | libc::EOPNOTSUPP | libc::EINVAL)
            ) =>
        {
            BTreeSet::new()
        }
        chains => chains.context("cannot list netfilter's rules")?,
    };
    // iptables-legacy shows only that it has a NAT table, and that the target is loaded.
    let lists = |file: String, name| {
        let text = fs::read_to_string(format!("/proc/net/{file}"));
        text.is_ok_and(|text| text.lines().any(|line| line == name))
    };
    for family in ["ip", "ip6"] {
        if lists(format!("{family}_tables_names"), "nat")
            && lists(format!("{family}_tables_targets"), "MASQUERADE")
        {
            chains.insert(format!("{family}tables-legacy, it seems"));
        }
    }
    Ok(chains)
}

fn nftables() -> io::Result<BTreeSet<String>> {
    let socket = Socket::new(NETLINK_NETFILTER)?;
    let mut request = [0; HEADERS[0] + HEADERS[1]];
    let mut header = NetlinkBuffer::new(&mut request);
    header.set_length((HEADERS[0] + HEADERS[1]) as u32);
    header.set_message_type(GET_RULES);
    header.set_flags(NLM_F_REQUEST | NLM_F_DUMP);
    socket.send(&request, 0)?;

    let mut chains = BTreeSet::new();
    loop {
        let (batch, _) = socket.recv_from_full()?;
        let mut rest = batch.as_slice();
        while !rest.is_empty() {
            let message = NetlinkBuffer::new_checked(rest).map_err(io::Error::other)?;
            let payload = message.payload();
            match message.message_type() {
                NLMSG_DONE => return Ok(chains),
                NLMSG_ERROR => {
                    let code = payload
                        .first_chunk()
                        .map_or(0, |code| i32::from_ne_bytes(*code));
                    return Err(io::Error::from_raw_os_error(code.saturating_neg()));
                }
                _ => chains.extend(payload.get(HEADERS[1]..).and_then(masquerading_chain)),
            }
            rest = rest
                .get((message.length() as usize).next_multiple_of(4)..)
                .unwrap_or_default();
        }
    }
}

fn masquerading_chain(rule: &[u8]) -> Option<String> {
    let masquerades = |expression: &[u8]| match text(expression, NAME).as_deref() {
        Some("masq") => true,
        Some("target") => attributes(expression, DATA)
            .any(|data| text(data, TARGET).as_deref() == Some("MASQUERADE")),
        _ => false,
    };
    let mut expressions = attributes(rule, EXPRESSIONS).flat_map(|list| attributes(list, ELEMENT));
    expressions.any(masquerades).then_some(())?;
    Some(format!("{}/{}", text(rule, TABLE)?, text(rule, CHAIN)?))
}

fn attributes(bytes: &[u8], kind: u16) -> impl Iterator<Item = &[u8]> {
    let all = NlasIterator::new(bytes).map_while(Result::ok);
    all.filter(move |it| it.kind() == kind).filter_map(|it| {
        let end = usize::from(it.length());
        it.into_inner().get(4..end)
    })
}

fn text(bytes: &[u8], kind: u16) -> Option<String> {
    let value = String::from_utf8_lossy(attributes(bytes, kind).next()?);
    Some(value.trim_end_matches('\0').to_owned())
}
