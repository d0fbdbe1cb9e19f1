//! Guards by the client's address: lists of sources, and rate limits.

use std::collections::BTreeSet;
use std::sync::Arc;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::rules::{Rules, action};
use super::settings::{Settings, count, entries};
use crate::field::quote;
use crate::publication::MAX_SOURCES;
use crate::values;

const DEFAULT_BURST_MULTIPLIER: u32 = 5;
const PREFIXES_PER_CONDITION: usize = 128;

pub type Prefixes = BTreeSet<IpNet>;

pub fn allowed(settings: &Settings) -> Option<Arc<Prefixes>> {
    let [new, old] = ["allowlist-source-range", "whitelist-source-range"].map(|name| {
        let field = settings.field(name)?;
        Some((field.parse(prefixes).unwrap_or_default(), field))
    });
    if let (Some((new, _)), Some((old, field))) = (&new, &old)
        && new != old
    {
        field.reject("differs from allowlist-source-range; keep one of the two".into());
    }
    new.or(old).map(|(list, _)| Arc::new(list))
}

pub fn denial(settings: &Settings) -> Option<Value> {
    let denied = settings.parse("denylist-source-range", prefixes)?;
    let denied: Vec<_> = denied.iter().map(ToString::to_string).collect();
    let config = json!({"allow": ["0.0.0.0/0", "::/0"], "deny": denied});
    Some(action("restrict-ips", config))
}

pub fn limit_rate(settings: &Settings, rules: &mut Rules) {
    let limits = [("limit-rpm", 60), ("limit-rps", 1)].map(|(name, seconds)| {
        let limit = settings.parse(name, count).filter(|it| *it > 0)?;
        Some((name, u64::from(limit), seconds))
    });
    if limits.iter().all(Option::is_none) {
        return;
    }
    let burst = settings.parse("limit-burst-multiplier", count);
    let burst = u64::from(burst.unwrap_or(DEFAULT_BURST_MULTIPLIER).max(1));
    let [new, old] = ["limit-allowlist", "limit-whitelist"].map(|it| settings.parse(it, prefixes));
    // A window as many times longer as the burst is larger keeps the average rate.
    let actions = limits.into_iter().flatten().map(|(name, limit, seconds)| {
        let config = json!({
            "name": name,
            "algorithm": "sliding_window",
            "capacity": limit * burst,
            "rate": format!("{}s", seconds * burst),
            "bucket_key": ["conn.client_ip"],
        });
        action("rate-limit", config)
    });
    rules.on_request(new.or(old).iter().flat_map(unless_from), actions);
}

/// Conditions that all hold for a client outside the list. One alone could be too long.
pub fn unless_from(list: &Prefixes) -> Vec<String> {
    let list: Vec<_> = list.iter().map(|it| format!("'{it}'")).collect();
    let condition =
        |part: &[String]| format!("!inCidrRanges(conn.client_ip, [{}])", part.join(", "));
    list.chunks(PREFIXES_PER_CONDITION).map(condition).collect()
}

fn prefixes(text: &str) -> Result<Prefixes, String> {
    match entries(text).count() {
        0 => {
            return Err("lists no source; give prefixes like 198.51.100.0/24, or remove it".into());
        }
        1..=MAX_SOURCES => {}
        count => {
            return Err(format!(
                "has {count} entries and the limit is {MAX_SOURCES}; use an IPPolicy"
            ));
        }
    }
    let prefix =
        |it| values::prefix(it).map_err(|error| format!("has {}, which {error}", quote(it)));
    entries(text).map(prefix).collect()
}
