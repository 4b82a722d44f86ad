//! Finds a tier's file, and changes it only once nothing is left that can refuse it.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use kvsev::{Builder, FileProblem, Head, Store};
use kvsev_shell::{Contents, StoreInsides};
use rustix::fs::{Access, AtFlags, CWD, accessat};

use super::annex::{Locate, Restoring};
use super::header::{
    Found, HEADER_LEN, Id, Label, Owner, SCRATCH, Verdict, adopted, header, judge, pending, stamped,
};
use super::medium::{Locked, Medium};
use super::sample::Sample;
use super::space::Space;
use super::{OpenTier, stamp};
use crate::entry::{GRANULE, Locator};
use crate::error::{Error, OpenError};

const MAX_CAPACITY: u64 = 256 << 40;

/// Untrusted space for values: a file, or shared memory.
///
/// It takes disk or memory only as values come, up to its capacity. A value takes its length,
/// rounded up to 16 bytes, and 16 more.
///
/// Nothing is created or changed until an index takes it. That refuses whatever holds anything but
/// the index's own tier, or a tier that an index in memory has left.
///
/// # Which files an index takes
///
/// A refused opening leaves the file as it was. A durable store records the random id of its first
/// tier, and takes no other.
///
/// | The file | An index with no tier yet | One that has a tier |
/// |---|---|---|
/// | Missing or empty | Begins a tier | [`OpenError::Missing`] |
/// | A tier that no durable store has recorded | Uses it again | `Missing` |
/// | A durable store's tier | [`OpenError::OtherStore`], unless it was this store's | Opens its own; otherwise `OtherStore` |
/// | Anything else, zeros included | [`OpenError::NotATier`] | `NotATier` |
///
/// Copies of a directory share their tier's id, so each commit also stamps the header. A stamp that
/// is not among the heads that the store remembers means that a copy has used the tier, which is
/// [`OpenError::Overtaken`]. An earlier stamp is that of an old copy of the tier, or follows a
/// crash. The opening then reads up to 511 of the index's values. It gives [`OpenError::Outdated`]
/// if the file ends before the last value, or if more than one of those, and more than one in 64,
/// is not there.
///
/// # A tier of the first release
///
/// It bears its store's id, which every copy of that store has too. The first copy to open it
/// adopts it under a new id, after reading such a sample, and the others then get `OtherStore`.
/// **Open the original before a restored copy, and give the copy a copy of the tier.** Adopting
/// takes a snapshot of the index. If the disk has no room for that, the tier is served as it is,
/// and adopted at a later opening.
pub struct Tier {
    /// It comes first, so that it acts while the file is still locked.
    undo: Undo,
    /// `None` while there is no file at `path`.
    file: Option<Locked>,
    path: Option<PathBuf>,
    found: Found,
    capacity: u64,
    space: Space,
    sample: Sample,
    may_format: bool,
}

impl Tier {
    /// The file or block device at `path`, which may grow to `capacity` bytes. If a new tier's file
    /// is missing, it is created with mode 0600.
    ///
    /// It is locked while it is open, and read with `pread`. Nothing beyond the capacity is written
    /// or cut off. A device never counts as empty, so its first use takes
    /// [`danger_format`](Self::danger_format).
    pub fn file(path: impl AsRef<Path>, capacity: u64) -> Result<Self, OpenError> {
        let tier = Self::at(path.as_ref(), capacity, true)?;
        if let (None, Some(path)) = (&tier.file, &tier.path) {
            let access = Access::WRITE_OK | Access::EXEC_OK;
            accessat(CWD, directory_of(path), access, AtFlags::EACCESS).map_err(io::Error::from)?;
        }
        Ok(tier)
    }

    /// New shared memory of `capacity` bytes, which is read without system calls.
    ///
    /// Its values go with the process, so a durable index refuses it.
    ///
    /// It is for Linux only, and has huge pages where the kernel gives them. Inside a confidential
    /// VM it is still the guest's own memory.
    #[cfg(target_os = "linux")]
    pub fn shared_memory(capacity: u64) -> Result<Self, OpenError> {
        use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
        check_capacity(capacity)?;
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(memfd_create("kvsev-tier", flags).map_err(io::Error::from)?);
        file.set_len(capacity)?;
        fcntl_add_seals(&file, SealFlags::SHRINK).map_err(io::Error::from)?;
        Self::new(Some(Locked::new(file)?), Found::Nothing, capacity)
    }

    /// Uses the first `capacity` bytes of a file, a device or shared memory that is open for
    /// reading and writing, and not for appending. One that has no name, as a memfd, counts as
    /// empty until something is written to it, whatever its size.
    ///
    /// A memfd of that size with `F_SEAL_SHRINK` is mapped. Anything else could be truncated under a
    /// mapping, and is read with system calls.
    ///
    /// Nothing is mapped under strict overcommit either, so no access raises `SIGBUS`.
    pub fn from_file(file: File, capacity: u64) -> Result<Self, OpenError> {
        let file = Locked::new(file)?;
        let found = look_into(&file)?;
        Self::new(Some(file), found, capacity)
    }

    /// Begins a new tier here unless the index's own is found. **Whatever the file holds is
    /// overwritten, but for the index's values. Those that it lacks read as [`Error::Damaged`].**
    ///
    /// This is for a block device's first use, and for going on after a tier or its header is lost,
    /// or after [`OpenError::Overtaken`] or [`OpenError::Outdated`]. A tier of the first release is
    /// then adopted without a sample, and keeps the values that are left.
    #[must_use]
    pub fn danger_format(mut self) -> Self {
        self.may_format = true;
        self
    }

    fn at(path: &Path, capacity: u64, writes: bool) -> Result<Self, OpenError> {
        let is_pipe = fs::metadata(path).is_ok_and(|it| it.file_type().is_fifo());
        if is_pipe {
            return Err(OpenError::NotATier);
        }
        let mut tier = match File::options().read(true).write(writes).open(path) {
            Ok(file) => Self::from_file(file, capacity)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => {
                Self::new(None, Found::Nothing, capacity)?
            }
            Err(error) => return Err(error.into()),
        };
        tier.path = Some(std::path::absolute(path)?);
        Ok(tier)
    }

    fn new(file: Option<Locked>, found: Found, capacity: u64) -> Result<Self, OpenError> {
        check_capacity(capacity)?;
        let capacity = capacity - capacity % GRANULE;
        Ok(Self {
            undo: Undo::default(),
            file,
            path: None,
            found,
            capacity,
            space: Space::new(HEADER_LEN..capacity),
            sample: Sample::default(),
            may_format: false,
        })
    }

    fn judge(&self, owner: Option<&Owner>) -> Result<Verdict, OpenError> {
        match (judge(self.found, owner, self.space.used() > 0), &self.file) {
            (Err(_) | Ok(Verdict::Free), _) if self.may_format => Ok(Verdict::Free),
            (Ok(Verdict::Free), Some(file)) if owner.is_some() && file.metadata()?.nlink() == 0 => {
                Err(OpenError::NotDurable)
            }
            (Ok(verdict @ Verdict::FirstRelease(_)), Some(file)) if !self.may_format => {
                self.sample.check(file).map(|()| verdict)
            }
            (Ok(verdict @ Verdict::Behind(_)), Some(file)) if !self.may_format => {
                let found = file.metadata()?;
                match found.is_file() && found.len() < self.space.end() {
                    true => Err(OpenError::Outdated),
                    false => self.sample.check(file).map(|()| verdict),
                }
            }
            (verdict, _) => verdict,
        }
    }

    /// Writes `id` into the header, and creates the file if it is missing.
    fn label(&mut self, id: Id) -> Result<(), OpenError> {
        if self.found == Found::Tier(id) {
            return Ok(());
        }
        if let (None, Some(path)) = (&self.file, &self.path) {
            let mut options = File::options();
            options.read(true).write(true).create_new(true).mode(0o600);
            let file = options.open(path)?;
            self.undo.created = Some(path.clone());
            self.file = Some(Locked::new(file)?);
        }
        let file = self.file.as_ref().ok_or(OpenError::Missing)?;
        if self.undo.overwritten.is_none() {
            self.undo.overwritten = Some((file.try_clone()?, first_bytes(file)?));
        }
        file.write_all_at(&header(id), 0)?;
        if id != SCRATCH {
            // The header and the file's name must last before a store records them.
            file.sync_all()?;
            if let Some(path) = &self.undo.created {
                File::open(directory_of(path))?.sync_all()?;
            }
        }
        self.found = Found::Tier(id);
        Ok(())
    }

    fn open(self, id: Id, locate: Locate) -> Result<(OpenTier, Undo), OpenError> {
        let (Some(file), Found::Tier(label)) = (self.file, self.found) else {
            return Err(OpenError::Missing);
        };
        let medium = Medium::new(file, self.path, self.capacity);
        let tier = OpenTier::new(medium, self.capacity, self.space, id, label, locate)?;
        Ok((tier, self.undo))
    }
}

impl Owner {
    /// `None` for a store in memory.
    pub fn of(store: &Store) -> Result<Option<Self>, kvsev::Error> {
        let head = store.opened().map(|_| store.head()).transpose()?;
        Ok(head.map(|head| Self {
            store_id: Some(head.store_id()),
            tier_id: store.annex_id(),
            tier_stem: store.annex_stem(),
            history: store.remembered_heads().iter().map(stamp::of).collect(),
        }))
    }
}

impl From<&Contents<'_>> for Owner {
    fn from(contents: &Contents<'_>) -> Self {
        Self {
            store_id: Some(contents.store_id()),
            tier_id: contents.annex_id(),
            tier_stem: contents.annex_stem(),
            history: contents.heads().map(stamp::of).collect(),
        }
    }
}

/// Takes back the beginning of a tier when it is dropped.
#[derive(Default)]
struct Undo {
    created: Option<PathBuf>,
    /// The file, and what stood in its header's place.
    overwritten: Option<(File, Vec<u8>)>,
}

impl Undo {
    fn disarm(mut self) {
        (self.created, self.overwritten) = (None, None);
    }
}

impl Drop for Undo {
    /// The error that led here is the one to tell.
    fn drop(&mut self) {
        if let Some(path) = &self.created {
            let _ = fs::remove_file(path);
        } else if let Some((file, start)) = &self.overwritten {
            let _ = file.write_all_at(start, 0);
            if (start.len() as u64) < HEADER_LEN {
                let _ = file.set_len(start.len() as u64);
            }
        }
    }
}

fn check_capacity(capacity: u64) -> Result<(), OpenError> {
    match (4 << 10..=MAX_CAPACITY).contains(&capacity) {
        true => Ok(()),
        false => Err(OpenError::Capacity(capacity)),
    }
}

fn is_disk_full(error: &kvsev::Error) -> bool {
    use io::ErrorKind::{QuotaExceeded, StorageFull};
    matches!(error, kvsev::Error::File(fault)
        if matches!(fault.problem(), FileProblem::Io { kind: StorageFull | QuotaExceeded, .. }))
}

fn new_id() -> Result<Id, Error> {
    kvsev_shell::fresh_bytes().map_err(|_| Error::NoEntropy)
}

fn directory_of(absolute: &Path) -> &Path {
    absolute.parent().unwrap_or(absolute)
}

fn first_bytes(file: &File) -> io::Result<Vec<u8>> {
    let mut start = header(SCRATCH);
    let len = file.read_at(&mut start, 0)?;
    start.truncate(len);
    Ok(start)
}

/// Zeros prove nothing: an ext4 volume begins with them. A device's length reads as zero.
fn look_into(file: &File) -> io::Result<Found> {
    let (metadata, start) = (file.metadata()?, first_bytes(file)?);
    let is_unwritten = metadata.nlink() == 0 && metadata.blocks() == 0;
    let is_empty = start.is_empty() || (is_unwritten && start.iter().all(|&byte| byte == 0));
    Ok(match metadata.is_file() && is_empty {
        true => Found::Nothing,
        false => Found::in_file(&start),
    })
}

impl fmt::Debug for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tier")
            .field("capacity", &self.capacity)
            .finish_non_exhaustive()
    }
}

/// How an index takes a tier.
pub trait TierInsides: Sized {
    /// Notes a value that the index holds.
    fn claim(&mut self, locator: &Locator) -> Result<(), OpenError>;

    /// Whether it can serve the claimed values of a durable store, or with `None` those of an index
    /// in memory.
    fn check(&self, owner: Option<&Owner>) -> Result<(), OpenError>;

    /// Whether any index can have it.
    fn check_kind(&self) -> Result<(), OpenError>;

    /// Whether a new durable store can have it.
    fn check_new(&self) -> Result<(), OpenError>;

    /// Makes the file for a durable store that is yet to be created. Unless that comes to
    /// [`serve`](Self::serve) it, dropping it takes this back.
    fn reserve(&mut self) -> Result<(), OpenError>;

    /// Takes the file for an index in `store`, which records that, or for one in memory.
    ///
    /// The header gets an id only after the store has recorded it. What it says until then lets
    /// the next start go on, on either side of the record.
    fn serve(self, store: Option<&Store>, locate: Locate) -> Result<Arc<OpenTier>, OpenError>;

    /// Restores `backup` into `builder`'s directory, and its values into this tier, which is new.
    fn restore(self, builder: &Builder, backup: &Path, locate: Locate) -> Result<Head, OpenError>;

    /// The tier of a stopped store, which is only read.
    fn inspect(
        path: &Path,
        contents: &Contents<'_>,
        locate: Locate,
    ) -> Result<Box<dyn kvsev_shell::Annex>, OpenError>;
}

impl TierInsides for Tier {
    fn claim(&mut self, locator: &Locator) -> Result<(), OpenError> {
        if locator.end() > self.capacity {
            return Err(OpenError::TooSmall(locator.end()));
        }
        locator.pieces.iter().for_each(|&it| self.space.claim(it));
        self.sample.offer(locator);
        Ok(())
    }

    fn check(&self, owner: Option<&Owner>) -> Result<(), OpenError> {
        self.judge(owner).map(drop)
    }

    fn check_kind(&self) -> Result<(), OpenError> {
        match self.found == Found::Foreign && !self.may_format {
            true => Err(OpenError::NotATier),
            false => Ok(()),
        }
    }

    fn check_new(&self) -> Result<(), OpenError> {
        self.check(Some(&Owner::default()))
    }

    fn reserve(&mut self) -> Result<(), OpenError> {
        self.check_new()?;
        self.label(pending(new_id()?))
    }

    fn serve(mut self, store: Option<&Store>, locate: Locate) -> Result<Arc<OpenTier>, OpenError> {
        let owner = store.map(Owner::of).transpose().map_err(Error::from)?;
        let owner = owner.as_ref().and_then(Option::as_ref);
        let verdict = self.judge(owner)?;
        let recorded = owner.and_then(|it| it.tier_id.filter(|&id| Some(id) != it.store_id));
        let stamp = owner.and_then(|it| it.history.last().copied());
        let stamp = stamp.unwrap_or(stamp::NONE);
        let id = match (verdict, recorded) {
            (Verdict::Own(id) | Verdict::Behind(id), _) => id,
            _ if owner.is_none() => self.label(SCRATCH).map(|()| SCRATCH)?,
            // Should a lost tier turn up again, it is still the store's.
            (Verdict::Free, Some(id)) => self.label(stamped(id, stamp)).map(|()| id)?,
            (Verdict::Free, None) => {
                let id = new_id()?;
                self.label(pending(id)).map(|()| id)?
            }
            (Verdict::FirstRelease(_), Some(id)) => id,
            (Verdict::FirstRelease(store_id), None) => adopted(store_id, new_id()?),
        };
        let (tier, undo) = self.open(id, locate)?;
        let attach = |tier: &Arc<OpenTier>| {
            store.map_or(Ok(()), |it| it.attach(Arc::<OpenTier>::downgrade(tier)))
        };
        let mut tier = Arc::new(tier);
        match (attach(&tier), verdict) {
            (Ok(()), _) => undo.disarm(),
            // The store's own id takes no snapshot. The next start tries again.
            (Err(error), Verdict::FirstRelease(store_id)) if is_disk_full(&error) => {
                let unshared = Arc::get_mut(&mut tier).ok_or_else(|| Error::from(error))?;
                unshared.id = store_id;
                return Ok(attach(&tier).map(|()| tier).map_err(Error::from)?);
            }
            (Err(error), _) => return Err(Error::from(error).into()),
        }
        if owner.is_some() {
            let label = stamped(id, stamp);
            if !tier.medium.has_header(label) {
                tier.medium.write_header(label)?;
            }
            *tier.label.lock() = Label::Stamped(label);
        }
        Ok(tier)
    }

    fn restore(
        mut self,
        builder: &Builder,
        backup: &Path,
        locate: Locate,
    ) -> Result<Head, OpenError> {
        self.check_new()?;
        let id = new_id()?;
        // Until it is finished, another restoring may take the file.
        self.label(pending(id))?;
        let (tier, undo) = self.open(id, locate)?;
        let mut restoring = Restoring::new(tier);
        let restored = kvsev_shell::restore_with(builder, backup, &mut restoring);
        let head = restored.map_err(|error| restoring.explain(error))?;
        undo.disarm();
        Ok(head)
    }

    fn inspect(
        path: &Path,
        contents: &Contents<'_>,
        locate: Locate,
    ) -> Result<Box<dyn kvsev_shell::Annex>, OpenError> {
        let tier = Self::at(path, MAX_CAPACITY, false)?;
        match tier.judge(Some(&contents.into()))? {
            Verdict::Own(id) | Verdict::Behind(id) | Verdict::FirstRelease(id) => {
                Ok(Box::new(tier.open(id, locate)?.0))
            }
            Verdict::Free => Err(OpenError::Missing),
        }
    }
}
