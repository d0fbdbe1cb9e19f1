//! Each end against a scripted other: one of a later release, a gateway that asks for too much, and a
//! connector that takes every flow.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustls::{ServerConnection, StreamOwned};
use serde_json::{Value, json};
use smartnat_tests::edge::{Identity, Patch, RawServer, Tls, Upstream, service};
use smartnat_tests::outbound::{Connector, Frame, Home, Key, TunnelLab, Wire, endpoint, site};
use smartnat_tests::{Agent, Netns, V4, eventually_eq, object, scaled};

/// The home's router has its default route there.
const GATEWAY: Ipv4Addr = Ipv4Addr::new(198, 18, 1, 1);
const CLIENT: &str = "198.51.100.7:40000";

/// A real connector, and the gateway's end of its session.
struct Scripted {
    wire: Wire<StreamOwned<ServerConnection, TcpStream>>,
    /// With their serial.
    wishes: Value,
    last_stream: u32,
    connector: Connector,
    home: Home,
    _server: (RawServer, Netns),
}

impl Scripted {
    fn start(objects: &[Value]) -> Self {
        let internet = Netns::new();
        let home = Home::behind(&internet, 1, "home");
        let agent = Agent::new(&internet);
        let key = Key::create(&agent, "home", (GATEWAY, 443), "");
        let (sender, callers) = mpsc::channel();
        let server = RawServer::start(&internet, 443, move |it| drop(sender.send(it)));
        let connector = Connector::new(&home.host, &key.text).serving("home", objects);
        let connector = connector.flag("--carriers", "tcp").spawned();
        let socket = callers
            .recv_timeout(scaled(Duration::from_secs(20)))
            .unwrap();
        let mut wire = Wire::new(StreamOwned::new(tls_of(&agent), socket));
        assert_eq!(wire.hear("hello")["key"], *key.text);

        speak_of_news(&mut wire);
        let offer = json!({
            "pool": "public", "baseDomain": "apps.test", "addresses": [GATEWAY], "httpPort": 80,
            "httpsPort": 443, "hasCertificate": true, "autoAssigns": true, "colour": "red",
        });
        let welcome =
            json!({"account": "home", "key": "first", "offers": [offer], "colour": "red"});
        wire.say("welcome", welcome);
        Self {
            wishes: wire.hear("wishes"),
            wire,
            last_stream: 0,
            connector,
            home,
            _server: (server, internet),
        }
    }

    /// The key of the wish whose claim holds this word.
    fn wish(&self, word: &str) -> String {
        let mut items = self.wishes[1]["items"].as_object().unwrap().iter();
        let found = items.find(|(_, it)| it["claim"].to_string().contains(word));
        found
            .unwrap_or_else(|| panic!("{word} in {}", self.wishes))
            .0
            .clone()
    }

    fn answer(&mut self, answer: &Value) {
        let keys = self.wishes[1]["items"].as_object().unwrap().keys();
        let items = Value::from_iter(keys.map(|it| (it.clone(), answer.clone())));
        let answers = json!({"serial": self.wishes[0], "items": items, "colour": "red"});
        self.wire.say("answers", answers);
    }

    /// Opens a stream, sends `request`, and returns all that comes back. It names `target` wherever an
    /// address fits.
    fn ask(&mut self, wish: &str, target: SocketAddr, request: &str) -> Option<String> {
        self.last_stream += 1;
        let origin = json!({"client": CLIENT, "local": target, "security": "none", "dial": target});
        let open = json!({"wish": wish, "origin": origin, "upstream": target}).to_string();
        let (wire, stream) = (&mut self.wire, self.last_stream);
        wire.send(Frame::Open, stream, open.as_bytes());
        wire.send(Frame::Data, stream, request.as_bytes());
        if !request.ends_with("\r\n\r\n") {
            wire.send(Frame::Finish, stream, &[]);
        }
        wire.rest(stream)
    }
}

/// TLS with the identity that `key create` has made.
fn tls_of(agent: &Agent) -> ServerConnection {
    let stored = fs::read(agent.state_dir().join("edge/acme/tunnel-identity.json")).unwrap();
    let stored: Value = serde_json::from_slice(&stored).unwrap();
    let key = stored["tls.key"].as_str().unwrap().to_owned();
    let params = rcgen::CertificateParams::new(["gateway.test".into()]).unwrap();
    let certificate = params.self_signed(&rcgen::KeyPair::from_pem(&key).unwrap());
    let certificate = certificate.unwrap().pem();
    let mut config = Identity { certificate, key }.server_config();
    config.alpn_protocols = vec![b"smartnat-tunnel".into()];
    ServerConnection::new(Arc::new(config)).unwrap()
}

/// A frame and a message that this release does not know.
fn speak_of_news(wire: &mut Wire<impl std::io::Read + std::io::Write>) {
    wire.send(Frame::Unknown, 0, &[7; 5000]);
    wire.say("weather", json!({"rain": [1]}));
}

/// Dials the real gateway as a connector that speaks the versions from `oldest` to 9.
fn call(lab: &TunnelLab, oldest: u32) -> Wire<Tls> {
    let visitor = lab.gateway.visitor().trusting_anything();
    let socket = visitor.tcp(443).unwrap();
    let tls = visitor.handshake(socket, "gateway.test", &["smartnat-tunnel"]);
    let mut wire = Wire::new(tls.unwrap());
    let hello = json!({
        "version": {"newest": 9, "oldest": oldest}, "key": lab.key.text, "site": "s",
        "connector": "c", "instance": 7, "isTransient": false, "colour": "red",
    });
    wire.say("hello", hello);
    wire
}

/// Asks for a port of each protocol. The key of each wish is its position.
fn publish<const N: usize>(wire: &mut Wire<Tls>, protocols: [&str; N]) -> [SocketAddr; N] {
    let wishes = protocols.iter().enumerate().map(|(key, protocol)| {
        let sources = json!({"only": [format!("{}/32", V4.allowed)]});
        let object = format!("Tunnel default/t{key}");
        let serve =
            json!({"object": object, "mode": "Passthrough", "sources": sources, "colour": "red"});
        let wish = json!({"claim": {"port": protocol}, "serve": serve, "colour": "red"});
        (key.to_string(), wish)
    });
    let items = Value::from_iter(wishes);
    wire.say("wishes", json!([1, {"items": items, "colour": "red"}]));
    let answers = std::iter::repeat_with(|| wire.hear("answers")["items"].take())
        .find(|it| it.as_object().unwrap().len() == N)
        .unwrap();
    std::array::from_fn(|key| {
        let port = answers[key.to_string()]["port"].as_str();
        port.unwrap_or_else(|| panic!("{answers}")).parse().unwrap()
    })
}

fn granted() -> Value {
    json!({"port": "198.18.1.1:20000", "isHeld": true, "servedAs": "any", "colour": "red"})
}

fn get(target: &str, host: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n")
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_connector_works_with_a_gateway_of_a_later_release() {
    let mut gateway = Scripted::start(&endpoint("db"));
    gateway.answer(&granted());
    let port = gateway.connector.port_of("db");
    assert_eq!(port, (GATEWAY, 20_000).into());
    speak_of_news(&mut gateway.wire);
    let wish = gateway.wish("db");
    assert_eq!(gateway.ask(&wish, port, "hello").unwrap(), "home\nhello");

    // The connector asks again once it has a port to remember, and heeds only answers to that.
    while !gateway.wishes.to_string().contains("20000") {
        gateway.wishes = gateway.wire.hear("wishes");
    }
    let refusal = json!({"reason": "TooColourful", "message": "choose grey\nERROR forged"});
    gateway.answer(&json!({"refusal": refusal}));
    let (_, message) = gateway.connector.wait_for("db", "Invalid");
    assert!(message.contains(r"choose grey\nERROR forged"), "{message}");
    assert!(!gateway.connector.log().contains("\nERROR forged"));
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_gateway_reaches_only_the_upstreams_that_the_key_publishes() {
    let internal = json!({"protocol": "http", "domain": "admin.internal", "upstream": {"url": "http://admin:81"}});
    let [unused, _] = endpoint("unused");
    let guarded = site("guarded").with("spec.allowedSources", json!(["192.0.2.0/24"]));
    let mut objects = vec![
        site("blog"),
        guarded,
        unused,
        object("Tunnel", "admin", internal),
    ];
    objects.extend(endpoint("db"));
    objects.extend(service("admin", 81, &[Home::HOST]));
    let mut gateway = Scripted::start(&objects);
    let private = Upstream::start(&gateway.home.host, "private", 81);
    let target = SocketAddr::new(Home::HOST, 81);
    gateway.answer(&granted());
    for name in ["blog", "guarded", "db"] {
        gateway.connector.wait_for(name, "Programmed");
    }
    let [blog, guarded, db, unused] =
        ["blog", "guarded", "\"db\"", "unused"].map(|it| gateway.wish(it));

    let address = target.to_string();
    for wish in [
        &*address,
        "admin.internal",
        "default/admin.internal",
        &unused,
        "",
    ] {
        let request = get("/", "admin.internal");
        assert_eq!(gateway.ask(wish, target, &request), None, "{wish}");
    }
    assert_eq!(gateway.ask(&db, target, "hello").unwrap(), "home\nhello");
    let mut status = |wish: &str, request: String| {
        let response = gateway.ask(wish, target, &request).unwrap_or_default();
        response
            .split(' ')
            .nth(1)
            .map(|it| it.parse::<u16>().unwrap())
    };
    let refused = [
        (&blog, get("/", "admin.internal")),
        (&blog, get("/", &address)),
        (&blog, get("/", "guarded.apps.test")),
        (&blog, get(&format!("http://{address}/"), "blog.apps.test")),
        (&blog, get(&address, &address).replace("GET", "CONNECT")),
        (&guarded, get("/", "guarded.apps.test")),
    ];
    for (wish, request) in refused {
        let status = status(wish, request.clone());
        assert!(
            status.is_none_or(|it| it >= 400),
            "{status:?} for {request}"
        );
    }
    assert_eq!(status(&blog, get("/", "blog.apps.test")), Some(200));
    assert_eq!((private.accepted(), gateway.home.web.requests()), (0, 1));
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_gateway_serves_a_connector_of_a_later_release_unless_that_has_left_its_protocol() {
    let lab = TunnelLab::start();
    let refusal = call(&lab, 9).hear("refused");
    let message = refusal["message"].as_str().unwrap();
    assert!(message.contains("too many releases apart"), "{refusal}");

    let mut wire = call(&lab, 1);
    assert_eq!(wire.hear("welcome")["account"], "home");
    speak_of_news(&mut wire);
    let [port] = publish(&mut wire, ["TCP"]);

    std::thread::scope(|scope| {
        let client = scope.spawn(|| {
            let connection = lab.gateway.net.from(V4.allowed).tcp(port).unwrap();
            connection.echo(b"hello").unwrap();
        });
        let (stream, open) = wire.accept();
        let from: SocketAddr = open["origin"]["client"].as_str().unwrap().parse().unwrap();
        assert_eq!((&open["wish"], from.ip()), (&json!("0"), V4.allowed));
        wire.send(Frame::Data, stream, b"scripted\n");
        let request = wire.take(stream, 5);
        wire.send(Frame::Data, stream, &request);
        client.join().unwrap();
    });
}

/// A real connector would need a socket for each flow.
#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_flood_of_udp_flows_leaves_streams_for_the_accounts_connections() {
    const FLOWS: usize = 12_288;
    let mut lab = TunnelLab::start();
    (lab.gateway.edge).set_flag("--max-connections-per-source", "20000");
    lab.gateway.edge.restart();
    let mut wire = call(&lab, 1);
    let mut protocols = ["UDP"; 9];
    protocols[0] = "TCP";
    let [db, games @ ..] = publish(&mut wire, protocols);
    let client = lab.gateway.net.from(V4.allowed);
    // They stay open, so that each has a port of its own.
    let mut sockets = Vec::new();
    let mut start_flows = || {
        let bind = || UdpSocket::bind((V4.allowed, 0)).unwrap();
        let socket = lab.gateway.net.client.enter(bind);
        for game in games {
            socket.send_to(b"move", game).unwrap();
        }
        sockets.push(socket);
    };
    for _ in 0..FLOWS / games.len() {
        start_flows();
        games.iter().for_each(|_| drop(wire.accept()));
    }

    start_flows();
    eventually_eq("the flows that are refused", games.len() as u64, || {
        let items = lab.gateway.agent.status()["items"].take();
        let drops = items.as_array().unwrap().iter();
        let drops = drops.map(|it| &it["status"]["counters"]["dropped"]["TooManyConnections"]);
        drops.filter_map(Value::as_u64).sum::<u64>()
    });
    let _connection = client.connect(db).unwrap();
    assert_eq!(wire.accept().1["wish"], "0");
}
