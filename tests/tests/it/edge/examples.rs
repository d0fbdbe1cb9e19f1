//! Every file of `examples/edge`, with real requests.

use std::fs;

use smartnat_tests::edge::{EdgeLab, Request};
use smartnat_tests::{Config, Lab, Mode, V4, to_yaml};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/edge");

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn they_work_from_files() {
    let mut lab = EdgeLab::new(Lab::new(Mode::Auto));
    let files = fs::read_dir(FOLDER).unwrap();
    let texts =
        files.map(|file| format!("---\n{}", fs::read_to_string(file.unwrap().path()).unwrap()));
    let secret = lab.ca.issue(&["www.example.com"]).secret("www-tls");
    let config = Config::new(&(texts.collect::<String>() + &to_yaml(&[secret])));
    lab.agent.set_flag("--config", config.path());
    lab.edge.set_flag("--config", config.path());
    let lab = lab.started();
    for name in ["public", "my-app", "www-example-com", "guard", "www"] {
        lab.wait_for_ready(name);
    }

    let url = lab.agent.status_of("my-app")["url"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(url, "https://my-app.apps.example.com");
    assert_eq!(lab.visitor().trusting_anything().get(&url).pod(), "a");

    let (office, outside) = (lab.visitor(), lab.from(V4.denied));
    let home = outside.get("https://www.example.com/");
    assert_eq!([home.pod(), home.header("x-frame-options")], ["a", "DENY"]);
    assert_eq!(outside.get("https://www.example.com/api/users").pod(), "b");
    let admin = Request::get("https://www.example.com/admin");
    assert_eq!(
        [office, outside].map(|it| it.send(admin.clone()).status),
        [200, 403]
    );
}
