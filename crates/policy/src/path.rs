//! Path normalisation. Servers disagree about `%2F`, backslashes and `..;`, so a path is refused
//! if one of them could make it leave the folder that guards and routes saw.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// Whether `raw` is its own normal form.
pub fn is_plain(raw: &str) -> bool {
    let mut previous = 0;
    raw.bytes().all(|byte| {
        let is_plain = match byte {
            b'%' | b'\\' | 0 => false,
            b'/' | b'.' => previous != b'/',
            _ => true,
        };
        previous = byte;
        is_plain
    })
}

/// Resolves the segments `.` and `..`, also where they are escaped. All other bytes stay.
pub fn resolve_dots(raw: &str) -> Result<Cow<'_, str>, &'static str> {
    let segments = || raw.split('/').skip(1);
    if segments().all(|segment| dots(segment).is_none()) {
        return Ok(Cow::Borrowed(raw));
    }
    let mut kept = Vec::new();
    let mut ends_in_dots = false;
    for segment in segments() {
        let dots = dots(segment);
        ends_in_dots = dots.is_some();
        match dots {
            None => kept.push(segment),
            Some(1) => {}
            // Repeated slashes count as one, so empty segments are no level.
            Some(_) => {
                while kept
                    .pop()
                    .ok_or("the path climbs above the root")?
                    .is_empty()
                {}
            }
        }
    }
    if ends_in_dots {
        kept.push("");
    }
    Ok(Cow::Owned(format!("/{}", kept.join("/"))))
}

/// Decodes once, and merges slashes and backslashes. Any dot segment that is left is refused.
pub fn decode(raw: &str) -> Result<Vec<u8>, &'static str> {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if !raw.split('%').skip(1).all(is_escape) {
        return Err("the path has a % without two hexadecimal digits");
    }
    let mut path = Vec::with_capacity(raw.len());
    for byte in percent_decode_str(raw) {
        match byte {
            0 => return Err("the path has a NUL"),
            b'/' | b'\\' if path.last() == Some(&b'/') => {}
            b'\\' => path.push(b'/'),
            _ => path.push(byte),
        }
    }
    let is_dots = |segment: &[u8]| {
        matches!(
            segment,
            [b'.'] | [b'.', b'.'] | [b'.', b';', ..] | [b'.', b'.', b';', ..]
        )
    };
    if path.split(|byte| *byte == b'/').any(is_dots) {
        return Err("the path hides a dot segment");
    }
    Ok(path)
}

/// Decodes only the escapes that mean the same as their character (RFC 3986, 6.2.2.2).
pub fn decode_unreserved(raw: &str) -> String {
    let mut pieces = raw.split('%');
    let mut path = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece
            .get(..2)
            .and_then(|hex| u8::from_str_radix(hex, 16).ok())
        {
            Some(byte) if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => {
                path.push(byte.into());
                path.push_str(&piece[2..]);
            }
            _ => path.extend(["%", piece]),
        }
    }
    path
}

fn dots(segment: &str) -> Option<usize> {
    let mut count = 0;
    for byte in percent_decode_str(segment) {
        if byte != b'.' || count == 2 {
            return None;
        }
        count += 1;
    }
    (count > 0).then_some(count)
}
