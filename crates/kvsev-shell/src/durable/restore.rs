//! Lays a version out in a directory or a bucket that holds no store.

use std::path::Path;

use super::Home;
use crate::annex::{self, NewAnnex};
use crate::disk::snapshot::{Reader, Writer};
use crate::disk::{Journal, Kind, SealedFile};
use crate::error::{BadInput, Error, OpenError};
use crate::head::Head;

const FIRST: u64 = 1;

/// A home that holds no store, and the lock on its directory if that exists.
pub(crate) struct Vacancy<'a>(&'a Home, Option<Box<dyn Send + Sync>>);

impl<'a> Vacancy<'a> {
    pub(crate) fn find(home: &'a Home) -> Result<Self, Error> {
        Self(home, None).checked(false)
    }

    fn checked(mut self, may_create: bool) -> Result<Self, Error> {
        let is_empty = match self.0 {
            Home::Directory(files) => {
                self.1 = self
                    .1
                    .map_or_else(|| files.lock(may_create), |it| Ok(Some(it)))?;
                // A restoring that was cut short may have left its log, which holds nothing.
                self.1.is_none() || files.holds_at_most_empty_log(FIRST)?
            }
            Home::Bucket(objects) => !objects.list()?.has_store(),
        };
        let refusal = OpenError::NotEmpty(self.0.path().into());
        is_empty.then_some(self).ok_or(refusal.into())
    }

    /// `write_checked` fills the snapshot of `head`, and reads it back. That counts once `finish` has succeeded.
    pub(crate) fn fill(
        self,
        head: &Head,
        write_checked: impl FnOnce(&SealedFile) -> Result<(), Error>,
        finish: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let locked = self.checked(true)?;
        match locked.0 {
            Home::Directory(files) => {
                let partial = files.create(Kind::Snapshot, FIRST)?;
                write_checked(&partial.file)?;
                files.sync()?;
                Journal::create(files, FIRST)?;
                finish()?;
                partial.publish()
            }
            Home::Bucket(objects) => {
                let write = |file: &_| write_checked(file).and_then(|()| finish());
                objects.write_snapshot(head, write).map(drop)
            }
        }
    }
}

pub(crate) fn from_backup(
    home: &Home,
    backup: &Path,
    mut annex: Option<&mut dyn NewAnnex>,
) -> Result<Head, Error> {
    let (vacancy, source) = (Vacancy::find(home)?, home.open_backup(backup)?);
    let source = Reader::begin(&source)?;
    let mut prologue = source.prologue.clone();
    let ties = prologue.stage.line.ties();
    if home.bucket().is_some() && (annex.is_some() || ties.annex().is_some()) {
        return Err(BadInput::TierWithBucket.into());
    }
    let end = source.check_each(|value| match &annex {
        Some(annex) if ties.annex().is_none() && annex.is_pointer(value) => {
            Err(OpenError::BackupLacksTier.into())
        }
        _ => Ok(()),
    })?;
    if ties.annex().is_some() {
        source.each_annexed(end, |value, bytes| {
            let annex = annex.as_mut().ok_or(OpenError::BackupNeedsTier)?;
            annex.write(value, bytes).map_err(annex::failure)
        })?;
    }
    let id = annex.as_ref().map(|annex| annex.id());
    prologue.stage.line.retie(ties.restored().with_annex(id))?;

    let write_checked = |file: &SealedFile| {
        let mut writer = Writer::begin(file, &prologue)?;
        source.each_piece(|piece| writer.put_piece(piece))?;
        Reader::begin(&home.keys().reread(file)?)?.check()
    };
    let finish = || {
        annex
            .map_or(Ok(()), NewAnnex::finish)
            .map_err(annex::failure)
    };
    vacancy.fill(&prologue.stage.head, write_checked, finish)?;
    Ok(prologue.stage.head)
}
