//! Whether a CRD's CEL rule accepts all that the release did. When in doubt, it does not.

use serde_json::Value;

/// Decided only for a wider range of numbers, a longer list, and an added alternative. Any other CEL
/// rule that is rewritten counts as new.
pub fn implies(old: &str, new: &str) -> bool {
    let ranges = range(old).zip(range(new));
    let is_in = |it: &&str| it.rsplit_once('[').is_some_and(|it| it.0.ends_with(" in "));
    let list = old.strip_suffix(']').filter(is_in);
    let more = list.and_then(|it| new.strip_prefix(it)?.strip_prefix(", ")?.strip_suffix(']'));
    let is_alternative = new.strip_suffix(old).is_some_and(|it| it.ends_with(" || "))
        || (new.strip_prefix(old)).is_some_and(|it| it.starts_with(" || "));
    old == new
        || ranges.is_some_and(|(old, new)| new.0 <= old.0 && old.1 <= new.1)
        || more.is_some_and(|it| !it.contains(']'))
        || is_alternative && !is_conditional(new)
}

/// Whether the rule's first alternative is that a new field is absent, or a required one present.
pub fn always_held(released: &Value, current: &Value, rule: &str) -> bool {
    let field = |prefix| Some(rule.strip_prefix(prefix)?.split_once(") || ")?.0);
    let is_name = |name: &&str| name.chars().all(|it| it.is_ascii_alphanumeric());
    // The API server fills in a default before it checks the rules.
    let is_absent = |name: &str| {
        released["properties"].get(name).is_none()
            && current["properties"][name].get("default").is_none()
    };
    // To CEL, a null is absent.
    let is_present = |name: &str| {
        let mut required = released["required"].as_array().into_iter().flatten();
        required.any(|it| it == name) && released["properties"][name]["nullable"] != true
    };
    !is_conditional(rule)
        && (field("!has(self.").filter(is_name).is_some_and(is_absent)
            || field("has(self.").is_some_and(is_present))
}

pub fn range(rule: &str) -> Option<(i64, i64)> {
    let (least, most) = rule.strip_prefix("self >= ")?.split_once(" && self <= ")?;
    Some((least.parse().ok()?, most.parse().ok()?))
}

/// Whether it has a `?` outside all strings and brackets. `a || b ? c : d` means `(a || b) ? c : d`,
/// so `a` is no alternative of it.
fn is_conditional(rule: &str) -> bool {
    let (mut chars, mut quote, mut depth) = (rule.chars(), None, 0);
    while let Some(char) = chars.next() {
        match (quote, char) {
            (Some(_), '\\') => _ = chars.next(),
            (Some(open), _) if char == open => quote = None,
            (None, '\'' | '"') => quote = Some(char),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}') => depth -= 1,
            (None, '?') if depth == 0 => return true,
            _ => {}
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rule_may_only_widen() {
        let range = "self >= 1 && self <= 9";
        for (old, new, is_implied) in [
            (range, "self >= 0 && self <= 9", true),
            (range, "self >= 2 && self <= 9", false),
            (range, "self >= 0 && self <= 8", false),
            ("a in [1]", "a in [1, 2]", true),
            ("a in [1, 2]", "a in [1]", false),
            ("a in [1]", "a in [1, 2] && b in [3]", false),
            ("a in [1] && b == [1]", "a in [1] && b == [1, 2]", false),
            ("old", "old || a", true),
            ("old", "old && a", false),
            ("old", "a || old", true),
            ("old", "a && old", false),
            ("old", "old || (a ? b : c)", true),
            ("old", "old || a ? b : c", false),
            ("old", "a ? b : c || old", false),
            ("a ? b : c", "d || a ? b : c", false),
            ("old", r"old || a == '\'?'", true),
            ("old", "old || a == '(' ? b : c", false),
        ] {
            assert_eq!(implies(old, new), is_implied, "{new}");
        }
    }

    #[test]
    fn a_new_rule_must_pass_over_all_that_the_release_stored() {
        let released = json!({
            "properties": {"needed": {}, "optional": {}, "nullable": {"nullable": true}},
            "required": ["needed", "nullable"],
        });
        let current = json!({"properties": {"added": {}, "filled": {"default": 1}}});
        for (rule, is_held) in [
            ("!has(self.added) || a", true),
            ("!has(self.filled) || a", false),
            ("!has(self.optional) || a", false),
            ("!has(self.optional.inner) || a", false),
            ("!has(self.added) || a ? b : c", false),
            ("has(self.needed) || a", true),
            ("has(self.optional) || a", false),
            ("has(self.nullable) || a", false),
            ("has(self.needed) || a ? b : c", false),
        ] {
            assert_eq!(always_held(&released, &current, rule), is_held, "{rule}");
        }
    }
}
