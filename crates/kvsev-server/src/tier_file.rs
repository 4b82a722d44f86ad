//! A tier's file, and what is done with it while no server runs.

use std::io;
use std::path::{Path, PathBuf};

use kvsev::{Builder, Head, Store};
use kvsev_shell::{Annex, Contents};
use kvsev_tiering::TierInsides;
use kvsev_tiering::{OpenError, Tier};

use crate::error::StartError;
use crate::item::Item;
use crate::nest::Nest;

/// An untrusted file for large values, which are encrypted there.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TierFile {
    /// A durable store records its tier, and takes no other. For any other store, the file must be
    /// missing, empty, or a tier that a server in memory has left.
    pub path: PathBuf,
    /// The file never grows beyond so many bytes: at least twice the size of the largest item.
    pub capacity: u64,
    /// Values that are longer than this go there.
    pub item_size: usize,
    /// Begins a new tier at `path` unless the store's own is there: for a block device's first use,
    /// or to go on after a tier is lost. **Whatever is there is overwritten, and reads of the lost
    /// values fail.**
    pub danger_format: bool,
}

impl TierFile {
    /// A tier for values over 512 bytes.
    pub fn new(path: impl Into<PathBuf>, capacity: u64) -> Self {
        Self {
            path: path.into(),
            capacity,
            item_size: 512,
            danger_format: false,
        }
    }

    /// Whether a store that is yet to be created can have this tier. It changes nothing.
    pub fn check_new(&self) -> Result<(), StartError> {
        self.find()?.check_new().map_err(self.blame())
    }

    /// Makes the file ahead of the store that `builder` is to create, so that a failure leaves no store.
    pub fn begin(&self, builder: &Builder) -> Result<NewTier<'_>, StartError> {
        let nest = self.nest(builder)?;
        let mut tier = self.find()?;
        tier.reserve().map_err(self.blame())?;
        Ok(NewTier {
            file: self,
            tier,
            _nest: nest,
        })
    }

    /// Restores a server's backup into `builder`'s directory and into this file, and returns its
    /// head. The file must be one that a new store can have. After an error, a missing one still is missing.
    pub fn restore(&self, builder: &Builder, backup: &Path) -> Result<Head, StartError> {
        let _nest = self.nest(builder)?;
        let tier = self.find()?;
        (tier.restore(builder, backup, Item::locator_in)).map_err(self.blame())
    }

    fn nest(&self, builder: &Builder) -> Result<Nest, StartError> {
        let nest = Nest::new(&self.path, &kvsev_shell::named_directory(builder)?);
        nest.map_err(OpenError::from).map_err(self.blame())
    }

    /// Locks the file if it exists, and changes nothing.
    pub(crate) fn find(&self) -> Result<Tier, StartError> {
        let tier = Tier::file(&self.path, self.capacity).map_err(self.blame())?;
        Ok(match self.danger_format {
            true => tier.danger_format(),
            false => tier,
        })
    }

    pub(crate) fn blame(&self) -> impl FnOnce(OpenError) -> StartError {
        |error| match error {
            OpenError::Index(kvsev_tiering::Error::Index(error)) => error.into(),
            error => StartError::Tier(self.path.clone(), Box::new(error)),
        }
    }
}

/// A tier that no store has yet. Dropping it removes what [`TierFile::begin`] made.
#[derive(Debug)]
pub struct NewTier<'a> {
    file: &'a TierFile,
    tier: Tier,
    _nest: Nest,
}

impl NewTier<'_> {
    /// Has the new `store` record it.
    pub fn give_to(self, store: &Store) -> Result<(), StartError> {
        let served = self.tier.serve(Some(store), Item::locator_in);
        served.map(drop).map_err(self.file.blame())
    }
}

/// The tier of a stopped server's store, for a scrub or a backup. It is only read.
///
/// Without `tier`, this fails if any item's data lies in one.
pub fn annex_of(
    tier: Option<&TierFile>,
    contents: &Contents<'_>,
) -> Result<Box<dyn Annex>, StartError> {
    if let Some(tier) = tier {
        return Tier::inspect(&tier.path, contents, Item::locator_in).map_err(tier.blame());
    }
    // Damage is for the scrub to find.
    let mut records = contents.pairs().map_while(Result::ok);
    match records.any(|(_, record)| Item::locator_in(&record).is_some()) {
        true => Err(StartError::TierNotNamed),
        false => Ok(Box::new(NoTier)),
    }
}

/// For a stopped store none of whose items lies in a tier.
struct NoTier;

impl Annex for NoTier {
    fn id(&self) -> Option<[u8; 32]> {
        None
    }

    fn hold(&self) -> Box<dyn Send + '_> {
        Box::new(())
    }

    fn read(&self, value: &[u8]) -> io::Result<Option<Vec<u8>>> {
        match Item::locator_in(value) {
            Some(_) => Err(io::Error::other(StartError::TierNotNamed)),
            None => Ok(None),
        }
    }
}
