//! Writes the reference page from the CRDs' schemas.

use anyhow::{Context, Result};
use serde_json::Value;

pub const PATH: &str = "docs/reference.md";

const HEAD: &str = "\
# Resource reference

Every field of every kind in `smartnat.aureacentral.com/v1alpha1`, as `kubectl explain` shows it.
`cargo xtask crds` writes this page. [Mapping](mapping.md) and [Self-service ports](self-service.md) have examples.
";

/// `list` is what `smartnat crds -o json` prints.
pub fn page(list: &str) -> Result<String> {
    let list: Value = serde_json::from_str(list)?;
    let definitions = list["items"]
        .as_array()
        .context("the CRDs are not a List")?;
    let kinds = definitions
        .iter()
        .map(|it| text(&it["spec"]["names"]["kind"]));
    let links: Vec<_> = kinds
        .map(|kind| format!("[{kind}](#{})", kind.to_lowercase()))
        .collect();
    let mut page = format!("{HEAD}\n{}\n", links.join(" · "));
    // The status fields that are described already, each with its kind.
    let mut described: Vec<(&Value, &str)> = Vec::new();
    for definition in definitions {
        let spec = &definition["spec"];
        let (kind, schema) = (
            text(&spec["names"]["kind"]),
            &spec["versions"][0]["schema"]["openAPIV3Schema"],
        );
        let scope = if spec["scope"] == "Cluster" {
            "Cluster-wide"
        } else {
            "Namespaced"
        };
        page += &format!(
            "\n## {kind}\n\n{} {scope}.\n\n",
            prose(&schema["description"])
        );
        page += "| Field | Type | Meaning |\n|---|---|---|\n";
        page += &fields("spec", &schema["properties"]["spec"]);
        for (name, field) in properties(&schema["properties"]["status"]) {
            let path = format!("status.{name}");
            match described.iter().find(|(earlier, _)| *earlier == field) {
                Some((_, other)) => {
                    let link = format!("[{other}](#{})", other.to_lowercase());
                    page += &format!("| `{path}` | {} | As in {link}. |\n", type_of(field));
                }
                None => {
                    page += &rows(&path, field, false);
                    described.extend(
                        field
                            .get("properties")
                            .or(field.get("items"))
                            .map(|_| (field, kind)),
                    );
                }
            }
        }
    }
    Ok(page)
}

fn fields(path: &str, schema: &Value) -> String {
    let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
    let each = properties(schema).map(|(name, field)| {
        let is_required = path.starts_with("spec") && required.iter().any(|it| it == name);
        rows(&format!("{path}.{name}"), field, is_required)
    });
    each.collect()
}

/// A field's own row, and those of what is inside it.
fn rows(path: &str, schema: &Value, is_required: bool) -> String {
    let mut facts = vec![type_of(schema)];
    facts.extend(is_required.then(|| "required".to_owned()));
    facts.extend(
        schema
            .get("default")
            .map(|default| format!("default `{default}`")),
    );
    facts.extend(schema.get("maxItems").map(|most| format!("at most {most}")));
    let inner = [
        ("", schema),
        ("[]", &schema["items"]),
        (".*", &schema["additionalProperties"]),
    ];
    let inner = inner.map(|(step, schema)| fields(&format!("{path}{step}"), schema));
    format!(
        "| `{path}` | {} | {} |\n{}",
        facts.join(", "),
        prose(&schema["description"]),
        inner.concat()
    )
}

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

fn type_of(schema: &Value) -> String {
    match text(&schema["type"]) {
        "array" => format!("list of {}", type_of(&schema["items"])),
        "object" if schema["additionalProperties"].is_object() => {
            format!("map of {}", type_of(&schema["additionalProperties"]))
        }
        "" if schema["x-kubernetes-int-or-string"] == true => "integer or string".to_owned(),
        "" => "any".to_owned(),
        other => other.to_owned(),
    }
}

fn prose(description: &Value) -> String {
    let words: Vec<_> = text(description).split_whitespace().collect();
    words.join(" ").replace('|', "\\|").replace('<', "&lt;")
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
