//! Takes a line's successors from the host, and attests each one if the line demands it.

use auth_protocol::LineOrigin;
use auth_protocol::owner::{BadReply, Epoch, Successor};
use snp_attach::Attached;
use snp_mailbox::{Guest, HostInfo, Pool};

use super::trust::verify;
use crate::error::Cause;

pub(crate) struct Successors {
    pub(super) pool: Box<dyn Pool>,
    pub(super) attestation: Option<Attestation>,
}

/// What it takes to judge a successor's report as the first one was, and to vouch for it.
pub(super) struct Attestation {
    pub(super) origin: LineOrigin,
    pub(super) host: HostInfo,
    pub(super) line: Epoch,
}

/// A booted VM that a renewal can name.
pub(crate) struct Waiting {
    pub(crate) guest: Box<dyn Guest>,
    pub(crate) successor: Successor,
}

impl Successors {
    pub(crate) fn take(&mut self, attached: &Attached) -> Result<Waiting, Cause> {
        let guest = self.pool.take()?;
        let successor = match &self.attestation {
            None => Successor::unattested(guest.greeting())?,
            Some(Attestation { origin, host, line }) => {
                Successor::attested(line, guest.greeting(), |report| {
                    let verified = verify(attached, report, host, origin);
                    verified.map(drop).map_err(|_| BadReply::Unattested)
                })?
            }
        };
        Ok(Waiting { guest, successor })
    }
}
