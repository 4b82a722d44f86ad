//! A look into a directory or a bucket that takes nothing over.

use std::fs::File;
use std::path::Path;

use kvsev_core::lease::Leases;
use kvsev_tree::{Export, Map};

use super::hearing::{Inquest, Loaded};
use super::restore::Vacancy;
use super::{Home, backup};
use crate::annex::{self, Annex};
use crate::auth_vms::{Daemon, Founder};
use crate::clock::Clock;
use crate::disk::snapshot::{PIECE, Prologue};
use crate::disk::{DiskFile, Replay};
use crate::error::{Damage, Error, Finding, Opened};
use crate::head::Head;
use crate::scrub::Scrub;
use crate::witness::Watch;

/// A stopped store, or a copy of a running one, from [`Builder::inspect`](crate::Builder::inspect).
///
/// Its files have been read whole, and hashed to their head.
#[derive(derive_more::Debug)]
#[debug("Inspection({:?})", self.head())]
pub struct Inspection {
    loaded: Loaded,
    opened: Opened,
    prologue: Prologue,
    annex: Option<Box<dyn Annex>>,
}

/// The pairs in a store's files, which no Auth VM confirms. They are good for refusing a start.
#[derive(Clone, Copy, derive_more::Debug)]
#[debug("Contents {{ .. }}")]
pub struct Contents<'a> {
    replay: &'a Replay,
    store_id: [u8; 32],
}

impl Loaded {
    pub(crate) fn contents(&self) -> Contents<'_> {
        let (replay, store_id) = (&self.replay, self.home.keys().store_id);
        Contents { replay, store_id }
    }

    /// Has `check` judge the pairs. It hears again of any change that it refuses.
    pub(crate) fn show<E>(
        &mut self,
        check: &mut dyn FnMut(&Contents<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        check(&self.contents())?;
        self.replay.changed = Some(Vec::new());
        Ok(())
    }

    pub(crate) fn inspect(
        mut self,
        witness: Option<&Watch>,
        visit: Option<(Founder, Option<Daemon>)>,
        clock: &Clock,
    ) -> Result<Inspection, Error> {
        let inquest = match visit {
            // A bucket's primary may be running there, and be past the witness's reading by now.
            _ if self.reading.is_some_and(|reading| reading.head.is_some()) => Inquest::default(),
            Some((founder, Some(mut daemon))) => self.question(&founder, &mut daemon)?,
            _ => Inquest::default(),
        };
        let reading = self.reading_of(witness)?;
        let verdict = self.judge(reading.and_then(|it| it.head), &inquest)?;
        let (opened, unmarked) = self.conclude(verdict, &inquest)?;
        // A running copy may not have shown this version yet, and still serves the last under a lease.
        let witnessed = reading.map_or(Leases::Off, |it| it.leases);
        clock.pause(Leases::Off.wait_for(witnessed.max(self.replay.leases())))?;
        unmarked.inspect(|&index| self.replay.settle(index));
        let prologue = Prologue {
            stage: self.replay.sealed.clone().ok_or(Finding::WaitingRequest)?,
            earlier: std::mem::take(&mut self.replay.earlier),
        };
        Ok(Inspection {
            loaded: self,
            opened,
            prologue,
            annex: None,
        })
    }
}

impl Inspection {
    /// The head of the files.
    pub fn head(&self) -> Head {
        self.prologue.stage.head
    }

    /// What says that this head is the latest.
    pub fn opened(&self) -> Opened {
        self.opened
    }

    /// What [`Store::scrub`](crate::Store::scrub) would find. A damaged file has already failed the
    /// inspection itself.
    pub fn scrub(&self) -> Result<Scrub, Error> {
        let (contents, mut scrub) = (self.contents(), Scrub::default());
        annex::check_at_hand(contents.annex_id(), self.annex.as_deref())?;
        let count = (self.loaded.replay.map.len()).and_then(|n| n.confirm(&self.head().root()));
        scrub.sound_pairs = count.map_err(Damage::from)?;
        if let Some(annex) = &self.annex {
            scrub.add_annex(&**annex, contents.pairs())?;
        }
        Ok(scrub)
    }

    /// Does what [`Store::backup`](crate::Store::backup) does.
    pub fn backup(&self, path: impl AsRef<Path>) -> Result<Head, Error> {
        let path = path.as_ref();
        (self.loaded.home).back_up_to(path, |file| self.write_backup(file, path))
    }

    /// Lays this version out in `home`, with the same anchor and tier.
    pub(crate) fn copy_to(&self, home: &Home) -> Result<(), Error> {
        if home.bucket().is_some() {
            self.loaded.check_has_no_tier()?;
        }
        let pieces = self.contents().pieces();
        let write =
            |file: &_| backup::write_checked(home.keys(), file, &self.prologue, pieces, None);
        Vacancy::find(home)?.fill(&self.head(), write, || Ok(()))
    }

    /// Frees the pairs, and keeps any directory locked.
    pub(crate) fn into_lock(self) -> impl Sized {
        self.loaded.lock
    }

    fn write_backup(&self, file: Box<dyn DiskFile>, name: &Path) -> Result<Head, Error> {
        let (keys, annex) = (self.loaded.home.keys(), self.annex.as_deref());
        let pieces = self.contents().pieces();
        backup::write(keys, (file, name), self.prologue.clone(), pieces, annex)
    }
}

impl<'a> Contents<'a> {
    /// The id of the owner key's store.
    pub fn store_id(&self) -> [u8; 32] {
        self.store_id
    }

    /// The last heads in the files, oldest first.
    pub fn heads(&self) -> impl Iterator<Item = &'a Head> + use<'a> {
        self.replay.heads()
    }

    /// The keys that were written since these were last checked. With `None`, any pair may have changed.
    pub fn changed_keys(&self) -> Option<&'a [Vec<u8>]> {
        self.replay.changed.as_deref()
    }

    /// The annex that the files record.
    pub fn annex_id(&self) -> Option<[u8; 32]> {
        annex::held(self.replay.ties().annex())
    }

    /// What [`annex_stem`](crate::StoreInsides::annex_stem) would give.
    pub fn annex_stem(&self) -> Option<[u8; 24]> {
        annex::stem(self.replay.ties().annex())
    }

    /// The value of `key`.
    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let root = (self.replay.sealed.as_ref()).map_or_else(Map::empty_root, |it| it.head.root());
        let found = self.replay.map.get(key).and_then(|it| it.confirm(&root));
        Ok(found.map_err(Damage::from)?)
    }

    /// Every pair, in no order.
    pub fn pairs(&self) -> impl Iterator<Item = Result<(Vec<u8>, Vec<u8>), Error>> + use<'a> {
        let mut is_first = true;
        self.pieces().flat_map(move |piece| {
            let is_first = std::mem::take(&mut is_first);
            let pairs = piece.and_then(|piece| {
                let pairs = kvsev_tree::pairs_in(&piece, is_first);
                let pairs = pairs.map_err(Damage::from)?;
                let own = |&(key, value): &(&[u8], &[u8])| Ok((key.into(), value.into()));
                Ok(Vec::from_iter(pairs.iter().map(own)))
            });
            pairs.unwrap_or_else(|error| vec![Err(error)])
        })
    }

    /// It ends after its first error.
    fn pieces(&self) -> impl Iterator<Item = Result<Vec<u8>, Error>> + use<'a> {
        let map = &self.replay.map;
        let mut rest = Some(Export::default());
        std::iter::from_fn(move || {
            let mut piece = Vec::new();
            let mut export = rest.take()?;
            let more = export.next_piece(map, PIECE, &mut piece);
            rest = more.is_ok().then_some(export);
            let more = more.map(|more| more.then_some(piece));
            (more.map_err(|damage| Damage::from(damage).into())).transpose()
        })
    }
}

/// What the command asks of a stopped store.
pub trait InspectionInsides {
    /// Writes the backup into an empty file that is open for reading too, and that errors call `name`.
    fn backup_into(&self, file: File, name: &Path) -> Result<Head, Error>;

    /// The pairs in the files.
    fn contents(&self) -> Contents<'_>;

    /// Has scrubs and backups cover `annex`. Nothing is recorded.
    fn attach(&mut self, annex: Box<dyn Annex>);
}

impl InspectionInsides for Inspection {
    fn backup_into(&self, file: File, name: &Path) -> Result<Head, Error> {
        self.write_backup(Box::new(file), name)
    }

    fn contents(&self) -> Contents<'_> {
        self.loaded.contents()
    }

    fn attach(&mut self, annex: Box<dyn Annex>) {
        self.annex = Some(annex);
    }
}
