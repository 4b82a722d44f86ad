//! One connection, from its hello to its end.

use std::{sync::Arc, time::Duration};

use snp_mailbox::{
    HostError,
    wire::{
        Fingerprint, Hello, Limit, MAX_FRAME, MAX_HELLO, Outcome, Refusal, Reply, Welcome,
        WireError,
    },
};
use snp_transport::{Channel, ChannelError, Deadline, Stream};

use super::{AuditLog, Peer, clients::Clients};

/// How long a silent connection outlasts the revocation of its key.
const RECHECK: Duration = Duration::from_secs(1);

const UNSURE: &str = "the daemon cannot use its list of revoked keys";

enum Standing {
    Good,
    Revoked,
    /// The list is unusable. Open connections stay, so that no guest is reaped for it.
    Unknown,
}

fn standing(peer: Peer, clients: &Clients) -> Standing {
    match (clients.revoked.as_ref()).map_or(Ok(false), |list| list.has(peer)) {
        Ok(false) => Standing::Good,
        Ok(true) => {
            clients
                .audit
                .record(peer, "revoked", "its key is in the list");
            Standing::Revoked
        }
        Err(error) => {
            clients
                .audit
                .record("daemon", "unusable-list", format_args!("{UNSURE}: {error}"));
            Standing::Unknown
        }
    }
}

/// Answers requests in order, until the stream ends or the client is too slow.
pub(super) fn serve(stream: Arc<dyn Stream>, peer: Peer, clients: &Clients) {
    if let Err(ChannelError::TimedOut) = converse(Channel::new(stream), peer, clients) {
        let why = "it was too slow to finish a message, or to accept one";
        clients.audit.record(peer, "cut", why);
    }
}

fn converse(mut channel: Channel, peer: Peer, clients: &Clients) -> Result<(), ChannelError> {
    let deadline = || Deadline::after(clients.limits.message_deadline);

    let hello = match channel.receive(MAX_HELLO, deadline()) {
        Ok(message) => Hello::decode(&message),
        Err(ChannelError::Wire(error)) => Err(error),
        Err(error) => return Err(error),
    };
    let attached = match standing(peer, clients) {
        Standing::Good => hello.or(Err(Refusal::Malformed)),
        Standing::Revoked | Standing::Unknown => Err(Refusal::Unwelcome),
    };
    let attachment = match attached.and_then(|hello| clients.attach(&hello, peer)) {
        Ok(attachment) => attachment,
        Err(refusal) => {
            clients.audit.record(peer, "refused", refusal);
            return channel.send(&Welcome::Refused(refusal).encode(), deadline());
        }
    };
    channel.send(&Welcome::Accepted.encode(), deadline())?;

    loop {
        if !matches!(peer, Peer::Key(_)) {
            channel.wait()?;
        } else if !channel.wait_until(Deadline::after(RECHECK))? {
            match standing(peer, clients) {
                Standing::Revoked => return Ok(()),
                Standing::Good | Standing::Unknown => continue,
            }
        }
        let reply = match channel.receive(MAX_FRAME, deadline()) {
            Ok(request) => match standing(peer, clients) {
                Standing::Good => attachment.answer(&request),
                Standing::Revoked => return Ok(()),
                // Not a refusal, which would promise that no earlier copy of the request ran.
                Standing::Unknown => Reply {
                    request: Fingerprint::of(&request),
                    outcome: Outcome::Failed(HostError::Unreachable(UNSURE.into())),
                },
            },
            Err(ChannelError::Wire(WireError::TooLong(max))) => {
                let (request, limit) = (Fingerprint::UNREAD, Limit::Frame);
                let outcome = Outcome::Refused(Refusal::Over { limit, max });
                audit(&clients.audit, peer, &outcome);
                return channel.send(&Reply { request, outcome }.encode(), deadline());
            }
            Err(error) => return Err(error),
        };
        audit(&clients.audit, peer, &reply.outcome);
        channel.send(&reply.encode(), deadline())?;
    }
}

fn audit(log: &AuditLog, peer: Peer, outcome: &Outcome) {
    match outcome {
        Outcome::Refused(refusal) => log.record(peer, "refused", refusal),
        Outcome::Failed(HostError::Refused(why)) => log.record(peer, "refused", why),
        Outcome::Failed(error) => log.record(peer, "failed", error),
        _ => {}
    }
}

/// Refuses a new connection without reading from it. Its buffer is empty, so this does not wait.
pub(super) fn turn_away(stream: Arc<dyn Stream>, refusal: Refusal) {
    let deadline = Deadline::after(Duration::from_secs(1));
    let _ = Channel::new(stream).send(&Welcome::Refused(refusal).encode(), deadline);
}
