//! The lab's own clients and servers, with no edge between them.

use smartnat_tests::edge::{Ca, Dns, Nginx, Pebble, Request, Upstream, Visitor};
use smartnat_tests::{Netns, Run};

#[test]
#[ignore = "needs root, curl, nginx and pebble; run cargo xtask test"]
fn the_clients_and_servers_understand_each_other() {
    let (netns, ca, here) = (Netns::new(), Ca::new(), [127, 0, 0, 1].into());
    let tls = ca.issue(&["a.test"]).server_config();
    let _servers = [
        Upstream::start(&netns, "plain", 80),
        Upstream::start_tls(&netns, "secure", 443, tls),
    ];
    let visitor = Visitor::new(&netns, here, here).trusting(&ca.pem());
    for (url, pod) in [
        ("http://a.test/x?y", "plain"),
        ("https://a.test/x?y", "secure"),
    ] {
        let request = Request::post(url, "text").header("one", "1");
        let second = visitor.http2(url).unwrap().send(request.clone()).unwrap();
        for (reply, version) in [(visitor.send(request), "HTTP/1.1"), (second, "HTTP/2.0")] {
            let seen = reply.seen();
            assert_eq!(
                [
                    &seen.pod,
                    &seen.version,
                    &seen.host,
                    &seen.target,
                    &seen.body
                ],
                [pod, version, "a.test", "/x?y", "text"]
            );
        }
        let mut socket = visitor.http1(url).unwrap();
        assert_eq!(socket.upgrade(url).unwrap().status, 101);
        socket.echo("hello").unwrap();
    }
    assert!(visitor.tls("b.test").is_err());
    let mut curl = netns.command("curl");
    curl.args(["-sS", "--connect-to", "::127.0.0.1:", "https://a.test/"]);
    assert!(curl.arg("--cacert").arg(ca.file()).run().contains("secure"));

    let _nginx = Nginx::start(&netns, 81, "server { listen 81; return 200 nginx; }");
    assert_eq!(visitor.get("http://a.test:81/").text(), "nginx");
    let dns = Dns::start(&netns, here);
    let pebble = Pebble::start(&netns, here, &ca, dns.address);
    assert!(pebble.root().starts_with("-----BEGIN CERTIFICATE"));
}
