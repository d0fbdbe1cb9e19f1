//! Patterns for tags and for the sources of grants.

use regex::Regex;

/// `None` matches nothing.
pub struct Pattern(Option<Regex>);

impl Pattern {
    /// With `*` for any text, and `?` for one character.
    pub fn of_glob(glob: &str) -> Self {
        Self::new(&regex::escape(glob).replace(r"\*", ".*").replace(r"\?", "."))
    }

    /// What a template gives for any name: in this namespace, or else in any.
    pub fn of_template(template: &str, namespace: Option<&str>) -> Self {
        const LABEL: &str = "[-a-z0-9]+";
        let pattern = regex::escape(template).replace(r"\{name\}", LABEL);
        Self::new(&pattern.replace(r"\{namespace\}", namespace.unwrap_or(LABEL)))
    }

    pub fn matches(&self, text: &str) -> bool {
        self.0.as_ref().is_some_and(|it| it.is_match(text))
    }

    fn new(pattern: &str) -> Self {
        Self(Regex::new(&format!("^(?:{pattern})$")).ok())
    }
}
