//! The store's hold on its Auth VM, which alone says what root is current.

mod daemon;
mod handover;
mod kept;
mod retry;
mod start;
mod successors;
mod terms;
mod ties;
mod trust;
mod wire;

use std::sync::{Arc, OnceLock};

use auth_protocol::Challenge;
use auth_protocol::owner::{Confirmation, Epoch};
use kvsev_merkle::Unconfirmed;
use snp_mailbox::Guest;

pub(crate) use self::daemon::Daemon;
pub(crate) use self::handover::{Ending, Handover};
pub(crate) use self::kept::{Guests, Kept};
pub(crate) use self::retry::{is_fatal, repeat};
pub(crate) use self::start::{Charter, Founder, Line};
pub(crate) use self::successors::{Successors, Waiting};
pub(crate) use self::terms::LineTerms;
pub(crate) use self::ties::Ties;
pub use self::trust::auth_vm_measurement;
use self::wire::{Group, Wire};
use crate::entropy;
use crate::error::{AuthVmLost, Cause, Damage, Error, Finding};
use crate::head::Head;
use crate::state::Shared;
use crate::witness::Watch;

/// One epoch, and the Auth VM that holds it.
pub(crate) struct Anchor {
    pub(crate) epoch: Epoch,
    wire: Wire,
    lost: OnceLock<AuthVmLost>,
    witness: Option<Arc<Watch>>,
}

/// A challenge on its way. It stays with its reader, who checks that the answer covers it.
pub(crate) struct Asked<'a> {
    anchor: &'a Anchor,
    challenge: Challenge,
    group: Arc<Group>,
}

/// An answer that was given after its reader asked. It is good for that one operation.
pub(crate) struct Answer<'a> {
    epoch: &'a Epoch,
    challenge: Challenge,
    confirmation: Confirmation,
}

impl Anchor {
    pub(crate) fn new(epoch: Epoch, guest: Box<dyn Guest>, shared: &Shared) -> Self {
        Self {
            epoch,
            wire: Wire::new(guest, Arc::clone(&shared.counters.confirmations)),
            lost: OnceLock::new(),
            witness: shared.witness.clone(),
        }
    }

    pub(crate) fn into_guest(self) -> Option<Box<dyn Guest>> {
        self.wire.into_guest()
    }

    /// The head that the store believes in, without the Auth VM's word for it.
    pub(crate) fn unconfirmed_head(&self) -> Head {
        Head(*self.epoch.head())
    }

    /// Fails once any caller has seen the Auth VM die. A host that brings it back is not believed.
    pub(crate) fn check_not_lost(&self) -> Result<(), Error> {
        self.lost
            .get()
            .map_or(Ok(()), |lost| Err(lost.clone().into()))
    }

    /// Draws a fresh challenge and posts it. The reader hashes its path before it waits.
    pub(crate) fn ask(&self) -> Result<Asked<'_>, Error> {
        self.check_not_lost()?;
        if let Some(witness) = &self.witness {
            witness.check_may_read(self.epoch.head().epoch.get())?;
        }
        let challenge = entropy::fresh()?;
        Ok(Asked {
            anchor: self,
            challenge,
            group: self.wire.ask(challenge),
        })
    }

    /// The Auth VM's signature over its head and `nonce`, still to be verified.
    pub(crate) fn sign(&self, nonce: &[u8; 32]) -> Result<[u8; 64], Error> {
        let request = self.epoch.sign_request(nonce);
        let exchange = |guest: &mut dyn Guest| Ok(Epoch::parse_signature(guest.call(&request)?)?);
        (self.wire.interject(exchange)).map_err(|cause| self.failure(cause))
    }

    fn failure(&self, cause: Cause) -> Error {
        if !is_fatal(&cause) {
            return Error::Unavailable(cause);
        }
        let last_head = Box::new(self.unconfirmed_head());
        let lost = self.lost.get_or_init(|| AuthVmLost { cause, last_head });
        lost.clone().into()
    }
}

impl<'a> Asked<'a> {
    pub(crate) fn wait(self) -> Result<Answer<'a>, Error> {
        let anchor = self.anchor;
        match anchor.wire.wait(&self.group, &self.challenge) {
            Ok(Some((challenge, confirmation))) => Ok(Answer {
                epoch: &anchor.epoch,
                challenge,
                confirmation,
            }),
            Ok(None) => Err(Damage::while_waiting()),
            Err(cause) => Err(anchor.failure(cause)),
        }
    }
}

impl Answer<'_> {
    /// Releases what the map found, if the Auth VM holds the root that it hashes to.
    pub(crate) fn accept<T>(&self, found: Unconfirmed<T>, key: Option<&[u8]>) -> Result<T, Error> {
        let root = found.root();
        if self
            .epoch
            .confirms_root(root.as_bytes(), &self.challenge, &self.confirmation)
        {
            return Ok(found.confirm(&root).map_err(|d| Damage::in_map(&d, key))?);
        }
        let finding = match self.head() {
            Ok(_) => Finding::Data,
            Err(_) => Finding::Confirmation,
        };
        Err(Damage::new(finding, key).into())
    }

    pub(crate) fn head(&self) -> Result<Head, Error> {
        self.epoch
            .confirmed_head(&self.challenge, &self.confirmation)
            .map(Head)
            .ok_or_else(|| Damage::new(Finding::Confirmation, None).into())
    }
}
