//! For the targets in `fuzz/`: files whose authentic records hold any bytes, and their replay.

#![allow(missing_docs, missing_debug_implementations)]

use std::path::Path;

use kvsev_tree::Map;
use zerocopy::IntoBytes;

use super::chunker::Chunker;
use super::sealed::{HEADER_LEN, SealedFile};
use super::{Files, Kind, Record, Replay};
use crate::error::Error;
use crate::head::Head;
use crate::owner_key::OwnerKey;

pub struct Directory(Files);

/// A file that has its header, and grows at its end.
pub struct File {
    sealed: SealedFile,
    end: u64,
}

pub struct Replayed {
    /// It is empty if the files were only checked.
    pub map: Map,
    pub sealed: Option<Head>,
    pub is_torn: bool,
}

impl Directory {
    pub fn new(path: &Path, owner: OwnerKey) -> Result<Self, Error> {
        Files::new(None, path, owner).map(Self)
    }

    pub fn log(&self, number: u64) -> Result<File, Error> {
        self.create(Kind::Log, number)
    }

    pub fn snapshot(&self, number: u64) -> Result<File, Error> {
        self.create(Kind::Snapshot, number)
    }

    fn create(&self, kind: Kind, number: u64) -> Result<File, Error> {
        let path = self.0.path(kind, number);
        self.0.create(kind, number)?.publish()?;
        Ok(File {
            sealed: self.0.open(&path, kind, true)?,
            end: HEADER_LEN,
        })
    }

    pub fn replay(&self, builds_map: bool) -> Result<Replayed, Error> {
        let replay = Replay::of_all(&self.0, builds_map)?;
        Ok(Replayed {
            map: replay.map,
            sealed: replay.sealed.map(|stage| stage.head),
            is_torn: replay.torn_tail.is_some(),
        })
    }
}

impl File {
    pub fn path(&self) -> &Path {
        &self.sealed.raw.path
    }

    pub fn put_record(&mut self, plaintext: &[u8]) -> Result<(), Error> {
        self.end = (self.sealed).write_record(self.end, |out| out.put(plaintext))?;
        Ok(())
    }

    pub fn put_mark(&mut self) -> Result<(), Error> {
        self.put_raw(&self.sealed.mark()?)
    }

    pub fn put_raw(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.sealed.raw.write(bytes, self.end)?;
        self.end += bytes.len() as u64;
        Ok(())
    }
}

/// What the store writes for the log record that `plaintext` is, if it is one.
pub fn encode_again(plaintext: &[u8]) -> Option<Vec<u8>> {
    let (head, record) = Record::decode(plaintext)?;
    let mut frames = Vec::new();
    let rest = Chunker::run(|out| record.encode(out), &mut |frame| {
        frames.extend_from_slice(frame);
        Ok(())
    });
    Some([&frames, &rest.ok()?, head.as_ref().as_bytes()].concat())
}
