//! Opens or creates a durable store.
//!
//! Going on from the files stops any other copy of the store. So an opening is rehearsed first, and
//! no file, witness or daemon changes until all that could refuse it has been heard.

use std::sync::Arc;
use std::time::Duration;

use kvsev_core::commit::Swap;
use kvsev_core::lease::Leases;
use kvsev_core::open::Authority;
use kvsev_tree::Map;

use super::hearing::{Inquest, Loaded};
use super::loyalty::{self, Offer};
use super::pace::Pace;
use super::{Durable, Home};
use crate::auth_vms::{Daemon, Founder, Kept, Line};
use crate::disk::{Log, Record};
use crate::entropy;
use crate::error::{Error, OpenError, Opened};
use crate::head::Earlier;
use crate::objects::Upload;
use crate::witness::{Bid, Incumbency};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Intent {
    Open,
    Create,
    /// A standby's opening, which leaves a living primary alone.
    TakeOver,
}

/// What a store's files held, and what keeps them up.
pub(crate) type Restored = ((Map, Earlier), Arc<Durable>);

/// An opening that nothing has refused.
pub(crate) struct Rehearsed<'a> {
    pub(crate) loaded: &'a mut Loaded,
    intent: Intent,
    offer: Offer,
}

impl Loaded {
    pub(crate) fn rehearse(
        &mut self,
        intent: Intent,
        founder: &Founder,
        daemon: Option<&mut Daemon>,
    ) -> Result<Rehearsed<'_>, Error> {
        if intent == Intent::Create && self.replay.sealed.is_some() {
            return Err(OpenError::NotEmpty(self.home.path().into()).into());
        }
        match &self.home {
            Home::Directory(files) => self.replay.check_writable(files)?,
            Home::Bucket(_) => self.check_has_no_tier()?,
        }
        let (mut name, mut inquest) = (None, Inquest::default());
        if let Some(daemon) = daemon {
            name = Some(daemon.rehearse(founder)?);
            // A bucket's primary may be running there, and be past the witness's reading by now.
            if self.reading.is_none_or(|reading| reading.head.is_none()) {
                inquest = self.question(founder, daemon)?;
            }
        }
        let witness = self.reading_of(founder.witness.as_deref())?;
        let rehearsed = Rehearsed {
            loaded: self,
            intent,
            offer: Offer {
                witness,
                daemon: name,
                clock_worth: founder.clock_worth,
            },
        };
        rehearsed.decide(&inquest)?;
        Ok(rehearsed)
    }
}

impl Rehearsed<'_> {
    fn decide(&self, inquest: &Inquest) -> Result<(Opened, Option<usize>), Error> {
        let loaded = &self.loaded;
        let verdict = loaded.judge(self.offer.witness.and_then(|it| it.head), inquest)?;
        if !loaded.settings.may_change_anchor {
            let living = inquest.holder.as_ref().map(|holder| &holder.charter.terms);
            self.offer.check(&loaded.replay, living)?;
        }
        Ok(match self.intent {
            // An anchor may know the first head of a creation that was cut short.
            Intent::Create => (Opened::Created, verdict.and_then(|it| it.unmarked)),
            Intent::Open | Intent::TakeOver => loaded.conclude(verdict, inquest)?,
        })
    }

    /// Stops a bucket's primary from writing, and keeps its standbys from trying.
    pub(crate) fn take_seat(&mut self, founder: &Founder) -> Result<(), Error> {
        let loaded = &mut *self.loaded;
        let bid = match self.intent {
            Intent::TakeOver => Bid::Keep,
            Intent::Open | Intent::Create => Bid::Seize,
        };
        if let (Home::Bucket(objects), None) = (&loaded.home, &loaded.seat) {
            // A copy that could not go on must not unseat one that can.
            objects.rehearse(loaded.replay.head().map_or(0, |head| head.epoch()), 0)?;
            let win = |seat| Incumbency::win(seat, bid, OpenError::Locked(objects.path.clone()));
            let seat = founder.witness.as_ref().and_then(|witness| witness.seat());
            loaded.seat = seat.map(win).transpose()?;
        }
        Ok(())
    }

    /// Takes the store over, at its latest version and with an Auth VM to hold that.
    pub(crate) fn open(
        mut self,
        founder: &Founder,
        mut kept: Kept,
    ) -> Result<(Line, Restored), Error> {
        let inquest = self.loaded.question(founder, &mut kept)?;
        let (opened, unmarked) = self.decide(&inquest)?;
        let (home, lock) = (self.loaded.home.clone(), &mut self.loaded.lock);
        let replay = &mut self.loaded.replay;
        if let (Home::Directory(files), None) = (&home, &lock) {
            *lock = files.lock(true)?;
            if lock.is_none() || files.list()?.is_some() {
                return Err(OpenError::NotEmpty(files.directory.clone()).into());
            }
        }

        kept.end_all_but(inquest.holder.as_ref().map(|holder| holder.guest));
        let earlier = self.offer.earlier_leases(replay);
        let living = (inquest.holder.as_ref()).map_or(Leases::Off, |it| it.charter.terms.leases());
        if living > founder.leases {
            // The next opener will see only the new line, and wait only for that.
            founder.clock.pause(founder.leases.wait_for(living))?;
        }
        // With a witness the head always moves, which stops any other copy of the store. And only
        // a new line can record that the store has left its witness, or has other leases.
        let was_witnessed = replay.stages().any(|stage| stage.line.is_witnessed());
        let needs_new_line = founder.witness.is_some() || was_witnessed || living != founder.leases;
        let goes_on = opened == Opened::VouchedBy(Authority::AuthVm) && !needs_new_line;
        let mut pace = Pace::default();
        let (mut line, mut journal) = match (inquest.holder.filter(|_| goes_on), &home) {
            // Its line goes on. A new one would leave only the host's word that the old has ended.
            (Some(holder), Home::Directory(files)) => {
                let journal: Box<dyn Log> = Box::new(replay.journal_after(files, holder.unmarked)?);
                holder.unmarked.inspect(|&index| replay.settle(index));
                let mut line = founder.open(holder.charter, || kept.guests.swap_remove(0))?;
                let ties = line.terms.ties();
                pace.is_urgent = ties.anchor() != self.offer.name();
                line.terms.retie(ties.with_anchor(self.offer.name()))?;
                (line, journal)
            }
            _ => self.start_line(founder, unmarked)?,
        };
        // Without its mark, the store could be created again.
        if opened == Opened::Created
            && let Err(error) = journal.flush()
        {
            // The mark may be there after all, so the Auth VM stays in its daemon.
            drop(kept);
            return Err(error);
        }

        let (settings, replay) = (
            &self.loaded.settings,
            std::mem::take(&mut self.loaded.replay),
        );
        pace.fixed = settings.snapshot_after;
        pace.finished(replay.snapshot_bytes);
        if !settings.skips_takeover_wait {
            line.earlier_leases = earlier;
        }
        let durable = Durable {
            reserve: home.reserve(),
            home,
            journal: journal.into(),
            upkeep: Some(self.loaded.lock.take()).into(),
            seat: self.loaded.seat.take().into(),
            audit: Default::default(),
            opened,
            daemon: kept.into_host(),
            pace: pace.into(),
            shown_epoch: 0.into(),
            snapshot_bell: Default::default(),
            annex: Default::default(),
        };
        Ok((line, ((replay.map, replay.earlier), Arc::new(durable))))
    }

    fn start_line(
        &mut self,
        founder: &Founder,
        unmarked: Option<usize>,
    ) -> Result<(Line, Box<dyn Log>), Error> {
        let replay = &mut self.loaded.replay;
        let mut journal: Box<dyn Log> = match &self.loaded.home {
            Home::Directory(files) => Box::new(replay.journal_after_all(files)?),
            // A standby has not followed the snapshots. The first audit counts for it, but sees only sizes.
            Home::Bucket(objects) if self.intent == Intent::TakeOver => {
                Box::new(Upload::new(objects, replay.patch_cost))
            }
            Home::Bucket(objects) => Box::new(Upload::new(objects, replay.backlog)),
        };
        unmarked.inspect(|&index| replay.settle(index));
        let last = replay.head();
        let head = founder.head_after(last.as_ref())?;

        let witnessed = self.offer.witness.and_then(|witness| witness.head);
        let interval = (founder.witness.as_ref()).map_or(Duration::ZERO, |watch| {
            watch.interval().unwrap_or(Duration::from_millis(1))
        });
        let stale = witnessed.map_or(Duration::ZERO, |_| {
            loyalty::longest_interval(replay, interval)
        });
        let ties = replay.ties().with_anchor(self.offer.name());
        let mut turn = founder.witness.as_ref().map(|witness| witness.turn());
        // If this opening dies before it has waited, the next must still know of the earlier leases.
        let earlier = self.offer.witnessed_leases().min(founder.clock_worth);
        let mark = founder.leases.max(earlier).stamp(entropy::fresh()?);
        let mut swap = Swap::new(witnessed.map(|it| *it.as_ref()), *head.as_ref(), mark);
        let line = founder.start(head, ties.with_intervals(interval, stale), |terms| {
            journal.append(&head, &Record::NewLine(Box::new(terms.clone())))?;
            turn.iter_mut().try_for_each(|turn| turn.commit(&mut swap))
        })?;
        journal.mark();
        if let Some(turn) = &mut turn {
            turn.arrived(head);
            if !stale.is_zero() && !self.loaded.settings.skips_takeover_wait {
                turn.outwait(stale, head)?;
            }
        }
        // Last, since a standby keeps its replay after a failure.
        last.inspect(|&last| replay.earlier.passed(last));
        Ok((line, journal))
    }
}
