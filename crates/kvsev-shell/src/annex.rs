//! Values that a store's pairs only point to, as those of a tier. Backups and scrubs cover them.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::error::{Error, FileError};
use crate::head::Head;

/// Ends the record of an annex that the store has let go. The rest is the start of its id.
const RELEASED: [u8; 8] = *b"released";

/// Where the values lie.
pub trait Annex: Send + Sync {
    /// What the store records of it. With `None` there is none at hand, and [`read`](Self::read)
    /// fails for every value that points to one.
    fn id(&self) -> Option<[u8; 32]>;

    /// Until the result is dropped, nothing that a pair names, now or later, is freed or overwritten.
    fn hold(&self) -> Box<dyn Send + '_>;

    /// What a pair's value points to, authenticated. `None` if it points to nothing.
    fn read(&self, value: &[u8]) -> io::Result<Option<Vec<u8>>>;

    /// What would keep the next opening from finding it, though its values may read, and where.
    fn check(&self) -> Result<(), (PathBuf, io::Error)> {
        Ok(())
    }

    /// Mends what [`check`](Self::check) found, or says why it cannot.
    fn mend(&self) -> io::Result<()> {
        Ok(())
    }

    /// Hears of each write of a durable store, once no opening can drop it.
    fn sealed(&self, _head: &Head) {}
}

/// An annex that a backup is restored into. If it is dropped unfinished, it removes what it made.
pub trait NewAnnex {
    /// What the restored store records of it.
    fn id(&self) -> [u8; 32];

    /// Whether a pair's value points into an annex.
    fn is_pointer(&self, value: &[u8]) -> bool;

    /// Takes the `bytes` that [`Annex::read`] gave for `value`. The pair is restored as it was.
    fn write(&mut self, value: &[u8], bytes: &[u8]) -> io::Result<()>;

    /// Makes it last.
    fn finish(&mut self) -> io::Result<()>;
}

/// A running store's annex, while that lives.
#[derive(Default)]
pub(crate) struct Attachment(pub(crate) Mutex<Option<Weak<dyn Annex>>>);

impl Attachment {
    pub(crate) fn get(&self) -> Option<Arc<dyn Annex>> {
        self.0.lock().as_ref()?.upgrade()
    }
}

pub(crate) fn failure(error: io::Error) -> Error {
    Error::Annex(Arc::new(error))
}

pub(crate) fn fault_of(annex: &dyn Annex) -> Option<FileError> {
    let (path, error) = annex.check().err()?;
    Some(FileError::io(&path, &error))
}

pub(crate) fn released(mut id: [u8; 32]) -> [u8; 32] {
    id[24..].copy_from_slice(&RELEASED);
    id
}

/// The id of the annex that a store has, by its record.
pub(crate) fn held(recorded: Option<[u8; 32]>) -> Option<[u8; 32]> {
    recorded.filter(|id| !id.ends_with(&RELEASED))
}

/// The start of the id of the annex that a store has, or had last.
pub(crate) fn stem(recorded: Option<[u8; 32]>) -> Option<[u8; 24]> {
    recorded?.first_chunk().copied()
}

/// A store that records an annex is not whole without it.
pub(crate) fn check_at_hand(id: Option<[u8; 32]>, annex: Option<&dyn Annex>) -> Result<(), Error> {
    let why = "the store has one, and was opened without it";
    match (held(id), annex) {
        (Some(_), None) => Err(failure(io::Error::other(why))),
        _ => Ok(()),
    }
}
