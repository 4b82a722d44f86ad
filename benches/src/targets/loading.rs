//! Fills a new server through one connection, whose requests never wait for its replies.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::Instant;

use anyhow::ensure;

const VALUE: [u8; 128] = [b'v'; 128];

/// `set`s of keys with 16 bytes, and all that a server must answer to them.
pub(super) struct Pipeline {
    pairs: usize,
    requests: Vec<u8>,
    replies: Vec<u8>,
}

impl Pipeline {
    pub(super) fn new(pairs: usize, has_replies: bool) -> Self {
        let (ending, reply) = match has_replies {
            true => ("", "STORED\r\n"),
            false => (" noreply", ""),
        };
        let mut requests = Vec::new();
        for key in 0..pairs {
            requests.extend(format!("set load{key:012} 0 0 128{ending}\r\n").bytes());
            requests.extend(VALUE.iter().chain(b"\r\n"));
        }
        requests.extend(format!("mg load{:012} s\r\nquit\r\n", pairs - 1).bytes());
        let replies = (reply.repeat(pairs) + "HD s128\r\n").into();
        Self {
            pairs,
            requests,
            replies,
        }
    }

    /// The pairs a second.
    pub(super) fn run(&self, server: SocketAddr) -> anyhow::Result<f64> {
        let (stream, began) = (TcpStream::connect(server)?, Instant::now());
        let mut replies = Vec::new();
        thread::scope(|scope| {
            // A failure shows in the replies.
            scope.spawn(|| (&stream).write_all(&self.requests));
            (&stream).read_to_end(&mut replies)
        })?;
        ensure!(replies == self.replies, "not every pair was stored");
        Ok(self.pairs as f64 / began.elapsed().as_secs_f64())
    }
}
