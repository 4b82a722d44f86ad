//! Hears what the anchors say of a store's files. Nothing here changes anything.

use kvsev_core::open::{Authority, Conflict, Objection, Place, Verdict};

use super::{Home, Settings};
use crate::annex;
use crate::auth_vms::{Charter, Founder, Guests};
use crate::disk::Replay;
use crate::error::{BadInput, Cause, Error, OpenError, Opened, StartError};
use crate::head::Head;
use crate::lag::Lag;
use crate::witness::{Incumbency, Reading, Watch};

/// A directory that is locked and read, or a bucket that is read, with nothing yet to vouch for it.
pub(crate) struct Loaded {
    pub(super) settings: Settings,
    pub(crate) home: Home,
    /// `None` if there is no directory.
    pub(super) lock: Option<Box<dyn Send + Sync>>,
    pub(crate) replay: Replay,
    /// What the witness held when the bucket was read. A running primary has since gone on.
    pub(super) reading: Option<Reading>,
    pub(crate) seat: Option<Incumbency>,
    pub(crate) lag: Lag,
}

/// A kept guest that has proved that it holds one of the last heads in the files.
pub(super) struct Holder {
    pub(super) guest: usize,
    head: Head,
    pub(super) unmarked: Option<usize>,
    pub(super) charter: Charter,
}

/// What the daemon's guests turned out to be.
#[derive(Default)]
pub(super) struct Inquest {
    pub(super) holder: Option<Holder>,
    refused: Option<String>,
}

impl Loaded {
    /// Finds the guest with the latest head, and fails if one claims a head that the files lack.
    ///
    /// A claim that nothing proves is enough to refuse: the host could deny service anyway.
    pub(super) fn question(
        &self,
        founder: &Founder,
        guests: &mut impl Guests,
    ) -> Result<Inquest, Error> {
        let (replay, mut inquest) = (&self.replay, Inquest::default());
        let claims = guests.claimed_heads()?.into_iter().enumerate();
        let mut claims = Vec::from_iter(claims.filter_map(|(guest, head)| Some((guest, head?))));
        // A VM from before the last sealed epoch was left behind when the store moved.
        let sealed = self.sealed_epoch().unwrap_or(0);
        claims.retain(|(_, head)| {
            head.store_id() == self.home.keys().store_id && head.epoch() >= sealed
        });
        claims.sort_by_key(|(_, head)| head.epoch());
        let Some((guest, head)) = claims.pop() else {
            return Ok(inquest);
        };

        let place = replay.history().place(Authority::AuthVm, head.as_ref());
        let is_sealed = place.map_err(|objection| self.refusal(objection))? == Place::Sealed;
        // Two attempts to start a line have the same head, and different keys.
        let unmarked = replay.unmarked.iter().enumerate();
        let unmarked = unmarked.map(|(at, it)| (Some(at), &it.stage));
        let sealed = (replay.sealed.iter().filter(|_| is_sealed)).map(|stage| (None, stage));
        for (unmarked, stage) in sealed.chain(unmarked).filter(|(_, s)| s.head == head) {
            let proved = founder.recall(&stage.line, head).and_then(|charter| {
                guests.prove(guest, head, &charter)?;
                Ok(charter)
            });
            match proved {
                Ok(charter) => {
                    inquest.holder = Some(Holder {
                        guest,
                        head,
                        unmarked,
                        charter,
                    });
                }
                Err(silence @ StartError::Failed(Cause::Host(_))) => return Err(silence.into()),
                Err(why) => inquest.refused = Some(why.to_string()),
            }
        }
        Ok(inquest)
    }

    /// What the anchors agree on, if any of them knows the store.
    pub(super) fn judge(
        &self,
        witnessed: Option<Head>,
        inquest: &Inquest,
    ) -> Result<Option<Verdict>, Error> {
        if witnessed.is_some_and(|head| head.store_id() != self.home.keys().store_id) {
            return Err(OpenError::OtherStore(Authority::Witness).into());
        }
        let heads = [
            (Authority::Witness, witnessed),
            (Authority::NamedHead, self.settings.expected),
            (Authority::AuthVm, inquest.holder.as_ref().map(|it| it.head)),
        ];
        let given = Vec::from_iter(
            heads
                .iter()
                .filter_map(|&(by, head)| Some((by, *head?.as_ref()))),
        );
        (self.replay.history().judge(&given)).map_err(|objection| self.refusal(objection))
    }

    pub(super) fn reading_of(&self, witness: Option<&Watch>) -> Result<Option<Reading>, Error> {
        let read = |witness: &Watch| self.reading.map_or_else(|| witness.turn().read(), Ok);
        witness.map(read).transpose()
    }

    pub(super) fn check_has_no_tier(&self) -> Result<(), BadInput> {
        annex::held(self.replay.ties().annex()).map_or(Ok(()), |_| Err(BadInput::TierWithBucket))
    }

    fn sealed_epoch(&self) -> Option<u64> {
        self.replay.head().map(|head| head.epoch())
    }

    fn refusal(&self, objection: Objection) -> Error {
        match (&self.replay.torn_tail, objection) {
            // The record is there, but it is no torn tail: the anchor has moved to it.
            (Some(flaw), Objection(_, epoch, Conflict::RolledBack(last)))
                if epoch.checked_sub(1) == last =>
            {
                flaw.clone()
            }
            _ => OpenError::from(objection).into(),
        }
    }

    /// What vouches for the files, and the unmarked record to go on from, if not the sealed one.
    pub(super) fn conclude(
        &self,
        verdict: Option<Verdict>,
        inquest: &Inquest,
    ) -> Result<(Opened, Option<usize>), OpenError> {
        match (verdict, self.sealed_epoch()) {
            (Some(Verdict { by, unmarked }), _) => Ok((Opened::VouchedBy(by), unmarked)),
            (None, None) => Err(OpenError::NoStore(self.home.path().into())),
            // The last record may have been acknowledged, and have lost only its mark.
            (None, Some(_)) if self.settings.skips_rollback_check => {
                let last = self.replay.unmarked.len().checked_sub(1);
                Ok((Opened::RollbackUnchecked, last))
            }
            (None, Some(found)) => Err(OpenError::NoAnchor {
                found,
                auth_vm_refused: inquest.refused.clone(),
            }),
        }
    }
}
