//! What an action is, and what it is given.

use http::{HeaderMap, HeaderName, HeaderValue, response};

use crate::connection::Scope;
use crate::environment::{BoxFuture, Io};
use crate::expr::Facts;
use crate::request::Request;
use crate::state::{LateHeader, Merge, State};
use crate::value::{Eval, Value};
use crate::verdict::Verdict;

/// An error denies the request.
pub trait Action: Send + Sync {
    fn run(&self, run: &mut Run) -> Eval<Verdict>;
}

pub trait IoAction: Send + Sync {
    fn run<'a>(&'a self, run: &'a mut Run, io: &'a mut dyn Io) -> BoxFuture<'a, Eval<Verdict>>;
}

pub enum Body {
    Plain(Box<dyn Action>),
    WithIo(Box<dyn IoAction>),
    /// It has had its effect before any connection.
    Setting,
}

pub struct Run<'a> {
    pub scope: Scope<'a>,
    pub message: Message<'a>,
    pub state: &'a mut State,
    pub document: u64,
    /// Whether any expression of the document reads what actions record.
    pub records: bool,
}

pub enum Message<'a> {
    Connection,
    Request(&'a mut Request),
    /// A request that has been forwarded.
    Served(&'a Request),
    Response(&'a Request, &'a mut response::Parts),
}

impl Body {
    pub fn plain(action: impl Action + 'static) -> Self {
        Self::Plain(Box::new(action))
    }

    pub fn with_io(action: impl IoAction + 'static) -> Self {
        Self::WithIo(Box::new(action))
    }
}

impl<'a> Run<'a> {
    pub fn new(scope: Scope<'a>, message: Message<'a>, state: &'a mut State) -> Self {
        Self {
            scope,
            message,
            state,
            document: 0,
            records: false,
        }
    }

    pub fn facts(&self) -> Facts<'_> {
        let (request, response) = match &self.message {
            Message::Connection => (None, None),
            Message::Request(request) => (Some(&**request), None),
            Message::Served(request) => (Some(*request), None),
            Message::Response(request, response) => (Some(*request), Some(&**response)),
        };
        Facts {
            scope: self.scope,
            request,
            response,
            memory: &self.state.memory,
            document: self.document,
        }
    }

    pub fn request(&self) -> Eval<&Request> {
        self.facts().request()
    }

    pub fn request_mut(&mut self) -> Eval<&mut Request> {
        match &mut self.message {
            Message::Request(request) => Ok(request),
            _ => Err("there is no request to change".to_owned()),
        }
    }

    /// Those of the phase's own message.
    pub fn headers_mut(&mut self) -> Eval<&mut HeaderMap> {
        match &mut self.message {
            Message::Request(request) => Ok(&mut request.head.headers),
            Message::Response(_, response) => Ok(&mut response.headers),
            Message::Connection | Message::Served(_) => {
                Err("there are no headers to change".to_owned())
            }
        }
    }

    /// Sets `actions.ngrok.NAME`.
    pub fn record<T: Into<Value>>(&mut self, name: &str, value: impl FnOnce() -> T) {
        if self.records {
            let name = format!("actions.ngrok.{name}").into();
            self.state.memory.set(self.document, name, value().into());
        }
    }

    /// `error` is its code and its message. `None` clears that of an earlier action of the type.
    pub fn record_error(&mut self, action: &str, error: Option<(&str, &str)>) {
        if !self.records {
            return;
        }
        let (code, message) = error.unzip();
        for (field, text) in [("code", code), ("message", message)] {
            let name = format!("actions.ngrok.{action}.error.{field}");
            match text {
                Some(text) => self
                    .state
                    .memory
                    .set(self.document, name.into(), text.into()),
                None => self.state.memory.unset(self.document, &name),
            }
        }
    }

    pub fn leave_for_response(&mut self, name: HeaderName, value: HeaderValue, merge: Merge) {
        self.state
            .memory
            .response_headers
            .push(LateHeader { name, value, merge });
    }
}
