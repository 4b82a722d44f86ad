//! Turns answers into bytes.

use std::hash::Hash;
use std::ops::ControlFlow;

use super::out::{NO_MEMORY, NOT_A_NUMBER, Out};
use super::pipeline::Excess;
use super::{AdminReply, Style, binary};
use crate::command::{Answer, Failure, Outcome, Status};
use crate::held::{Buffer, Hold, Sum};

/// One connection's replies.
#[derive(Default)]
pub(crate) struct Writer {
    out: Out,
    /// An error has taken the place of the rest of a `get`, and of its `END`.
    get_failed: bool,
}

impl Hold for Writer {
    fn hold(&mut self, sum: &mut Sum) {
        self.out.0.hold(sum);
        self.get_failed.hash(sum);
    }
}

impl Writer {
    /// What is yet to be sent.
    pub(crate) fn output(&mut self) -> &mut Buffer {
        &mut self.out.0
    }

    pub(crate) fn fixed(&mut self, bytes: &[u8]) {
        self.out.put(bytes);
    }

    pub(crate) fn end_of_values(&mut self) {
        if !std::mem::take(&mut self.get_failed) {
            self.out.line("END");
        }
    }

    /// Breaks if the connection must end: a client that asked for no reply has to learn that its
    /// write failed, and would be out of step from then on.
    pub(crate) fn answer(&mut self, key: &[u8], style: &Style, answer: &Answer) -> ControlFlow<()> {
        match answer {
            _ if self.get_failed => {}
            Ok(outcome) => self.outcome(key, style, outcome),
            Err(failure) => {
                self.failure(style, *failure);
                if style.is_silent() {
                    return ControlFlow::Break(());
                }
            }
        }
        ControlFlow::Continue(())
    }

    fn failure(&mut self, style: &Style, failure: Failure) {
        match style {
            Style::Refused(style, _) => self.failure(style, failure),
            Style::Binary(echo) => echo.write_failure(failure, &mut self.out),
            _ => self.out.put("SERVER_ERROR ").line(failure.message()),
        }
        self.get_failed = matches!(style, Style::Value { .. });
    }

    fn outcome(&mut self, key: &[u8], style: &Style, outcome: &Outcome) {
        let (out, item) = (&mut self.out, &outcome.item);
        match style {
            Style::Line { noreply: true, .. } => {}
            Style::Line { done, .. } => match (outcome.status, done) {
                (Status::Done, Some(done)) => out.line(done),
                (Status::Done, None) => out.number(outcome.number).line(""),
                (Status::NotFound, _) => out.line("NOT_FOUND"),
                (Status::Exists, _) => out.line("EXISTS"),
                (Status::NotStored, _) => out.line("NOT_STORED"),
                (Status::NotANumber, _) => out.line(NOT_A_NUMBER),
                (Status::NoMemory, _) => out.line(NO_MEMORY),
            },
            Style::Value { with_cas } if outcome.status == Status::Done => {
                out.put("VALUE ").put(key).put(" ").number(item.flags);
                out.put(" ").number(item.data.len());
                if *with_cas {
                    out.put(" ").number(item.cas);
                }
                out.put("\r\n").line(&item.data);
            }
            Style::Value { .. } => {}
            Style::Meta(shape) => shape.write(key, outcome, out),
            Style::Binary(echo) => echo.write(key, outcome, out),
            Style::Refused(style, excess) => _ = out.put(refusal(style, *excess)),
        }
    }

    pub(crate) fn admin(&mut self, style: &Style, reply: &AdminReply) {
        let out = &mut self.out;
        match (style, reply) {
            (Style::Binary(echo), _) => echo.write_admin(reply, out),
            _ if style.is_silent() => {}
            (_, AdminReply::Line(line)) => out.line(line),
            (_, AdminReply::Dump(lines)) => _ = out.put(lines),
            (_, AdminReply::Stats(stats)) => {
                for (name, value) in stats {
                    out.put("STAT ").put(name).put(" ").line(value);
                }
                out.line("END");
            }
        }
    }
}

/// The refusal of a value.
pub(super) fn refusal(style: &Style, excess: Excess) -> Vec<u8> {
    match (style, excess) {
        (Style::Binary(echo), Excess::TooLarge) => echo.fault(binary::TOO_LARGE),
        (Style::Binary(echo), Excess::NoRoom) => echo.fault(binary::NO_MEMORY),
        _ if style.is_silent() => Vec::new(),
        (_, Excess::TooLarge) => b"SERVER_ERROR object too large for cache\r\n".to_vec(),
        (_, Excess::NoRoom) => format!("{NO_MEMORY}\r\n").into(),
    }
}
