//! A bucket's log: each record is an object, in the format of a log file that holds nothing else.
//!
//! There are no marks. A record counts if the witness's head descends from it, and one that failed
//! stays where it is: a request to delete it could arrive after the same write has succeeded.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use zerocopy::IntoBytes;

use super::file::Object;
use super::name::Name;
use super::{OBJECT_COST, Objects, is_outage};
use crate::disk::{Begun, HEADER_LEN, Kind, Log, Raw, Record, SealedFile};
use crate::error::{Error, FileProblem, Finding};
use crate::head::Head;

pub(crate) struct Upload {
    objects: Arc<Objects>,
    begun: Option<(Arc<Object>, SealedFile)>,
    backlog: u64,
}

impl Upload {
    pub(crate) fn new(objects: &Arc<Objects>, backlog: u64) -> Self {
        let (objects, begun) = (objects.clone(), None);
        Self {
            objects,
            begun,
            backlog,
        }
    }

    /// Two records with one head lead to the same version, so either will do.
    fn send(&mut self, name: &Name, bytes: &[u8], record: &Record<'_>) -> Result<(), Error> {
        let exists = |it: &_| matches!(it, &FileProblem::Io { kind, .. } if kind == ErrorKind::AlreadyExists);
        match self.objects.put(name, bytes, false) {
            Err(Error::File(error)) if exists(error.problem()) => {}
            sent => return sent,
        }
        let found = match self.objects.fetch(name) {
            // One that is damaged would otherwise block its head for good.
            Err(error) if !is_outage(&error) => return self.objects.put(name, bytes, true),
            found => found?,
        };
        if let (Record::NewLine(own), Some((_, Record::NewLine(other)))) =
            (record, Record::decode(&found))
            && own.ties().as_bytes() != other.ties().as_bytes()
        {
            // Another opening began this line first, and only a snapshot can record ours.
            self.backlog = u64::MAX;
        }
        Ok(())
    }

    fn count(&mut self, cost: u64, sent: Result<(), Error>) -> Result<(), Error> {
        self.objects.is_failing.store(sent.is_err(), Relaxed);
        sent?;
        self.backlog = self.backlog.saturating_add(cost + OBJECT_COST);
        Ok(())
    }
}

impl Log for Upload {
    fn begin(&mut self, record: &Record<'_>) -> Result<Begun, Error> {
        let object = Arc::new(Object::of(Box::new(io::empty())));
        let raw = Raw::new(object.clone(), &self.objects.path, Kind::Log);
        let file = self.objects.keys.seal(raw)?;
        let part = file.begin_record(HEADER_LEN, |out| record.encode(out))?;
        self.begun = Some((object, file));
        Ok(Begun {
            part,
            is_large: false,
        })
    }

    fn finish(&mut self, begun: Begun, head: &Head, record: &Record<'_>) -> Result<(), Error> {
        let (object, file) = self.begun.take().ok_or(Finding::WaitingRequest)?;
        file.finish_record(begun.part, head.as_ref().as_bytes())?;
        let objects = self.objects.clone();
        let name = Name::of_head(&objects.keys, head);
        let check = || {
            let keys = objects.keys.checked()?;
            let holds = |it: SealedFile| {
                it.holds_record(
                    HEADER_LEN,
                    |out| record.encode(out),
                    head.as_ref().as_bytes(),
                )
            };
            let is_same = matches!(keys.reread(&file).and_then(holds), Ok(true));
            let is_sound = is_same && name == Name::of_head(&keys, head);
            is_sound.then_some(()).ok_or(Error::from(Finding::Written))
        };
        // Before, so that every authentic object is right. After, since its bytes waited in memory.
        check()?;
        let patch_cost = record.patch_cost();
        object.with_bytes(|bytes| {
            let sent = self.send(&name, bytes, record);
            self.count(bytes.len() as u64 + patch_cost, sent)
        })?;
        check()
    }

    fn rehearse(&mut self, head: &Head, len: usize, syncs: bool) -> Result<(), Error> {
        if !syncs {
            return Ok(());
        }
        let sent = self.objects.rehearse(head.epoch(), len);
        self.count(len as u64, sent)
    }

    fn backlog(&mut self) -> &mut u64 {
        &mut self.backlog
    }
}
