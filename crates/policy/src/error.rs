//! What is wrong with a policy.

use std::fmt;

/// What is wrong with one field of a policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// From the policy's root, such as `on_http_request[0].actions[1].config.status_code`.
    pub path: String,
    /// The cause and the remedy.
    pub message: String,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if !self.path.is_empty() {
            write!(f, "{}: ", self.path)?;
        }
        f.write_str(&self.message)
    }
}

/// Users' text, made short and kept on one line.
pub fn excerpt(text: &str) -> String {
    let mut excerpt = String::new();
    for (index, character) in text.chars().enumerate() {
        match character {
            _ if index == 80 => return excerpt + "...",
            _ if character.is_control() => excerpt.extend(character.escape_default()),
            _ => excerpt.push(character),
        }
    }
    excerpt
}

/// The message for a name that is not one of `known`. It suggests a near one, or lists a few.
pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let name = excerpt(name);
    let known: Vec<_> = known.into_iter().collect();
    let fold = |name: &str| name.to_ascii_lowercase().replace(['_', '-'], "");
    let folded = fold(&name);
    let nearest = known
        .iter()
        .map(|known| (strsim::damerau_levenshtein(&folded, &fold(known)), known))
        .min();
    let remedy = match nearest {
        Some((distance, near)) if distance <= (folded.len() / 3).min(2) => {
            format!("did you mean `{near}`?")
        }
        None => "remove it".to_owned(),
        Some(_) if known.len() <= 24 => format!("use one of {}", known.join(", ")),
        Some(_) => "use one of those in docs/traffic-policy.md".to_owned(),
    };
    format!("unknown {what} `{name}`; {remedy}")
}
