//! The tier as a store's backups and scrubs see it.

use std::io;
use std::path::PathBuf;

use kvsev::Head;
use kvsev_shell::{Annex, NewAnnex};

use super::header::{Label, stamped};
use super::{Fault, OpenTier, stamp};
use crate::entry::Locator;
use crate::error::{Error, OpenError};

/// Finds the locator in the value of one of the store's pairs, if it has one.
pub(super) type Locate = fn(&[u8]) -> Option<Locator>;

/// While there is one, freed values keep their space, and none is moved.
struct Hold<'a>(&'a OpenTier);

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let mut books = self.0.books.lock();
        books.holds -= 1;
        if books.holds == 0 {
            let freed = std::mem::take(&mut books.freed_while_held);
            drop(books);
            freed.chunks(1024).for_each(|pieces| self.0.release(pieces));
        }
    }
}

impl Annex for OpenTier {
    fn id(&self) -> Option<[u8; 32]> {
        Some(self.id)
    }

    fn hold(&self) -> Box<dyn Send + '_> {
        self.books.lock().holds += 1;
        Box::new(Hold(self))
    }

    fn read(&self, value: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let read = |locator: Locator| {
            let sealed = self.copy_out(&locator)?;
            match locator.secret.opener().open(&mut sealed.clone()) {
                true => Ok(sealed),
                false => Err(Fault::Mismatch),
            }
        };
        let sealed = (self.locate)(value).map(read).transpose();
        sealed.map_err(|fault| match fault {
            Fault::Mismatch => io::Error::new(
                io::ErrorKind::InvalidData,
                "it has lost a value; a scrub lists such keys, which can then be set or removed",
            ),
            Fault::Io(error) => error,
        })
    }

    fn check(&self) -> Result<(), (PathBuf, io::Error)> {
        let why = "the tier's header is damaged, and no start takes it so; \
            unless a repair has written it anew, take a backup now";
        let check_header = |()| match self.medium.has_header(self.label.lock().bytes()) {
            true => Ok(()),
            false => Err(io::Error::new(io::ErrorKind::InvalidData, why)),
        };
        (self.check_name().and_then(check_header)).map_err(|error| (self.medium.name(), error))
    }

    fn mend(&self) -> io::Result<()> {
        self.check_name()?;
        self.medium.write_header(self.label.lock().bytes())
    }

    fn sealed(&self, head: &Head) {
        if let Label::Stamped(label) = &mut *self.label.lock() {
            *label = stamped(*label, stamp::of(head));
            // A stamp that lags loses nothing of this store's, and a scrub finds it.
            let _ = self.medium.write_stamp(*label);
        }
    }
}

impl OpenTier {
    pub(super) fn check_name(&self) -> io::Result<()> {
        let why = "the tier's file has been removed, moved or replaced, so the next start would \
            not find its values; take a backup now, while this process still has them";
        match self.medium.is_gone()? {
            true => Err(io::Error::new(io::ErrorKind::NotFound, why)),
            false => Ok(()),
        }
    }
}

/// A new tier that a backup's values go into, each at its old place.
pub(super) struct Restoring {
    tier: OpenTier,
    /// The end of the last value.
    end: u64,
}

impl Restoring {
    pub(super) fn new(tier: OpenTier) -> Self {
        Self { tier, end: 0 }
    }

    pub(super) fn explain(&self, error: kvsev::Error) -> OpenError {
        match self.end > self.tier.capacity {
            true => OpenError::TooSmall(self.end),
            false => Error::from(error).into(),
        }
    }
}

impl NewAnnex for Restoring {
    fn id(&self) -> [u8; 32] {
        self.tier.id
    }

    fn is_pointer(&self, value: &[u8]) -> bool {
        (self.tier.locate)(value).is_some()
    }

    fn write(&mut self, value: &[u8], bytes: &[u8]) -> io::Result<()> {
        let locator = (self.tier.locate)(value);
        let locator =
            locator.ok_or_else(|| io::Error::other("the backup is of another kind of store"))?;
        self.end = self.end.max(locator.end());
        // The rest is only measured, so that the refusal names a capacity that is enough.
        match self.end > self.tier.capacity {
            true => Ok(()),
            false => self.tier.copy_in(&locator.pieces, bytes),
        }
    }

    fn finish(&mut self) -> io::Result<()> {
        if self.end > self.tier.capacity {
            return Err(io::ErrorKind::StorageFull.into());
        }
        // The long sync comes first, while the file is still free for another try.
        self.tier.sync()?;
        (self.tier.medium).write_header(stamped(self.tier.id, stamp::NONE))
    }
}
