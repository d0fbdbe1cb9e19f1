use serde_json::{Value, json};

const CONTAINER: &str = "/spec/template/spec/containers/0";

fn objects() -> [Value; 2] {
    let container = json!({
        "name": "main",
        "args": ["run", "--mode=tc"],
        "env": [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "ports": [{"containerPort": 8443}, {"containerPort": 53}, {"containerPort": 53}],
        "resources": {"requests": {"cpu": "10m", "memory": "1Mi"}},
    });
    let pod = json!({"metadata": {"labels": {"a.b/c": "d"}}, "spec": {"containers": [container]}});
    [
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "agent"},
            "spec": {"template": pod}}),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "agent"},
            "spec": {"ports": [{"name": "http", "port": 80, "targetPort": "http"}]}}),
    ]
}

fn applied(kube_spec: &Value) -> Result<[Value; 2], String> {
    let mut objects = objects();
    super::apply(kube_spec, &mut objects).map_err(|it| format!("{}: {}", it.path, it.message))?;
    Ok(objects)
}

fn patched(path: &str, value: Value) -> Result<Value, String> {
    let patches = json!([{"path": path, "value": value}]);
    let overlay = json!({"kind": "DaemonSet", "name": "agent", "patches": patches});
    applied(&json!({"overlays": [overlay]})).map(|[workload, _]| workload)
}

#[test]
fn settings_merge_with_what_is_there() {
    assert_eq!(applied(&Value::Null).unwrap(), objects());
    let secret = json!({"secretKeyRef": {"localObjectReference": {"name": "s"}, "key": "k"}});
    let [workload, service] = applied(&json!({
        "deployment": {
            "pod_annotations": {"a": "b"},
            "env": [{"name": "B", "valueFrom": secret}, {"name": "A", "value": "1"}],
            "resources": {"requests": {"cpu": 1}},
            "strategy": {"type": "OnDelete"},
        },
        "service": {"type": "NodePort", "ports": [{"port": 80, "nodePort": 30080}, {"name": "b", "port": 81}]},
    }))
    .unwrap();
    let container = workload.pointer(CONTAINER).unwrap();
    let secret = json!({"secretKeyRef": {"name": "s", "key": "k"}});
    assert_eq!(
        container["env"],
        json!([{"name": "A", "value": "1"}, {"name": "B", "valueFrom": secret}])
    );
    assert_eq!(
        container["resources"],
        json!({"requests": {"cpu": "1", "memory": "1Mi"}})
    );
    assert_eq!(
        workload["spec"]["template"]["metadata"]["annotations"],
        json!({"a": "b"})
    );
    assert_eq!(
        workload["spec"]["updateStrategy"],
        json!({"type": "OnDelete"})
    );
    let http = json!({"name": "http", "port": 80, "targetPort": "http", "nodePort": 30080});
    assert_eq!(
        service["spec"],
        json!({"type": "NodePort", "ports": [http, {"name": "b", "port": 81}]})
    );
}

#[test]
fn a_patch_sets_replaces_appends_and_deletes() {
    let cases = [
        (
            "ports.[containerPort:8443].hostPort",
            json!(1),
            "/ports/0/hostPort",
            json!(1),
        ),
        ("ports[2].name", json!("b"), "/ports/2/name", json!("b")),
        (
            "args.[:--mode=tc]",
            json!("-v"),
            "/args",
            json!(["run", "-v"]),
        ),
        ("args.[:run]", Value::Null, "/args", json!(["--mode=tc"])),
        ("args", json!("a: b"), "/args/2", json!("a: b")),
        ("args", json!(["x"]), "/args", json!(["x"])),
        ("env.[-1]", json!("name: B"), "/env/1", json!({"name": "B"})),
        (
            "env.[name:A].value",
            json!("a: b\n"),
            "/env/0/value",
            json!("a: b\n"),
        ),
        (
            "lifecycle",
            json!("a: b\n"),
            "/lifecycle",
            json!({"a": "b"}),
        ),
        ("resources.requests", Value::Null, "/resources", json!({})),
    ];
    for (path, value, pointer, expected) in cases {
        let workload = patched(
            &format!("spec.template.spec.containers.[name:main].{path}"),
            value,
        );
        let pointer = format!("{CONTAINER}{pointer}");
        assert_eq!(
            workload.unwrap().pointer(&pointer),
            Some(&expected),
            "{path}"
        );
    }
    let workload = patched(r"spec.template.metadata.labels.a\.b/c", json!("e")).unwrap();
    assert_eq!(
        workload["spec"]["template"]["metadata"]["labels"],
        json!({"a.b/c": "e"})
    );
}

#[test]
fn a_path_that_matches_nothing_is_named() {
    for (end, why) in [
        ("[name:a.b].image", "no item is [name:a.b]"),
        ("[0].livenessProbe.port", "there is no field livenessProbe"),
        ("[0].args.[:nothing]", "no item is [:nothing]"),
        ("[0].ports.[containerPort:53].name", "several items"),
        ("image", "follows a list"),
        ("[0].name.first", "follows a plain value"),
        ("[0].name.[0]", "not a list"),
        ("[-1].name", "no item is [-1]"),
        ("[name:main", "not closed"),
        ("[main]", "write a selector"),
        ("[0]é", "a dot must follow"),
        ("[0]..name", "a step is empty"),
    ] {
        let path = format!("spec.template.spec.containers.{end}");
        let error = patched(&path, json!(1)).unwrap_err();
        let start = format!("overlays[0].patches[0].path: \"{path}\"");
        assert!(error.starts_with(&start) && error.contains(why), "{error}");
    }
    assert!(patched("spec.paused", Value::Null).is_err());
}

#[test]
fn a_setting_that_would_do_nothing_is_refused() {
    let overlay = json!({"kind": "DaemonSet", "name": "agnet", "patches": [{"path": "spec.x"}]});
    for (kube_spec, expected) in [
        (json!([]), ""),
        (json!({"deploymnet": {}}), "deploymnet: "),
        (
            json!({"deployment": {"replicaCount": 2}}),
            "deployment.replicaCount: a DaemonSet",
        ),
        (
            json!({"deployment": {"env": [{"value": "a"}]}}),
            "deployment.env[0]: has no name",
        ),
        (
            json!({"deployment": {"env": [{"name": "A", "value": 1}]}}),
            "deployment.env[0]: invalid type",
        ),
        (
            json!({"deployment": {"tolerations": [{"kye": "a"}]}}),
            "deployment.tolerations[0].kye: ",
        ),
        (json!({"service": {"type": "nodeport"}}), "service.type: "),
        (
            json!({"overlays": [overlay]}),
            "\"spec.x\" matches nothing; there is apps/v1 DaemonSet agent",
        ),
    ] {
        let error = applied(&kube_spec).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
