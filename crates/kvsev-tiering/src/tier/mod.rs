//! Values, encrypted into untrusted space. It knows no keys.

mod annex;
mod header;
#[cfg_attr(not(target_os = "linux"), path = "no_mapping.rs")]
mod mapping;
mod medium;
mod opening;
mod sample;
mod space;
mod stamp;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::{fmt, io};

use kvsev::{BadInput, MAX_VALUE_LEN};
use parking_lot::{Mutex, MutexGuard};

use self::annex::Locate;
pub use self::header::Owner;
use self::header::{HEADER_LEN, Id, Label, SCRATCH};
use self::medium::Medium;
pub use self::opening::{Tier, TierInsides};
use self::space::Space;
use crate::entry::{Entry, Extent, Locator, MAX_INLINE_LEN, Pieces, sealed_len};
use crate::error::Error;
use crate::secret::{Secret, TAG_LEN};

/// Less waste than this is not worth a compaction.
const TOLERATED_WASTE: u64 = 8 << 20;
/// Writers wait while the file is cut, so it is cut a step at a time.
const TRIM_STEP: u64 = 16 << 20;
/// A smaller hole is not worth giving back.
const LARGE_HOLE: u64 = 64 << 10;

/// A [`Tier`] that an index has taken. `kvsev-server` has one too.
pub struct OpenTier {
    medium: Medium,
    capacity: u64,
    id: Id,
    /// What stands for the id in the header.
    label: Mutex<Label>,
    locate: Locate,
    books: Mutex<Books>,
    is_wasteful: AtomicBool,
    moved: AtomicU64,
    integrity_failures: AtomicU64,
}

struct Books {
    space: Space,
    /// Nothing has been written beyond this.
    len: u64,
    /// All bytes that were ever freed, and the holes that the opening found.
    freed: u64,
    /// Those of them that were freed before the last compaction, or by it.
    freed_by_compaction: u64,
    /// The backups and scrubs that are under way.
    holds: usize,
    freed_while_held: Vec<Extent>,
}

impl Books {
    fn newly_freed(&self) -> u64 {
        self.freed.saturating_sub(self.freed_by_compaction)
    }

    /// A compaction reads the whole index, so it waits until enough has changed to pay for that.
    fn is_wasteful(&self) -> bool {
        self.len > 2 * self.space.used() + TOLERATED_WASTE && self.newly_freed() > self.len / 4
    }
}

/// Counts for monitoring. Nothing authenticates them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The most bytes that the tier may take.
    pub capacity: u64,
    /// The bytes that it takes, with its holes.
    pub len: u64,
    /// The bytes that its values take.
    pub used: u64,
    /// The values that compaction has moved.
    pub moved: u64,
    /// The reads that have failed with [`Error::Damaged`].
    pub integrity_failures: u64,
}

/// Why a locator gave no value. It means nothing if the value's space may have been freed since.
#[derive(Debug)]
pub enum Fault {
    /// The bytes are wrong or missing.
    Mismatch,
    /// The system could not read them.
    Io(io::Error),
}

impl OpenTier {
    fn new(
        medium: Medium,
        capacity: u64,
        space: Space,
        id: Id,
        label: Id,
        locate: Locate,
    ) -> io::Result<Self> {
        let books = Books {
            len: medium.len()?.clamp(space.end(), capacity),
            freed: space.end().saturating_sub(HEADER_LEN + space.used()),
            space,
            freed_by_compaction: 0,
            holds: 0,
            freed_while_held: Vec::new(),
        };
        Ok(Self {
            is_wasteful: AtomicBool::new(books.is_wasteful()),
            books: Mutex::new(books),
            medium,
            capacity,
            id,
            label: Mutex::new(Label::Fixed(label)),
            locate,
            moved: AtomicU64::new(0),
            integrity_failures: AtomicU64::new(0),
        })
    }

    /// Encrypts `value` into free space. [`sync`](Self::sync) comes before an index names it.
    pub fn write(&self, value: &[u8]) -> Result<Locator, Error> {
        if value.len() > MAX_VALUE_LEN {
            return Err(BadInput::ValueTooLong(value.len()).into());
        }
        let pieces = self.allocate(|space| space.take(sealed_len(value.len()) as u64));
        self.fill(pieces.ok_or(Error::Full)?, value)
    }

    /// Makes earlier writes durable, if the index is. It fails if the next opening would not find them.
    pub fn sync(&self) -> io::Result<()> {
        match self.id {
            SCRATCH => Ok(()),
            _ => self.medium.sync().and_then(|()| self.check_name()),
        }
    }

    /// Starts to fetch a value that will be read soon.
    pub fn prefetch(&self, locator: &Locator) {
        locator
            .pieces
            .iter()
            .for_each(|&it| self.medium.prefetch(it));
    }

    /// Copies a value out once, and decrypts the copy.
    #[inline]
    pub fn read(&self, locator: &Locator) -> Result<Vec<u8>, Fault> {
        // The key is expanded while the bytes travel.
        if let Some(&first) = locator.pieces.first() {
            self.medium.prefetch_mapped(first);
        }
        let opener = locator.secret.opener();
        let mut copy = self.copy_out(locator)?;
        if !opener.open(&mut copy) {
            return Err(Fault::Mismatch);
        }
        copy.truncate(locator.value_len());
        Ok(copy)
    }

    #[inline]
    fn copy_out(&self, locator: &Locator) -> Result<Vec<u8>, Fault> {
        let mut copy = vec![0; sealed_len(locator.value_len())];
        let mut rest = &mut copy[..];
        for &piece in &locator.pieces {
            let part = rest.split_off_mut(..piece.len()).ok_or(Fault::Mismatch)?;
            let read = self.medium.read(piece, part);
            read.map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => Fault::Mismatch,
                _ => Fault::Io(error),
            })?;
        }
        Ok(copy)
    }

    fn copy_in(&self, pieces: &[Extent], mut sealed: &[u8]) -> io::Result<()> {
        pieces.iter().try_for_each(|&piece| {
            let part = sealed.split_off(..piece.len());
            self.medium
                .write(piece, part.ok_or(io::ErrorKind::InvalidData)?)
        })
    }

    /// Frees a value's space, once no index names it or can come to name it again.
    pub fn free(&self, locator: &Locator) {
        self.release(&locator.pieces);
    }

    /// Whether it is mostly holes, and enough has been freed since the last compaction.
    pub fn is_wasteful(&self) -> bool {
        self.is_wasteful.load(Relaxed)
    }

    /// Whether a backup or a scrub is under way, so that nothing is moved or freed.
    pub fn is_held(&self) -> bool {
        self.books.lock().holds > 0
    }

    /// Counts for monitoring.
    pub fn stats(&self) -> Stats {
        let books = self.books.lock();
        Stats {
            capacity: self.capacity,
            len: books.len,
            used: books.space.used(),
            moved: self.moved.load(Relaxed),
            integrity_failures: self.integrity_failures.load(Relaxed),
        }
    }
}

impl OpenTier {
    pub(crate) fn store(&self, value: &[u8]) -> Result<Entry, Error> {
        match value.len() {
            ..=MAX_INLINE_LEN => Ok(Entry::Inline(value.into())),
            _ => self.write(value).map(Entry::Located),
        }
    }

    #[inline]
    pub(crate) fn load(&self, entry: Option<&Entry>) -> Result<Option<Vec<u8>>, Fault> {
        match entry {
            None => Ok(None),
            Some(Entry::Inline(value)) => Ok(Some(value.to_vec())),
            Some(Entry::Located(locator)) => self.read(locator).map(Some),
        }
    }

    /// The error for a fault that no race explains.
    pub(crate) fn blame(&self, fault: Fault, key: &[u8]) -> Error {
        match fault {
            Fault::Mismatch => {
                self.integrity_failures.fetch_add(1, Relaxed);
                Error::Damaged { key: key.to_vec() }
            }
            Fault::Io(error) => error.into(),
        }
    }

    /// Writes a value again, in one piece that ends no later than it does. `None` if there is no
    /// such place, if the tier is held, or if the value cannot be read: damage stays where it is.
    pub fn copy_down(&self, old: &Locator) -> Result<Option<Locator>, Error> {
        if self.is_held() {
            return Ok(None);
        }
        let len = sealed_len(old.value_len()) as u64;
        let place = |space: &mut Space| Some([space.take_whole(len, old.end())?].into());
        let Some(pieces) = self.allocate(place) else {
            return Ok(None);
        };
        // Either this space or the old will be freed.
        self.books.lock().freed_by_compaction += len;
        let Ok(value) = self.read(old) else {
            self.release(&pieces);
            return Ok(None);
        };
        self.fill(pieces, &value).map(Some)
    }

    pub(crate) fn count_moves(&self, count: u64) {
        self.moved.fetch_add(count, Relaxed);
    }

    /// Where the values would end if there were no holes, and where they do.
    pub(crate) fn ideal_and_real_end(&self) -> (u64, u64) {
        let space = &self.books.lock().space;
        (HEADER_LEN + space.used(), space.end())
    }

    /// Whether the holes add up to a value of `len` bytes, and are not those that compaction left.
    pub fn may_compact_for(&self, len: usize) -> bool {
        let books = self.books.lock();
        books.space.free().min(books.newly_freed()) >= sealed_len(len) as u64
    }

    pub(crate) fn begin_compaction(&self) {
        let mut books = self.books.lock();
        books.freed_by_compaction = books.freed;
    }

    /// Gives the free end of the tier, and its large holes, back to the system.
    pub fn give_back(&self) -> io::Result<()> {
        let mut books = self.books.lock();
        self.is_wasteful.store(false, Relaxed);
        while books.len > books.space.end() {
            let len = books.space.end().max(books.len.saturating_sub(TRIM_STEP));
            self.medium.discard(len, books.len)?;
            books.len = len;
            MutexGuard::bump(&mut books);
        }
        let mut next = 0;
        while let Some(hole) = books.space.free_from(next)
            && hole.start < books.len
        {
            next = hole.end.min(books.len).min(hole.start + TRIM_STEP);
            if next - hole.start >= LARGE_HOLE {
                self.medium.punch(hole.start, next);
            }
            MutexGuard::bump(&mut books);
        }
        self.is_wasteful.store(books.is_wasteful(), Relaxed);
        Ok(())
    }

    fn allocate(&self, take: impl FnOnce(&mut Space) -> Option<Pieces>) -> Option<Pieces> {
        let mut books = self.books.lock();
        let pieces = take(&mut books.space)?;
        books.len = pieces.iter().map(|it| it.end()).fold(books.len, u64::max);
        Some(pieces)
    }

    /// Encrypts in private memory, so that the tier never sees plaintext, and cannot change what
    /// the tag covers.
    fn fill(&self, pieces: Pieces, value: &[u8]) -> Result<Locator, Error> {
        let write = || -> Result<_, Error> {
            let len =
                u32::try_from(value.len()).map_err(|_| BadInput::ValueTooLong(value.len()))?;
            let mut sealed = Vec::with_capacity(sealed_len(value.len()));
            sealed.extend_from_slice(value);
            sealed.resize(sealed_len(value.len()) - TAG_LEN, 0);
            let secret = Secret::seal(&mut sealed).ok_or(Error::NoEntropy)?;
            self.copy_in(&pieces, &sealed)?;
            Ok((secret, len))
        };
        let (secret, len) = write().inspect_err(|_| self.release(&pieces))?;
        Ok(Locator {
            secret,
            len,
            pieces,
        })
    }

    fn release(&self, pieces: &[Extent]) {
        let mut books = self.books.lock();
        if books.holds > 0 {
            return books.freed_while_held.extend(pieces);
        }
        for &piece in pieces {
            books.space.release(piece);
            books.freed += piece.len() as u64;
        }
        if books.is_wasteful() {
            self.is_wasteful.store(true, Relaxed);
        }
    }
}

impl fmt::Debug for OpenTier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OpenTier").field(&self.stats()).finish()
    }
}
