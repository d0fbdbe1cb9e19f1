//! A kind's CustomResourceDefinition: what kube derives, and what all of smartnat's kinds share.

use kube_core::CustomResourceExt;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

/// kube's CRD, with the schema as schemars gives it. kube's own copy has the `required` lists
/// sorted and the bounds as floats, and would show as a change to every installed CRD.
pub fn derive<R: CustomResourceExt + JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let schema = settings.into_generator().into_root_schema_for::<R>();
    let mut crd = json!(R::crd());
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = schema.to_value();
    crd
}

/// Adds the category, the common printer columns and the root's rule about unknown fields.
pub fn complete(mut crd: Value, stores_nodes: bool) -> Value {
    let names = &mut crd["spec"]["names"];
    names["listKind"] = format!("{}List", names["kind"].as_str().unwrap_or_default()).into();
    names["categories"] = json!(["smartnat"]);

    let version = &mut crd["spec"]["versions"][0];
    let ready = ".status.conditions[?(@.type==\"Ready\")]";
    let common = [
        json!({"name": "Ready", "type": "string", "jsonPath": format!("{ready}.status")}),
        json!({"name": "Reason", "type": "string", "jsonPath": format!("{ready}.reason")}),
        json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}),
    ];
    let columns = &mut version["additionalPrinterColumns"];
    let own = columns.as_array().into_iter().flatten().cloned();
    *columns = own.chain(common).collect();

    let schema = &mut version["schema"]["openAPIV3Schema"];
    // A field that was indented too little must reach the reader, which refuses it.
    schema["x-kubernetes-preserve-unknown-fields"] = true.into();
    if let Some(status) = schema["properties"]["status"]["properties"].as_object_mut()
        && !stores_nodes
        // A kind without counters in its type has entries of its own.
        && status.remove("counters").is_some()
    {
        status.remove("nodes");
    }
    simplify(schema);
    crd
}

/// For the kinds that serve no host, and so count no requests.
pub fn remove_request_counters(schema: &mut Value) {
    let Value::Object(fields) = schema else {
        return;
    };
    if fields.contains_key("packetsIn") {
        fields.retain(|name, _| name != "requests" && name != "responses");
    }
    fields.values_mut().for_each(remove_request_counters);
}

/// Removes formats that Kubernetes does not know, and defaults, which it would write into
/// every object.
fn simplify(schema: &mut Value) {
    let Value::Object(keywords) = schema else {
        return;
    };
    for keyword in ["format", "default", "nullable", "title"] {
        keywords.remove(keyword);
    }
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(simplify),
            ("items" | "additionalProperties", schema) => simplify(schema),
            ("description", Value::String(text)) => *text = text.replace('\n', " "),
            _ => {}
        }
    }
}
