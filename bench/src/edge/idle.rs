//! The edge's memory for each TLS connection that has made one request and then idles.

use std::io::{Read, Write};

use anyhow::{Result, ensure};
use smartnat_tests::V4;
use smartnat_tests::edge::{EdgeLab, Http1, Patch, Tls, http_tunnel};

use super::HOST;

/// From each source, and so within `--max-connections-per-source`.
const CONNECTIONS: u64 = 4000;

pub fn measure(is_quick: bool) -> Result<String> {
    let count = CONNECTIONS / if is_quick { 4 } else { 1 };
    let lab = EdgeLab::start();
    let tunnel = http_tunnel("idle", HOST, "web").with("spec.tlsTermination.secretName", "tls");
    lab.apply(&[tunnel, lab.ca.issue(&[HOST]).secret("tls")]);

    // All stay open, so that the second kind reuses no memory of the first.
    let mut open = Vec::new();
    let mut each_kib = |source, protocol| {
        let (visitor, before) = (lab.from(source), lab.edge.heap_kib());
        for _ in 0..count {
            let tls = visitor.handshake(visitor.tcp(443)?, HOST, &[protocol])?;
            open.push(if protocol == "h2" {
                http2(tls)
            } else {
                http1(tls)
            }?);
        }
        anyhow::Ok(lab.edge.heap_kib().saturating_sub(before) as f64 / count as f64)
    };
    let (first, second) = (
        each_kib(V4.allowed, "http/1.1")?,
        each_kib(V4.denied, "h2")?,
    );
    let held = lab.edge.metric("smartnat_edge_connections", &[]);
    ensure!(
        held >= open.len() as f64 && lab.requests() == open.len(),
        "of {} connections, the edge holds {held} and has served {}",
        open.len(),
        lab.requests()
    );
    Ok(format!(
        "memory for each of {count} idle TLS connections: {first:.1} KiB in HTTP/1.1, \
         {second:.1} in HTTP/2 (goal: under 40)"
    ))
}

fn http1(tls: Tls) -> Result<Http1> {
    let mut connection = Http1::over(tls);
    connection.send(&format!("https://{HOST}/"))?;
    Ok(connection)
}

/// By hand, since the lab's client has a thread for each connection.
fn http2(mut tls: Tls) -> Result<Http1> {
    const DATA: u8 = 0;
    const HEADERS: u8 = 1;
    const SETTINGS: u8 = 4;
    const END_STREAM: u8 = 1;
    const END_HEADERS: u8 = 4;
    const ACK: u8 = 1;
    let frame = |kind, flags, stream, payload: &[u8]| {
        [
            &[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream],
            payload,
        ]
        .concat()
    };
    // GET, https and / from HPACK's static table, and then the authority.
    let fields = [&[0x82, 0x87, 0x84, 0x01, HOST.len() as u8], HOST.as_bytes()].concat();
    let opening = [
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
        frame(SETTINGS, 0, 0, &[]),
        frame(HEADERS, END_STREAM | END_HEADERS, 1, &fields),
    ];
    tls.write_all(&opening.concat())?;
    loop {
        let mut head = [0; 9];
        tls.read_exact(&mut head)?;
        let length = u32::from_be_bytes([0, head[0], head[1], head[2]]);
        tls.read_exact(&mut vec![0; length as usize])?;
        match (head[3], head[4]) {
            (SETTINGS, 0) => tls.write_all(&frame(SETTINGS, ACK, 0, &[]))?,
            (DATA | HEADERS, flags) if flags & END_STREAM != 0 => return Ok(Http1::over(tls)),
            _ => {}
        }
    }
}
