//! The controller's requests and the double's answers, against Headscale's own API description.

use std::collections::BTreeSet;
use std::{env, fs};

use serde_json::Value;
use smartnat_tests::Dialect;

const VARIABLE: &str = "SMARTNAT_TEST_HEADSCALE_SWAGGER";
/// All that the client has.
const OPERATIONS: usize = 13;

#[test]
#[ignore = "needs root, Kubernetes and Headscale's swagger file; run cargo xtask test"]
fn requests_and_answers_match_the_description() {
    let file = fs::read(env::var_os(VARIABLE).expect(VARIABLE)).expect(VARIABLE);
    let api: Value = serde_json::from_slice(&file).unwrap();
    let exchanges = [
        super::keys::life_of_keys(),
        super::policy::life_of_a_policy(Dialect::Rpc),
        super::sites::life_of_sites(),
        super::gateways::life_of_gateways(),
    ];
    let mut seen = BTreeSet::new();
    for exchange in exchanges.concat() {
        let path = match exchange.path.strip_prefix("/api/v1/node/") {
            Some(rest) => {
                let action = rest.trim_start_matches(|it: char| it.is_ascii_digit());
                format!("/api/v1/node/{{nodeId}}{action}")
            }
            None => exchange.path.split('?').next().unwrap().into(),
        };
        let operation = &api["paths"][&path][exchange.method.to_lowercase()];
        assert!(operation.is_object(), "{exchange:?}");
        if let Some((name, _)) = exchange
            .path
            .split_once('?')
            .and_then(|it| it.1.split_once('='))
        {
            assert_eq!(
                super::entry(&operation["parameters"], "name", name)["in"],
                "query"
            );
        }
        let body = super::entry(&operation["parameters"], "in", "body");
        assert_eq!(body.is_null(), exchange.request.is_null(), "{exchange:?}");
        check(&api, &body["schema"], &exchange.request, &path);
        let response = match exchange.status {
            200 => "200",
            // Plain text, from in front of the API.
            401 => continue,
            _ => "default",
        };
        let answer = serde_json::from_str(&exchange.answer).unwrap();
        check(
            &api,
            &operation["responses"][response]["schema"],
            &answer,
            &path,
        );
        seen.insert((exchange.method, path));
    }
    assert_eq!(seen.len(), OPERATIONS, "{seen:?}");
}

/// Null stands for a message that is not set.
fn check(api: &Value, schema: &Value, value: &Value, place: &str) {
    if let Some(reference) = schema["$ref"].as_str() {
        return check(api, api.pointer(&reference[1..]).unwrap(), value, place);
    }
    let fits = match (value, schema["type"].as_str(), schema["format"].as_str()) {
        (Value::Null, ..) | (Value::Bool(_), Some("boolean"), _) => true,
        (Value::Number(_), Some("integer"), _) | (Value::String(_), Some("string"), None) => true,
        (Value::String(text), _, Some("uint64")) => text.parse::<u64>().is_ok(),
        (Value::String(text), _, Some("date-time")) => text.parse::<jiff::Timestamp>().is_ok(),
        (Value::Array(items), Some("array"), _) => {
            (items.iter()).for_each(|item| check(api, &schema["items"], item, place));
            true
        }
        (Value::Object(fields), Some("object"), _) => fields.iter().all(|(name, field)| {
            check(
                api,
                &schema["properties"][name],
                field,
                &format!("{place}.{name}"),
            );
            schema["properties"][name].is_object()
        }),
        _ => false,
    };
    assert!(fits, "{place}: {value} does not fit {schema}");
}
