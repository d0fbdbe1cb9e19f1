//! Moves one body from one peer to the other, reading no faster than that takes it.

use std::task::{Context, Poll};

use crate::wire::channel::{Channel, Error, Frame};

/// After this many frames the other direction, and other tasks, get a turn.
const FRAMES_PER_TURN: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    AwaitsSource,
    AwaitsSink,
    Done,
}

pub enum Failure<E> {
    Source(E),
    Sink(Error),
}

#[derive(Default)]
pub struct Pump {
    pub stage: Stage,
    pub bytes: u64,
    has_ended: bool,
}

impl Pump {
    /// For a message whose head was all of it, and only needs flushing.
    pub fn new(has_ended: bool) -> Self {
        Self {
            has_ended,
            ..Self::default()
        }
    }

    /// Goes on until it is done or must wait. It flushes before it waits, so a small message takes
    /// one write and a stream is never held back.
    pub fn run<E>(
        &mut self,
        cx: &mut Context,
        mut source: impl FnMut(&mut Context) -> Poll<Result<Frame, E>>,
        sink: &mut dyn Channel,
    ) -> Result<(), Failure<E>> {
        if self.stage == Stage::Done {
            return Ok(());
        }
        self.stage = Stage::AwaitsSink;
        let mut frames = 0;
        while !self.has_ended {
            if frames == FRAMES_PER_TURN {
                cx.waker().wake_by_ref();
                return Ok(());
            }
            if sink.poll_ready(cx).map_err(Failure::Sink)?.is_pending() {
                return Ok(());
            }
            let Poll::Ready(frame) = source(cx).map_err(Failure::Source)? else {
                break;
            };
            (frames, self.has_ended) = (frames + 1, frame.is_end());
            self.bytes += frame.data().len() as u64;
            sink.send(frame).map_err(Failure::Sink)?;
        }
        if sink.poll_flush(cx).map_err(Failure::Sink)?.is_ready() {
            self.stage = match self.has_ended {
                true => Stage::Done,
                false => Stage::AwaitsSource,
            };
        }
        Ok(())
    }
}
