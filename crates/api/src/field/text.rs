//! A user's text in a message.

const MAX_QUOTED_CHARS: usize = 64;

/// The name in `known` of which `name` is probably a misspelling.
pub fn resembles<'a>(name: &str, known: &[&'a str]) -> Option<&'a str> {
    if name.len() > MAX_QUOTED_CHARS {
        return None;
    }
    let name = name.to_lowercase();
    known
        .iter()
        .map(|known| (strsim::osa_distance(&name, &known.to_lowercase()), *known))
        .filter(|(distance, known)| *distance <= if known.len() > 5 { 2 } else { 1 })
        .min()
        .map(|(_, known)| known)
}

/// A user's text, made safe and short enough for a message.
pub fn quote(text: &str) -> String {
    format!("\"{}\"", printable(text))
}

pub fn child_path(parent: &str, name: &str) -> String {
    let dot = if parent.is_empty() { "" } else { "." };
    format!("{parent}{dot}{}", printable(name))
}

fn printable(text: &str) -> String {
    let mut chars = text.chars();
    let shown = chars.by_ref().take(MAX_QUOTED_CHARS);
    let mut printable: String = shown.flat_map(char::escape_debug).collect();
    if chars.next().is_some() {
        printable.push_str("...");
    }
    printable
}
