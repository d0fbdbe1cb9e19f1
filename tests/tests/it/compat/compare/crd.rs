//! Lists of Kubernetes objects in which there may be CustomResourceDefinitions.

use serde_json::Value;

use super::json::{changed, without};
use super::schema::tightened;

/// Every released object must be there with its values, and every schema be no tighter.
#[track_caller]
pub fn breaks(released: &[Value], current: &[Value]) -> Vec<String> {
    assert!(!released.is_empty(), "the release has no objects");
    let outline = |objects: &[Value]| without(objects.into(), &["openAPIV3Schema", "storage"]);
    let mut breaks = changed("", &outline(released), &outline(current));
    for (name, old) in schemas(released) {
        let new = schemas(current).find(|(other, _)| *other == name);
        breaks.extend(new.iter().flat_map(|(_, new)| tightened(&name, old, new)));
    }
    breaks
}

fn schemas(objects: &[Value]) -> impl Iterator<Item = (String, &Value)> {
    objects.iter().flat_map(|object| {
        let versions = object["spec"]["versions"].as_array().into_iter().flatten();
        versions.map(|version| {
            let name = [&object["metadata"]["name"], &version["name"]];
            let name = name.map(|it| it.as_str().unwrap()).join("/");
            (name, &version["schema"]["openAPIV3Schema"])
        })
    })
}

#[test]
fn a_definition_keeps_its_names_scope_versions_columns_and_fields() {
    let released = serde_json::json!({
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "mappings"},
        "spec": {"names": {"shortNames": ["map"]}, "scope": "Namespaced", "versions": [{
            "name": "v1",
            "served": true,
            "additionalPrinterColumns": [{"name": "Ready", "jsonPath": ".status.ready"}],
            "schema": {"openAPIV3Schema": {"properties": {"ports": {"description": "Text"}}}},
        }]},
    });
    let count = |from, to| {
        let current = serde_json::from_str(&released.to_string().replace(from, to)).unwrap();
        breaks(std::slice::from_ref(&released), &[current]).len()
    };
    assert_eq!(count("Text", "Other text"), 0);
    assert_eq!(count("true", "false"), 1);
    for word in ["mappings", "Namespaced", "v1", "Ready", ".status", "ports"] {
        assert_eq!(count(word, "other"), 1, "{word}");
    }
    assert_eq!(count(r#"["map"]"#, "[]"), 1);
}
