//! AS numbers, communities and preferences.

use serde_json::json;

use crate::format::{self, Format};

/// From RFC 1997 and RFC 3765.
const WELL_KNOWN: [(&str, u32); 4] = [
    ("no-export", 0xffff_ff01),
    ("no-advertise", 0xffff_ff02),
    ("no-export-subconfed", 0xffff_ff03),
    ("no-peer", 0xffff_ff04),
];
const NOT_A_COMMUNITY: &str = "is not a community; write two numbers up to 65535 like 65000:100, \
     or no-export, no-advertise, no-export-subconfed or no-peer";
const UP_TO_65535: &str =
    "(6553[0-5]|655[0-2][0-9]|65[0-4][0-9]{2}|6[0-4][0-9]{3}|[0-5]?[0-9]{1,4})";

pub fn community(text: &str) -> Result<u32, String> {
    let half = |text: &str| {
        let is_plain = text.len() <= 5 && text.bytes().all(|it| it.is_ascii_digit());
        text.parse::<u16>().ok().filter(|_| is_plain).map(u32::from)
    };
    let mut names = WELL_KNOWN.iter();
    let named = names.find(|(name, _)| name.eq_ignore_ascii_case(text));
    let numeric = || {
        let (high, low) = text.split_once(':')?;
        Some(half(high)? << 16 | half(low)?)
    };
    (named.map(|it| it.1).or_else(numeric)).ok_or_else(|| NOT_A_COMMUNITY.into())
}

pub(crate) fn community_format() -> Format<u32> {
    let names = WELL_KNOWN.map(|it| it.0).join("|");
    let rule =
        format!("self.trim().lowerAscii().matches('^({UP_TO_65535}:{UP_TO_65535}|{names})$')");
    format::scalar(json!({"type": "string"}), community, |it| {
        community_text(*it).into()
    })
    .cel(&rule, NOT_A_COMMUNITY)
}

pub(crate) fn asn_format() -> Format<u32> {
    format::integer("an AS number", 1..=u32::MAX, |text| {
        let number = whole_number(text).filter(|it| *it > 0);
        number.ok_or_else(|| format!("is not an AS number; write a number from 1 to {}", u32::MAX))
    })
}

pub(crate) fn preference_format() -> Format<u32> {
    format::integer("a preference", 0..=u32::MAX, |text| {
        whole_number(text)
            .ok_or_else(|| format!("is not a preference; write a number from 0 to {}", u32::MAX))
    })
}

pub(crate) fn whole_number(text: &str) -> Option<u32> {
    text.strip_suffix(".0").unwrap_or(text).parse().ok()
}

fn community_text(community: u32) -> String {
    match WELL_KNOWN.iter().find(|it| it.1 == community) {
        Some((name, _)) => (*name).into(),
        None => format!("{}:{}", community >> 16, community & 0xffff),
    }
}

#[cfg(test)]
mod tests {
    use regex::Regex;

    use super::*;

    #[test]
    fn communities_read_back_and_the_parser_agrees_with_the_crds_pattern() {
        let pattern = Regex::new(&format!("^{UP_TO_65535}:{UP_TO_65535}$")).unwrap();
        let mut rng = fastrand::Rng::with_seed(1);
        for value in WELL_KNOWN.map(|it| it.1).into_iter().chain(0..20_000) {
            assert_eq!(community(&community_text(value)), Ok(value));
            let mut half = || -> String {
                let length = rng.usize(..7);
                let characters = b"0123455566789:+ ";
                let character = |_| char::from(characters[rng.usize(..characters.len())]);
                (0..length).map(character).collect()
            };
            let text = format!("{}:{}", half(), half());
            assert_eq!(community(&text).is_ok(), pattern.is_match(&text), "{text}");
        }
        assert_eq!(community("65000:100"), Ok(0xfde8_0064));
    }
}
