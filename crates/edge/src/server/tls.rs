//! Reads a ClientHello, finds its host, and ends TLS or leaves that to the upstream.

use std::future::poll_fn;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::BytesMut;
use jiff::Timestamp;
use rustls::server::{Accepted, AcceptedAlert, Acceptor};
use rustls::{ProtocolVersion, ServerConnection};
use smartnat_core::edge::Mode;
use smartnat_policy::{ClientCertificate, Tls};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use x509_parser::prelude::{GeneralName, X509Name, parse_x509_certificate};

use crate::limits::MAX_HELLO_BYTES;
use crate::proxy::Client;
use crate::reason::{Reason, Refusal};
use crate::remote::ALPN;
use crate::routing::Host;
use crate::shared::Shared;
use crate::wire::socket::Socket;
use crate::wire::tls::TlsStream;

const PLAIN_HTTP_ANSWER: &[u8] = b"HTTP/1.1 400 Bad Request\r\ncontent-length: 23\r\n\
    connection: close\r\n\r\nThis port needs HTTPS.\n";

pub enum Handshake {
    /// With whether it is HTTP/2.
    Http(Socket, bool),
    /// With the bytes that were read and are to be relayed.
    Relay(Arc<Host>, Socket, BytesMut),
    /// With the ClientHello.
    Connector(Socket, BytesMut),
}

/// The error is `None` for a client that left without a word, as a port probe does.
pub async fn accept(
    shared: &Shared,
    client: &mut Client,
    mut socket: Socket,
) -> Result<Handshake, Option<Refusal>> {
    let (accepted, unread) = read_hello(&mut socket).await?;
    if client.port.takes_connectors
        && (accepted.client_hello().alpn()).is_some_and(|mut all| all.any(|it| it == ALPN))
    {
        return Ok(Handshake::Connector(socket, unread));
    }
    let name = accepted
        .client_hello()
        .server_name()
        .map(str::to_ascii_lowercase);
    let name = name.map(|it| Box::<str>::from(it.trim_end_matches('.')));
    let (host, settings, mut config) = {
        let routing = shared.routing.load();
        let host = routing.host(name.as_deref().unwrap_or(""), &client.port.pool);
        let host = host.filter(|it| client.may_reach(it));
        let (settings, config) = &routing.default_tls;
        let (settings, config) = host.map_or((settings, config), |it| (&it.settings, &it.config));
        (host.cloned(), settings.id, config.clone())
    };
    let tls = client.connection.tls.insert(Tls {
        server_name: name,
        ..Tls::default()
    });
    let relayed = host.filter(|it| !it.is_http());
    if let Some(host) = &relayed {
        // The relay refuses a denied source and a closed host, and so they need no handshake.
        let address = client.connection.client.ip();
        let is_admitted = host
            .routes
            .first()
            .is_some_and(|it| it.sources.admits(address));
        if host.spec.mode == Mode::Passthrough || !is_admitted || host.closed.is_some() {
            return Ok(Handshake::Relay(host.clone(), socket, unread));
        }
    }
    drop(unread);

    // Nobody knows what a relay's upstream speaks. But a client that offers one protocol will
    // speak that anyway, and some insist on hearing it confirmed.
    let offers = accepted.client_hello().alpn().filter(|_| relayed.is_some());
    if let Some([only]) = offers.map(Vec::from_iter).as_deref() {
        Arc::make_mut(&mut config).alpn_protocols = vec![only.to_vec()];
    }
    let session = match accepted.into_connection(config) {
        Ok(session) => session,
        Err(failure) => return Err(Some(refuse(&mut socket, failure).await)),
    };
    let mut stream = Box::new(TlsStream::new(socket, session));
    (poll_fn(|cx| stream.poll_handshake(cx)).await).map_err(|it| failed(&it))?;
    let session = stream.session();
    describe(session, tls)?;
    client.settings = Some(settings);
    let is_http2 = session.alpn_protocol() == Some(b"h2");
    Ok(match relayed {
        Some(host) => Handshake::Relay(host, Socket::Other(stream), BytesMut::new()),
        None => Handshake::Http(Socket::Other(stream), is_http2),
    })
}

async fn read_hello(socket: &mut Socket) -> Result<(Accepted, BytesMut), Option<Refusal>> {
    let (mut acceptor, mut bytes) = (Acceptor::default(), BytesMut::new());
    loop {
        bytes.reserve(2048);
        let before = bytes.len();
        if socket.read_buf(&mut bytes).await.unwrap_or(0) == 0 {
            return Err((before > 0).then(|| failed(&"the client left")));
        }
        if bytes[0].is_ascii_uppercase() {
            let _ = socket.write_all(PLAIN_HTTP_ANSWER).await;
            return Err(Some(failed(&"the client speaks plain HTTP")));
        }
        let mut new = &bytes[before..];
        while !new.is_empty() {
            let count = acceptor.read_tls(&mut new).unwrap_or(0);
            if count == 0 || bytes.len() > MAX_HELLO_BYTES {
                return Err(Some(failed(&"the ClientHello is too large")));
            }
        }
        match acceptor.accept() {
            Ok(Some(accepted)) => return Ok((accepted, bytes)),
            Ok(None) => {}
            Err(failure) => return Err(Some(refuse(socket, failure).await)),
        }
    }
}

async fn refuse(
    socket: &mut Socket,
    (error, mut alert): (rustls::Error, AcceptedAlert),
) -> Refusal {
    let mut record = Vec::new();
    let _ = alert.write_all(&mut record);
    let _ = socket.write_all(&record).await;
    failed(&error)
}

fn describe(session: &ServerConnection, tls: &mut Tls) -> Result<(), Refusal> {
    tls.version = match session.protocol_version() {
        Some(ProtocolVersion::TLSv1_2) => "TLSv1.2",
        _ => "TLSv1.3",
    };
    let suite = session.negotiated_cipher_suite();
    tls.cipher_suite = suite.and_then(|it| it.suite().as_str()).unwrap_or("");
    if let Some(leaf) = session.peer_certificates().and_then(|it| it.first()) {
        let certificate = identify(leaf).ok_or(failed(&"the client's certificate is malformed"))?;
        // A resumed session is not verified again.
        if certificate.not_after < Timestamp::now() {
            return Err(failed(&"the client's certificate has expired"));
        }
        tls.client = Some(Box::new(certificate));
    }
    Ok(())
}

fn identify(der: &[u8]) -> Option<ClientCertificate> {
    let (_, parsed) = parse_x509_certificate(der).ok()?;
    let common_name = |name: &X509Name| {
        let first = name.iter_common_name().next();
        first
            .and_then(|it| it.as_str().ok())
            .unwrap_or("")
            .to_owned()
    };
    let base64 = STANDARD.encode(der);
    let lines: Vec<_> = base64
        .as_bytes()
        .chunks(64)
        .map(String::from_utf8_lossy)
        .collect();
    let validity = parsed.validity();
    let mut certificate = ClientCertificate {
        subject: distinguished_name(parsed.subject()),
        common_name: common_name(parsed.subject()),
        issuer: distinguished_name(parsed.issuer()),
        issuer_common_name: common_name(parsed.issuer()),
        serial_number: parsed.serial.to_string(),
        not_before: Timestamp::from_second(validity.not_before.timestamp()).ok()?,
        not_after: Timestamp::from_second(validity.not_after.timestamp()).unwrap_or(Timestamp::MAX),
        pem: format!(
            "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
            lines.join("\n")
        ),
        ..ClientCertificate::default()
    };
    let names = parsed.subject_alternative_name().ok()?;
    for name in names.iter().flat_map(|it| &it.value.general_names) {
        match *name {
            GeneralName::DNSName(it) => certificate.dns_names.push(it.into()),
            GeneralName::RFC822Name(it) => certificate.email_addresses.push(it.into()),
            GeneralName::URI(it) => certificate.uris.push(it.into()),
            _ => {}
        }
    }
    Some(certificate)
}

/// As RFC 4514 and nginx write it. Values are escaped, so that none can pose as another attribute.
fn distinguished_name(name: &X509Name) -> String {
    let registry = x509_parser::objects::oid_registry();
    let mut parts: Vec<_> = (name.iter_attributes())
        .map(|attribute| {
            let kind = x509_parser::objects::oid2abbrev(attribute.attr_type(), registry);
            let mut part = kind.map_or_else(|_| attribute.attr_type().to_string(), str::to_owned);
            part.push('=');
            for &byte in attribute.as_slice() {
                match byte {
                    b',' | b'+' | b'"' | b'\\' | b'<' | b'>' | b';' => {
                        part.extend(['\\', byte.into()])
                    }
                    b' '..=b'~' => part.push(byte.into()),
                    _ => part.push_str(&format!("\\{byte:02X}")),
                }
            }
            part
        })
        .collect();
    parts.reverse();
    parts.join(",")
}

fn failed(why: &dyn ToString) -> Refusal {
    Reason::HandshakeFailed.because(why.to_string())
}
