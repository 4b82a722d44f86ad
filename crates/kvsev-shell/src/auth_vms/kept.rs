//! The VMs that an earlier process of a durable store left in the daemon.

use auth_protocol::owner::{Claim, Parting};
use snp_host_client::{KeptGuest, RemoteHost};
use snp_mailbox::Guest;

use super::retry::{is_fatal, repeat};
use super::start::Charter;
use crate::entropy;
use crate::error::{Cause, Error, StartError};
use crate::head::Head;

/// The guests that a daemon holds for a store.
pub(crate) trait Guests {
    /// The head that each guest claims.
    fn claimed_heads(&mut self) -> Result<Vec<Option<Head>>, Error>;

    /// Succeeds if the guest that claimed `head` holds it now, in the charter's line.
    fn prove(&mut self, guest: usize, head: Head, charter: &Charter) -> Result<(), StartError>;
}

/// Dropping it leaves its guests in the daemon, so that a failed opening can be tried again.
#[derive(Default)]
pub(crate) struct Kept {
    /// `None` for any host but a daemon.
    host: Option<RemoteHost>,
    pub(crate) guests: Vec<Box<dyn Guest>>,
}

impl Guests for Kept {
    /// First finishes any handover that a VM has obeyed.
    fn claimed_heads(&mut self) -> Result<Vec<Option<Head>>, Error> {
        for index in 0..self.guests.len() {
            // A VM that the host has ended can say nothing more than its last reply.
            let guest = self.guests[index].as_mut();
            let claim = match guest.receive().map(Claim::parse) {
                Ok(claim @ Claim::HandedOver(_)) => claim,
                _ => inquire(guest)?,
            };
            if let Claim::HandedOver(parting) = claim {
                self.finish_handover(index, &parting)?;
            }
        }
        let held = |guest: &mut Box<dyn Guest>| match inquire(guest.as_mut())? {
            Claim::Holds(head) => Ok(Some(Head::from(head))),
            _ => Ok(None),
        };
        self.guests.iter_mut().map(held).collect()
    }

    fn prove(&mut self, guest: usize, _: Head, charter: &Charter) -> Result<(), StartError> {
        let challenge = entropy::fresh().map_err(|_| Cause::NoEntropy)?;
        let guest = self.guests[guest].as_mut();
        Ok(repeat(|| charter.confirm(guest, &challenge))?)
    }
}

impl Kept {
    pub(crate) fn new(host: RemoteHost, guests: Vec<KeptGuest>) -> Self {
        let guests = guests.into_iter().map(|kept| kept.guest).collect();
        let host = Some(host);
        Self { host, guests }
    }

    fn finish_handover(&mut self, retired: usize, parting: &Parting) -> Result<(), Error> {
        unless_ended(|| Ok(self.guests[retired].retire()?))?;
        let request = parting.install_request(&entropy::fresh()?);
        for guest in &mut self.guests[retired + 1..] {
            unless_ended(|| Ok(guest.call(&request).map(drop)?))?;
        }
        Ok(())
    }

    /// Ends every guest but this one, which then has index 0.
    pub(crate) fn end_all_but(&mut self, spared: Option<usize>) {
        self.guests = Vec::from_iter(spared.map(|index| self.guests.swap_remove(index)));
    }

    /// Ends the guests that are left. Whoever takes the host must detach it.
    pub(crate) fn into_host(mut self) -> Option<RemoteHost> {
        self.host.take()
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        if let Some(host) = &self.host {
            host.detach();
        }
    }
}

fn inquire(guest: &mut dyn Guest) -> Result<Claim, StartError> {
    let claim = unless_ended(|| Ok(Claim::parse(guest.call(&Claim::request())?)))?;
    Ok(claim.unwrap_or(Claim::Nothing))
}

/// A daemon that does not answer is an error, and not a sign that there is no VM.
fn unless_ended<T>(request: impl FnMut() -> Result<T, Cause>) -> Result<Option<T>, StartError> {
    match repeat(request) {
        Err(cause) if is_fatal(&cause) => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}
