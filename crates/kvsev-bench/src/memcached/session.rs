//! One connection's requests and replies, without its socket.

use std::collections::VecDeque;
use std::time::Instant;

use super::reply::unexpected;
use super::{binary, text};
use crate::error::Error;
use crate::ledger::{Ledger, Operation};
use crate::load::Protocol;

pub(super) struct Session {
    protocol: Protocol,
    depth: usize,
    in_flight: VecDeque<(Operation, Instant)>,
    output: Vec<u8>,
    sent: usize,
    input: Vec<u8>,
}

impl Session {
    pub(super) fn new(protocol: Protocol, depth: usize) -> Self {
        Self {
            protocol,
            depth,
            in_flight: VecDeque::new(),
            output: Vec::new(),
            sent: 0,
            input: Vec::new(),
        }
    }

    /// Queues requests up to the depth, and says how many.
    pub(super) fn refill(
        &mut self,
        ledger: &Ledger,
        next: impl FnMut() -> Option<Operation>,
        now: Instant,
    ) -> usize {
        let before = self.in_flight.len();
        for operation in std::iter::from_fn(next).take(self.depth - before) {
            match self.protocol {
                Protocol::Text => text::request(&operation, ledger, &mut self.output),
                Protocol::Binary => binary::request(&operation, ledger, &mut self.output),
            }
            self.in_flight.push_back((operation, now));
        }
        self.in_flight.len() - before
    }

    pub(super) fn unsent(&self) -> &[u8] {
        &self.output[self.sent..]
    }

    pub(super) fn sent(&mut self, len: usize) {
        self.sent += len;
        if self.sent >= self.output.len() / 2 {
            self.output.drain(..self.sent);
            self.sent = 0;
        }
    }

    /// Checks each reply that `bytes` completes, and tells `answered` when its request was queued.
    pub(super) fn receive(
        &mut self,
        bytes: &[u8],
        ledger: &Ledger,
        mut answered: impl FnMut(&Operation, Instant),
    ) -> Result<(), Error> {
        self.input.extend_from_slice(bytes);
        let mut rest = &self.input[..];
        while !rest.is_empty() {
            let (operation, queued) = self.in_flight.front().ok_or_else(|| unexpected(rest))?;
            let reply = match self.protocol {
                Protocol::Text => text::reply(operation, ledger.value_len(), rest)?,
                Protocol::Binary => binary::reply(operation, ledger.value_len(), rest)?,
            };
            let Some(reply) = reply else { break };
            match operation.is_write {
                true => ledger.end_write(operation),
                false => ledger.end_read(operation, reply.value)?,
            }
            answered(operation, *queued);
            self.in_flight.pop_front();
            rest = &rest[reply.len..];
        }
        self.input.drain(..self.input.len() - rest.len());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Writes a key and reads it, and feeds `replies(value)` back a byte at a time.
    fn answer(protocol: Protocol, replies: impl Fn(&[u8]) -> Vec<u8>) -> Result<usize, Error> {
        let ledger = Ledger::new(1, 8);
        let (write, mut value) = (ledger.begin_write(0, 0), Vec::new());
        ledger.append_value(&write, &mut value);
        let mut operations = [write, ledger.begin_read(0)].into_iter();
        let (mut session, mut answered) = (Session::new(protocol, 2), 0);
        session.refill(&ledger, || operations.next(), Instant::now());
        for byte in replies(&value) {
            session.receive(&[byte], &ledger, |_, _| answered += 1)?;
        }
        Ok(answered)
    }

    #[test]
    fn text_replies_are_checked() {
        let hit = |value: &[u8]| {
            [
                b"STORED\r\nVALUE kvb:000000000000 0 8\r\n",
                value,
                b"\r\nEND\r\n",
            ]
            .concat()
        };
        let say = |text: &str| answer(Protocol::Text, |_| text.into());
        assert_eq!(answer(Protocol::Text, hit).unwrap(), 2);
        let garbled = answer(Protocol::Text, |_| hit(b"12345678"));
        assert!(matches!(garbled, Err(Error::Wrong(_))));
        assert!(matches!(say("STORED\r\nEND\r\n"), Err(Error::Missing(_))));
        let huge = say("STORED\r\nVALUE kvb:000000000000 0 99999999999\r\n");
        assert!(matches!(huge, Err(Error::Reply(_))));
        assert!(matches!(say(&"x".repeat(2000)), Err(Error::Reply(_))));
        let refusal = say("SERVER_ERROR \x1b[2Jfull\r\n").unwrap_err().to_string();
        assert!(refusal.ends_with("SERVER_ERROR \\x1b[2Jfull"), "{refusal}");
    }

    #[test]
    fn binary_replies_are_checked() {
        let packet = |opcode, extras, status, len: u32, body: &[u8]| {
            let start = [0x81, opcode, 0, 0, extras, 0, 0, status];
            [&start[..], &len.to_be_bytes(), &[0; 12], body].concat()
        };
        let then = |second: Vec<u8>| [packet(1, 0, 0, 0, b""), second].concat();
        let hit = |value: &[u8]| then(packet(0, 4, 0, 12, &[&[0; 4], value].concat()));
        let say = |bytes: Vec<u8>| answer(Protocol::Binary, |_| bytes.clone());
        assert_eq!(answer(Protocol::Binary, hit).unwrap(), 2);
        assert!(matches!(say(hit(b"12345678")), Err(Error::Wrong(_))));
        let miss = say(then(packet(0, 0, 1, 9, b"Not found")));
        assert!(matches!(miss, Err(Error::Missing(_))));
        for bad in [packet(1, 0, 0, u32::MAX, b""), packet(1, 0, 3, 3, b"big")] {
            assert!(matches!(say(bad), Err(Error::Reply(_))));
        }
        assert!(matches!(say(b"ERROR\r\n".into()), Err(Error::Reply(_))));
    }
}
