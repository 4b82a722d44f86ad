//! Reads a store's directory, or its bucket up to the head that an anchor names. Nothing here changes
//! anything.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use kvsev_core::open::Authority;

use super::hearing::Loaded;
use super::{Home, Settings};
use crate::disk::{Replay, closing};
use crate::error::{Error, OpenError};
use crate::head::Head;
use crate::lag::Lag;
use crate::objects::{Objects, is_outage};
use crate::owner_key::OwnerKey;
use crate::witness::Watch;

/// A running primary may replace what is being read by a snapshot, which may be listed late.
const TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_millis(100);

impl Loaded {
    /// `None` for a store in memory. Nothing is read until it [catches up](Self::catch_up).
    pub(crate) fn find(settings: &Settings, key: Option<&OwnerKey>) -> Result<Option<Self>, Error> {
        let Some(home) = settings.home(key)? else {
            return Ok(None);
        };
        closing::wait_for(home.path());
        let lock = match &home {
            Home::Directory(files) => files.lock(false)?,
            Home::Bucket(_) => None,
        };
        if (settings.expected).is_some_and(|head| head.store_id() != home.keys().store_id) {
            // A wrong key is the likelier cause, and the files can tell.
            match &home {
                Home::Directory(files) if lock.is_some() => _ = files.list()?,
                Home::Directory(_) => {}
                Home::Bucket(objects) => _ = objects.list()?,
            }
            return Err(OpenError::OtherStore(Authority::NamedHead).into());
        }
        Ok(Some(Self {
            settings: settings.clone(),
            home,
            lock,
            replay: Replay::default(),
            reading: None,
            seat: None,
            lag: Lag::new(),
        }))
    }

    /// Reads what is there now.
    pub(crate) fn catch_up(&mut self, witness: Option<&Watch>) -> Result<(), Error> {
        match self.home.clone() {
            Home::Directory(files) if self.lock.is_some() => {
                self.replay = Replay::default();
                self.replay = Replay::of_all(&files, true)?;
            }
            Home::Directory(_) => {}
            Home::Bucket(objects) => {
                let mut outcome = self.follow(&objects, witness, self.replay.sealed.is_none());
                for _ in 1..TRIES {
                    match &outcome {
                        Err(e @ (Error::File(_) | Error::Open(_))) if !is_outage(e) => {
                            thread::sleep(PAUSE)
                        }
                        _ => break,
                    }
                    outcome = self.follow(&objects, witness, true);
                }
                outcome?;
            }
        }
        Ok(())
    }

    fn follow(
        &mut self,
        objects: &Arc<Objects>,
        witness: Option<&Watch>,
        anew: bool,
    ) -> Result<(), Error> {
        let (listing, asked) = (anew.then(|| objects.list()).transpose()?, Instant::now());
        self.reading = witness.map(|it| it.turn().read()).transpose()?;
        let anchor = self.latest_anchor();
        let [own, latest] =
            [self.replay.head(), anchor.map(|it| it.1)].map(|it| it.map_or(0, |it| it.epoch()));
        self.lag.fell_behind(latest.saturating_sub(own));
        match (listing, anchor) {
            (None, None) => {}
            (None, Some((_, head))) => objects.advance(&mut self.replay, &head)?,
            (Some(listing), anchor) => {
                if let Some(goal) = objects.goal(&listing, anchor)? {
                    objects.rebuild((&mut self.replay, true), goal, &listing)?;
                }
            }
        }
        self.lag.drew_level(asked);
        Ok(())
    }

    fn latest_anchor(&self) -> Option<(Authority, Head)> {
        let named = self.settings.expected.map(|it| (Authority::NamedHead, it));
        let witnessed = self
            .reading
            .and_then(|it| Some((Authority::Witness, it.head?)));
        let is_own = |(_, head): &(_, Head)| head.store_id() == self.home.keys().store_id;
        (named.into_iter().chain(witnessed).filter(is_own)).max_by_key(|(_, head)| head.epoch())
    }
}
