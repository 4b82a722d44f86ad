//! Attested TLS: the server's evidence, and its wait for an owner. `docs/spec/attested.md` has the protocol.

mod attester;
mod azure;
mod evidence;
mod guest;
mod owner;
mod pace;
mod provision;
mod software;
mod tpm;

use std::io;
use std::time::Duration;

use kvsev_wire::attested as wire;
use tokio::io::AsyncWrite;

pub use self::attester::Attester;
pub use self::evidence::Evidence;
pub use self::provision::{Secrets, WaitingServer};

/// How long a client may take to accept one reply.
pub(crate) const SEND_DEADLINE: Duration = Duration::from_secs(30);

pub(crate) fn failed(why: impl ToString) -> Vec<u8> {
    wire::Reply::Failed(&why.to_string()).encode()
}

pub(crate) async fn send(stream: &mut (impl AsyncWrite + Unpin), frame: &[u8]) -> io::Result<()> {
    tokio::time::timeout(SEND_DEADLINE, wire::send(stream, frame)).await?
}
