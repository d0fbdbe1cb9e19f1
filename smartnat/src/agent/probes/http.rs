//! The request of an HTTP probe, and what its answer means.

use std::net::SocketAddr;

use httparse::{EMPTY_HEADER, Response, Status};
use smartnat_core::health::Failure;

const MAX_INTERIM_RESPONSES: usize = 8;
const MAX_INTERIM_HEADERS: usize = 64;

/// `path` has only visible ASCII, which the reader of a Mapping has checked.
pub fn request(backend: SocketAddr, path: &str) -> String {
    let version = env!("CARGO_PKG_VERSION");
    format!(
        "GET {path} HTTP/1.1\r\nHost: {backend}\r\nUser-Agent: smartnat-probe/{version}\r\n\
         Accept: */*\r\nConnection: close\r\n\r\n"
    )
}

/// `None` until `answer` has the whole status line of a final response. What follows that line does
/// not matter.
pub fn judge(mut answer: &[u8]) -> Option<Result<(), Failure>> {
    for _ in 0..=MAX_INTERIM_RESPONSES {
        let mut headers = [EMPTY_HEADER; MAX_INTERIM_HEADERS];
        let mut response = Response::new(&mut headers);
        let parsed = response.parse(answer);
        match (response.reason.and(response.code), parsed) {
            (Some(200..=399), _) => return Some(Ok(())),
            // An interim response, such as 103 Early Hints.
            (Some(100 | 102..=199), Ok(Status::Complete(length))) => answer = &answer[length..],
            (Some(100 | 102..=199) | None, Ok(_)) => return None,
            (Some(code), _) => return Some(Err(Failure::Status(code))),
            (None, Err(_)) => return Some(Err(Failure::NotHttp)),
        }
    }
    Some(Err(Failure::NotHttp))
}
