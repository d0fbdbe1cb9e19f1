//! The cookie that ties a client to one pod.

use http::header::COOKIE;
use http::{HeaderMap, HeaderValue};
use smartnat_api::route::AffinityCookie;

/// The id of the pod that a request's cookie names.
pub fn preferred_pod(cookie: &AffinityCookie, headers: &HeaderMap) -> Option<u64> {
    let lines = headers.get_all(COOKIE).into_iter();
    let mut pairs = lines.flat_map(|it| it.as_bytes().split(|byte| *byte == b';'));
    pairs.find_map(|pair| {
        let value = pair.trim_ascii().strip_prefix(cookie.name.as_bytes())?;
        u64::from_str_radix(str::from_utf8(value.strip_prefix(b"=")?).ok()?, 16).ok()
    })
}

pub fn set_cookie(cookie: &AffinityCookie, pod: u64, is_secure: bool) -> Option<HeaderValue> {
    let attributes = cookie.attributes.split(';').map(str::trim);
    let mut parts = vec![format!("{}={pod:016x}", cookie.name)];
    parts.extend(attributes.filter(|it| !it.is_empty()).map(str::to_owned));
    if is_secure && !parts.iter().any(|it| it == "Secure") {
        parts.push("Secure".into());
    }
    HeaderValue::try_from(parts.join("; ")).ok()
}
