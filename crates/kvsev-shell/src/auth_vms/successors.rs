//! Takes a line's successors from the host, and attests each one if the line demands it.

use auth_protocol::owner::{BadReply, Epoch, Successor};
use snp_attach::Attached;
use snp_mailbox::{Guest, Pool};

use super::trust::{Attested, spec_in_line, verify};
use crate::error::Cause;

pub(crate) struct Successors {
    pub(super) pool: Box<dyn Pool>,
    /// What it takes to judge a successor's report as the first one was, and to vouch for it.
    pub(super) attestation: Option<(Attested, Epoch)>,
}

/// A booted VM, and what a renewal calls it.
pub(crate) type Waiting = (Box<dyn Guest>, Successor);

impl Successors {
    pub(crate) fn take(&mut self, attached: &Attached) -> Result<Waiting, Cause> {
        let guest = self.pool.take()?;
        let successor = match &self.attestation {
            None => Successor::unattested(guest.greeting())?,
            Some((Attested { host, evidence, .. }, line)) => {
                Successor::attested(line, guest.greeting(), |report| {
                    let spec = spec_in_line(&evidence.report, &evidence.origin);
                    let verified = verify(attached, report, host, &evidence.origin, &spec);
                    verified.map(drop).map_err(|_| BadReply::Unattested)
                })?
            }
        };
        Ok((guest, successor))
    }
}
