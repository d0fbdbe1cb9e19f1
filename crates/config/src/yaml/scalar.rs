//! The type of a scalar that has no quotes, by the rules of YAML 1.1 that kubectl follows.

use serde_json::Value;

pub fn resolve(text: &str) -> Value {
    match text {
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "y" | "Y" | "on" | "On" | "ON" => {
            true.into()
        }
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "n" | "N" | "off" | "Off" | "OFF" => {
            false.into()
        }
        _ => number(text).unwrap_or_else(|| text.into()),
    }
}

fn number(text: &str) -> Option<Value> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    let text = text.replace('_', "");
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    let sign = if text.starts_with('-') { "-" } else { "+" };
    let integer = i64::from_str_radix(&format!("{sign}{digits}"), radix).map(Value::from);
    let float = || text.parse::<f64>().ok().filter(|it| it.is_finite());
    integer.ok().or_else(|| float().map(Value::from))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn scalars_get_the_types_that_kubectl_gives_them() {
        for (text, expected) in [
            ("80", json!(80)),
            ("-1_000", json!(-1000)),
            ("0644", json!(420)),
            ("0x1f", json!(31)),
            ("0.5", json!(0.5)),
            ("1e3", json!(1000.0)),
            ("Off", json!(false)),
            ("oFF", json!("oFF")),
            ("-inf", json!("-inf")),
            ("10.0.0.1", json!("10.0.0.1")),
            ("20000-29999", json!("20000-29999")),
            ("500m", json!("500m")),
        ] {
            assert_eq!(super::resolve(text), expected, "{text}");
        }
    }
}
