//! Objects in the shape of files. Each holds no more than it has been asked for, and a little.

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;

use parking_lot::Mutex;

use super::Objects;
use super::name::{Name, Sort};
use crate::disk::DiskFile;

/// The size of each part of a snapshot but the last.
const PART: u64 = 8 << 20;

fn copy_from(held: &[u8], offset: u64, bytes: &mut [u8]) -> io::Result<()> {
    let rest = usize::try_from(offset).ok().and_then(|at| held.get(at..));
    rest.unwrap_or_default().read_exact(bytes)
}

/// A connection that breaks is no file that is cut short.
fn read_up_to(source: &mut dyn Read, len: u64, bytes: &mut Vec<u8>) -> io::Result<()> {
    let read = source.take(len).read_to_end(bytes);
    read.map(drop).map_err(io::Error::other)
}

fn append_only() -> io::Error {
    io::Error::other("an object is written once, from its start to its end")
}

/// One object: read as far as it is needed, or else in the making.
pub(super) struct Object(Mutex<(Vec<u8>, Box<dyn Read + Send>)>);

impl Object {
    pub(super) fn of(source: Box<dyn Read + Send>) -> Self {
        Self(Mutex::new((Vec::new(), source)))
    }

    pub(super) fn with_bytes<T>(&self, look: impl FnOnce(&[u8]) -> T) -> T {
        look(&self.0.lock().0)
    }
}

impl DiskFile for Object {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.lock().0.len() as u64)
    }

    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        let (held, source) = &mut *self.0.lock();
        // One more byte finds the end, and so frees the connection for the next request.
        let lacking = (offset + bytes.len() as u64 + 1).saturating_sub(held.len() as u64);
        read_up_to(source, lacking, held)?;
        copy_from(held, offset, bytes)
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let held = &mut self.0.lock().0;
        (offset == held.len() as u64)
            .then(|| held.extend_from_slice(bytes))
            .ok_or_else(append_only)
    }

    fn set_len(&self, _: u64) -> io::Result<()> {
        Err(append_only())
    }

    fn sync_data(&self) -> io::Result<()> {
        Ok(())
    }
}

/// A snapshot, one part at a time. The first read ends the writing, and every read is of the bucket.
pub(super) struct Parts {
    objects: Arc<Objects>,
    snapshot: Name,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    size: u64,
    unsent: Vec<u8>,
    fetched: Option<(u64, Vec<u8>)>,
}

impl Parts {
    pub(super) fn of(objects: &Arc<Objects>, snapshot: Name) -> Self {
        let size = snapshot.number;
        Self {
            objects: objects.clone(),
            snapshot,
            state: Mutex::new(State {
                size,
                ..State::default()
            }),
        }
    }

    /// The parts that have been sent, or may have been.
    pub(super) fn names(&self) -> impl Iterator<Item = Name> {
        let count = self.state.lock().size.div_ceil(PART);
        (0..count).map(|at| self.snapshot.with(Sort::Part, at))
    }

    fn name(&self, at: u64) -> String {
        self.snapshot.with(Sort::Part, at).to_string()
    }

    /// The name is random, so whatever has it is an earlier try at this very request.
    fn send(&self, state: &mut State) -> io::Result<()> {
        if !state.unsent.is_empty() {
            let name = self.name((state.size - 1) / PART);
            self.objects.bucket.put(&name, &state.unsent, true)?;
            state.unsent.clear();
        }
        Ok(())
    }

    fn part<'a>(&self, state: &'a mut State, at: u64) -> io::Result<&'a [u8]> {
        let mut bytes = match state.fetched.take() {
            Some((held, bytes)) if held == at => return Ok(&state.fetched.insert((at, bytes)).1),
            other => other.unwrap_or_default().1,
        };
        let mut source = match self.objects.bucket.get(&self.name(at)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Box::new(io::empty()),
            source => source?,
        };
        bytes.clear();
        read_up_to(&mut source, PART + 1, &mut bytes)?;
        Ok(&state.fetched.insert((at, bytes)).1)
    }
}

/// How many of `len` bytes at `offset` lie in the same part as the first.
fn within_part(offset: u64, len: usize) -> usize {
    usize::try_from(PART - offset % PART).map_or(len, |left| left.min(len))
}

impl DiskFile for Parts {
    fn size(&self) -> io::Result<u64> {
        Ok(self.state.lock().size)
    }

    fn read_exact_at(&self, mut bytes: &mut [u8], mut offset: u64) -> io::Result<()> {
        let state = &mut *self.state.lock();
        self.send(state)?;
        while !bytes.is_empty() {
            let (first, rest) = bytes.split_at_mut(within_part(offset, bytes.len()));
            copy_from(self.part(state, offset / PART)?, offset % PART, first)?;
            (offset, bytes) = (offset + first.len() as u64, rest);
        }
        Ok(())
    }

    fn write_all_at(&self, mut bytes: &[u8], offset: u64) -> io::Result<()> {
        let state = &mut *self.state.lock();
        if offset != state.size || state.fetched.is_some() {
            return Err(append_only());
        }
        while !bytes.is_empty() {
            let (first, rest) = bytes.split_at(within_part(state.size, bytes.len()));
            state.unsent.extend_from_slice(first);
            (state.size, bytes) = (state.size + first.len() as u64, rest);
            if state.size.is_multiple_of(PART) {
                self.send(state)?;
            }
        }
        Ok(())
    }

    fn set_len(&self, _: u64) -> io::Result<()> {
        Err(append_only())
    }

    fn sync_data(&self) -> io::Result<()> {
        Ok(())
    }
}
