//! A blocking HTTP/1.1 client that sends any bytes, and reads a reply piece by piece.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};

use ::http::{HeaderMap, HeaderName, HeaderValue};

use super::message::{Reply, Request, Url};

/// A TCP connection, with or without TLS.
pub trait Transport: Read + Write + Send {}

impl<T: Read + Write + Send> Transport for T {}

pub struct Http1 {
    pub stream: BufReader<Box<dyn Transport>>,
}

impl Http1 {
    pub fn over(stream: impl Transport + 'static) -> Self {
        Self {
            stream: BufReader::new(Box::new(stream)),
        }
    }

    pub fn send(&mut self, request: impl Into<Request>) -> io::Result<Reply> {
        let request = request.into();
        let written = self.start(&request);
        // A server may answer and close before it has read the whole request.
        let reply = match request.method.as_str() {
            "HEAD" => self.head(),
            _ => self.reply(),
        };
        reply.map_err(|error| written.err().unwrap_or(error))
    }

    /// Writes the request. It gets `Host` and `Content-Length` unless it has its own.
    pub fn start(&mut self, request: &Request) -> io::Result<()> {
        let url = Url::parse(&request.url);
        let has = |name| (request.headers.iter()).any(|(it, _)| it.eq_ignore_ascii_case(name));
        let mut head = format!("{} {} HTTP/1.1\r\n", request.method, url.target);
        if !has("host") {
            head += &format!("Host: {}\r\n", url.authority);
        }
        for (name, value) in &request.headers {
            head += &format!("{name}: {value}\r\n");
        }
        if !request.body.is_empty() && !has("content-length") && !has("transfer-encoding") {
            head += &format!("Content-Length: {}\r\n", request.body.len());
        }
        self.write([head.as_bytes(), b"\r\n", &request.body].concat())
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.stream.get_mut().write_all(bytes.as_ref())?;
        self.stream.get_mut().flush()
    }

    /// The next reply, which may be an interim one, with all of its body.
    pub fn reply(&mut self) -> io::Result<Reply> {
        let mut reply = self.head()?;
        if matches!(reply.status, 100..200 | 204 | 304) {
            return Ok(reply);
        }
        if reply.header("transfer-encoding") == "chunked" {
            while let Some(chunk) = self.chunk()? {
                reply.body.extend(chunk);
            }
            reply.trailers = self.fields()?;
        } else if let Ok(length) = reply.header("content-length").parse() {
            reply.body = self.bytes(length)?;
        } else {
            self.stream.read_to_end(&mut reply.body)?;
        }
        Ok(reply)
    }

    /// The next reply, with its body left unread.
    pub fn head(&mut self) -> io::Result<Reply> {
        let line = self.line()?;
        let status = line.split(' ').nth(1).and_then(|it| it.parse().ok());
        Ok(Reply {
            status: status.ok_or_else(|| io::Error::other(format!("no status in {line:?}")))?,
            headers: self.fields()?,
            ..Reply::default()
        })
    }

    /// `None` is the last one, which the trailers follow.
    pub fn chunk(&mut self) -> io::Result<Option<Vec<u8>>> {
        let length = usize::from_str_radix(&self.line()?, 16).map_err(io::Error::other)?;
        if length == 0 {
            return Ok(None);
        }
        let chunk = self.bytes(length)?;
        self.line()?;
        Ok(Some(chunk))
    }

    pub fn bytes(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.stream.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// Asks for a WebSocket. An [`Upstream`](super::Upstream) then echoes every byte.
    pub fn upgrade(&mut self, url: &str) -> io::Result<Reply> {
        self.send(
            Request::get(url)
                .header("Connection", "Upgrade")
                .header("Upgrade", "websocket")
                .header("Sec-WebSocket-Version", "13")
                .header("Sec-WebSocket-Key", "c2l4dGVlbiBieXRlcyBvaw=="),
        )
    }

    /// Fails unless the same bytes come back.
    pub fn echo(&mut self, text: &str) -> io::Result<()> {
        self.write(text)?;
        match self.bytes(text.len())? {
            bytes if bytes == text.as_bytes() => Ok(()),
            bytes => Err(io::Error::other(format!("{text:?} became {bytes:?}"))),
        }
    }

    /// Waits for the peer to close. False if it sends something, or the read times out.
    pub fn is_closed(&mut self) -> bool {
        match self.stream.fill_buf() {
            Ok(bytes) => bytes.is_empty(),
            Err(error) => !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut),
        }
    }

    fn fields(&mut self) -> io::Result<HeaderMap> {
        let mut fields = HeaderMap::new();
        while let Some((name, value)) = self.line()?.split_once(':') {
            fields.append(
                HeaderName::try_from(name).map_err(io::Error::other)?,
                HeaderValue::try_from(value.trim()).map_err(io::Error::other)?,
            );
        }
        Ok(fields)
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.stream.read_line(&mut line)?;
        let line = line.strip_suffix("\r\n").ok_or(ErrorKind::UnexpectedEof)?;
        Ok(line.to_owned())
    }
}
