//! A file system in memory that fails on cue, and keeps no more than POSIX promises.
//!
//! After a power cut, each unsynced sector, length and name is old or new by itself. A sync that
//! fails gives up on its sectors, as Linux does: they still read well, but never reach the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kvsev::{Disk, DiskFile};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const SECTOR: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    /// The call fails. A write gets half way.
    Fail,
    /// The call has its effect, and then fails.
    FailLate,
    /// Calls that need space fail, and the others work.
    Full,
    /// Writes of over a sector fail, as when a quota is nearly used up.
    Cramped,
    /// A bit flips in a record on its way to the disk.
    Garble,
}

/// What a restart does to all that is unsynced.
#[derive(Clone, Copy, Debug)]
pub(super) enum Loss {
    /// Only the process ended.
    Nothing,
    All,
    /// Some of it, by this seed. Space that was never written holds noise if it is odd.
    Some(u64),
}

#[derive(Clone, Default)]
struct Inode {
    cached: Vec<u8>,
    stored: Vec<u8>,
    dirty: BTreeSet<usize>,
}

impl Inode {
    fn touch(&mut self, bytes: Range<usize>) {
        self.dirty
            .extend(bytes.start / SECTOR..bytes.end.div_ceil(SECTOR));
    }

    fn write_back(&mut self, sector: usize) {
        let end = (self.cached.len().min(self.stored.len())).min((sector + 1) * SECTOR);
        let bytes = (sector * SECTOR).min(end)..end;
        self.stored[bytes.clone()].copy_from_slice(&self.cached[bytes]);
    }
}

/// `None` is a directory.
type Names = BTreeMap<PathBuf, Option<usize>>;

#[derive(Clone, Default)]
struct State {
    inodes: Vec<Inode>,
    names: Names,
    stored_names: Names,
    /// Counts the calls that change something.
    steps: usize,
    plan: Option<(Range<usize>, Fault)>,
}

/// Its root directory is `/`.
#[derive(Clone, Default)]
pub(super) struct FaultyDisk(Arc<Mutex<State>>);

impl FaultyDisk {
    /// Counts steps from zero again, and applies `fault` to these.
    pub(super) fn during(&self, steps: Range<usize>, fault: Fault) {
        let mut state = self.0.lock();
        (state.plan, state.steps) = (Some((steps, fault)), 0);
    }

    /// Returns the number of steps since the last plan.
    pub(super) fn heal(&self) -> usize {
        let mut state = self.0.lock();
        state.plan = None;
        std::mem::take(&mut state.steps)
    }

    /// The disk as a restart would find it now. This one goes on apart from it.
    pub(super) fn restarted(&self, loss: Loss) -> Self {
        let mut state = self.0.lock().clone();
        (state.plan, state.steps) = (None, 0);
        let (seed, odds) = match loss {
            Loss::Nothing => return Self(Arc::new(Mutex::new(state))),
            Loss::All => (0, 0.0),
            Loss::Some(seed) => (seed, 0.5),
        };
        let rng = &mut StdRng::seed_from_u64(seed);
        for inode in &mut state.inodes {
            if rng.random_bool(odds) {
                let (old, new) = (inode.stored.len(), inode.cached.len());
                let len = [new, rng.random_range(old.min(new)..=new)][rng.random_range(0..2)];
                let unwritten = || if seed % 2 == 1 { rng.random() } else { 0 };
                inode.stored.resize_with(len, unwritten);
            }
            for sector in std::mem::take(&mut inode.dirty) {
                if rng.random_bool(odds) {
                    inode.write_back(sector);
                }
            }
            inode.cached.clone_from(&inode.stored);
        }
        let paths = BTreeSet::from_iter(state.names.keys().chain(state.stored_names.keys()));
        let mut names = Names::new();
        for path in paths {
            let version = [&state.stored_names, &state.names][usize::from(rng.random_bool(odds))];
            if is_directory(&names, path.parent().unwrap()) {
                names.extend(version.get(path).map(|&entry| (path.clone(), entry)));
            }
        }
        (state.stored_names, state.names) = (names.clone(), names);
        Self(Arc::new(Mutex::new(state)))
    }

    /// `act` is told of the fault, and may have had part of its effect if the call then fails.
    fn step<T>(
        &self,
        needs_space: bool,
        act: impl FnOnce(&mut State, Option<Fault>) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut state = self.0.lock();
        state.steps += 1;
        let plan = (state.plan.clone()).filter(|(steps, _)| steps.contains(&(state.steps - 1)));
        match plan.map(|(_, fault)| fault) {
            Some(Fault::Full) if needs_space => {
                act(&mut state, Some(Fault::Fail)).and(Err(ErrorKind::StorageFull.into()))
            }
            fault @ Some(Fault::Fail | Fault::FailLate) => {
                act(&mut state, fault).and(Err(io::Error::other("the disk failed")))
            }
            fault => act(&mut state, fault),
        }
    }

    /// A step that happens whole or not at all.
    fn whole_step(
        &self,
        needs_space: bool,
        act: impl FnOnce(&mut State) -> io::Result<()>,
    ) -> io::Result<()> {
        self.step(needs_space, |state, fault| match fault {
            Some(Fault::Fail) => Ok(()),
            _ => act(state),
        })
    }

    fn create(&self, path: &Path, entry: fn(&mut State) -> Option<usize>) -> io::Result<()> {
        self.whole_step(true, |state| {
            found(is_directory(&state.names, path.parent().unwrap()).then_some(()))?;
            if state.names.contains_key(path) {
                return Err(ErrorKind::AlreadyExists.into());
            }
            let entry = entry(state);
            state.names.insert(path.into(), entry);
            Ok(())
        })
    }
}

fn is_directory(names: &Names, path: &Path) -> bool {
    path == Path::new("/") || names.get(path) == Some(&None)
}

fn found<T>(entry: Option<T>) -> io::Result<T> {
    entry.ok_or(ErrorKind::NotFound.into())
}

impl Disk for FaultyDisk {
    fn create_dir(&self, directory: &Path) -> io::Result<()> {
        self.create(directory, |_| None)
    }

    fn lock_dir(&self, directory: &Path) -> io::Result<Box<dyn Send + Sync>> {
        found(is_directory(&self.0.lock().names, directory).then(|| Box::new(()) as _))
    }

    fn read_dir(&self, directory: &Path) -> io::Result<Vec<OsString>> {
        let state = self.0.lock();
        let inside = state.names.keys().filter(|p| p.parent() == Some(directory));
        Ok(inside.map(|path| super::file_name(path)).collect())
    }

    fn sync_dir(&self, directory: &Path) -> io::Result<()> {
        self.whole_step(false, |state| {
            let is_inside = |path: &Path| path.parent() == Some(directory);
            state.stored_names.retain(|path, _| !is_inside(path));
            let names = state.names.clone().into_iter();
            (state.stored_names).extend(names.filter(|(path, _)| is_inside(path)));
            Ok(())
        })
    }

    fn open(&self, path: &Path, _: bool) -> io::Result<Box<dyn DiskFile>> {
        let inode = found(self.0.lock().names.get(path).copied().flatten())?;
        Ok(Box::new(OpenFile(self.clone(), inode)))
    }

    fn create_new(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        self.create(path, |state| {
            state.inodes.push(Inode::default());
            Some(state.inodes.len() - 1)
        })?;
        self.open(path, true)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.whole_step(false, |state| {
            let entry = found(state.names.remove(from))?;
            state.names.insert(to.into(), entry);
            Ok(())
        })
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        found(self.0.lock().names.get(path).copied())?;
        self.whole_step(false, |state| found(state.names.remove(path)).map(drop))
    }
}

struct OpenFile(FaultyDisk, usize);

fn index(offset: u64) -> usize {
    offset.try_into().unwrap()
}

impl DiskFile for OpenFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.0.lock().inodes[self.1].cached.len() as u64)
    }

    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        let state = self.0.0.lock();
        let found = state.inodes[self.1]
            .cached
            .get(index(offset)..index(offset) + bytes.len());
        bytes.copy_from_slice(found.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let (start, grows) = (index(offset), offset + bytes.len() as u64 > self.size()?);
        self.0.step(grows, |state, fault| {
            let inode = &mut state.inodes[self.1];
            if fault == Some(Fault::Cramped) && bytes.len() > SECTOR {
                return Err(ErrorKind::QuotaExceeded.into());
            }
            let len = bytes.len() / if fault == Some(Fault::Fail) { 2 } else { 1 };
            inode.touch(start.min(inode.cached.len())..start + len);
            inode.cached.resize(inode.cached.len().max(start + len), 0);
            inode.cached[start..][..len].copy_from_slice(&bytes[..len]);
            // A mark comes from the stack.
            if fault == Some(Fault::Garble) && grows && len > 16 {
                inode.cached[start + len / 2] ^= 4;
            }
            Ok(())
        })
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.0.whole_step(false, |state| {
            let (inode, len) = (&mut state.inodes[self.1], index(len));
            inode.touch(len.min(inode.cached.len())..len);
            inode.cached.resize(len, 0);
            Ok(())
        })
    }

    fn sync_data(&self) -> io::Result<()> {
        self.0.step(false, |state, fault| {
            let inode = &mut state.inodes[self.1];
            let dirty = std::mem::take(&mut inode.dirty);
            if fault != Some(Fault::Fail) {
                inode.stored.resize(inode.cached.len(), 0);
                dirty.into_iter().for_each(|at| inode.write_back(at));
            }
            Ok(())
        })
    }
}
