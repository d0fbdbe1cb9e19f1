//! Compresses a response frame by frame, so that a stream of events is not held back.

use std::io::{self, Write};
use std::mem;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use http::header::{ACCEPT_RANGES, CONTENT_ENCODING, CONTENT_LENGTH, ETAG, VARY};
use http::{HeaderMap, HeaderValue};
use smartnat_policy::Encoding;

use crate::wire::channel::Frame;
use crate::wire::headers::has_token;

const LEVEL: Compression = Compression::new(3);

pub struct Compressor {
    encoder: Encoder,
    /// They follow the end of the compressed data.
    pub trailers: Option<Frame>,
}

enum Encoder {
    Gzip(GzEncoder<Vec<u8>>),
    Deflate(ZlibEncoder<Vec<u8>>),
}

impl Compressor {
    /// Also makes the headers describe the compressed body.
    pub fn new(encoding: Encoding, headers: &mut HeaderMap) -> Self {
        let (name, encoder) = match encoding {
            Encoding::Gzip => ("gzip", Encoder::Gzip(GzEncoder::new(Vec::new(), LEVEL))),
            Encoding::Deflate => (
                "deflate",
                Encoder::Deflate(ZlibEncoder::new(Vec::new(), LEVEL)),
            ),
        };
        headers.insert(CONTENT_ENCODING, HeaderValue::from_static(name));
        headers.remove(CONTENT_LENGTH);
        headers.remove(ACCEPT_RANGES);
        if !(headers.get_all(VARY).iter()).any(|it| has_token(it, "accept-encoding")) {
            headers.append(VARY, HeaderValue::from_static("Accept-Encoding"));
        }
        // A strong validator promises the same bytes.
        if let Some(tag) = headers.get_mut(ETAG)
            && !tag.as_bytes().starts_with(b"W/")
            && let Ok(weak) = HeaderValue::try_from([b"W/", tag.as_bytes()].concat())
        {
            *tag = weak;
        }
        let trailers = None;
        Self { encoder, trailers }
    }

    pub fn compress(&mut self, frame: Frame) -> io::Result<Frame> {
        macro_rules! step {
            ($encoder:ident) => {{
                $encoder.write_all(frame.data())?;
                match frame.is_end() {
                    true => $encoder.try_finish()?,
                    false => $encoder.flush()?,
                }
                mem::take($encoder.get_mut()).into()
            }};
        }
        let data = match &mut self.encoder {
            Encoder::Gzip(encoder) => step!(encoder),
            Encoder::Deflate(encoder) => step!(encoder),
        };
        Ok(match frame {
            Frame::Data(_) => Frame::Data(data),
            Frame::Last(_) => Frame::Last(data),
            Frame::Trailers(_) => {
                self.trailers = Some(frame);
                Frame::Data(data)
            }
        })
    }
}
