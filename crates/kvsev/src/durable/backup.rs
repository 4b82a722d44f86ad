//! Writes a version to a file that is checked before it counts, and restores one.

use std::path::Path;

use sha2::{Digest, Sha256};

use crate::annex::{self, Annex, NewAnnex};
use crate::disk::snapshot::{Prologue, Reader, Writer};
use crate::disk::{DiskFile, Files, Journal, Kind, SealedFile};
use crate::error::{Error, FileProblem, Finding, OpenError};
use crate::head::Head;

/// The caller holds the annex from before the version was taken.
pub(crate) fn write(
    files: &Files,
    (file, name): (Box<dyn DiskFile>, &Path),
    mut prologue: Prologue,
    pieces: impl Iterator<Item = Result<Vec<u8>, Error>>,
    annex: Option<&dyn Annex>,
) -> Result<Head, Error> {
    let ties = prologue.stage.line.ties();
    annex::check_at_hand(ties.annex(), annex)?;
    (prologue.stage.line).retie(ties.with_annex(annex.and_then(Annex::id)))?;
    let file = files.seal(file, name, Kind::Snapshot)?;
    write_checked(files, &file, &prologue, pieces, annex)?;
    Ok(prologue.stage.head)
}

/// Nothing is checked on the way out. What counts is what the file holds.
pub(super) fn write_checked(
    files: &Files,
    file: &SealedFile,
    prologue: &Prologue,
    pieces: impl Iterator<Item = Result<Vec<u8>, Error>>,
    annex: Option<&dyn Annex>,
) -> Result<(), Error> {
    let mut writer = Writer::begin(file, prologue)?;
    for piece in pieces {
        writer.put_piece(&piece?)?;
    }
    let has_annex = annex.and_then(Annex::id).is_some();
    if has_annex {
        writer.end_part()?;
    }

    let written = files.reread(file)?;
    let checked = Reader::begin(&written).and_then(|reader| {
        let (mut sent, mut found) = (Sha256::new(), Sha256::new());
        let end = reader.check_each(|value| {
            let annexed = annex.map(|annex| annex.read(value)).transpose();
            let annexed = annexed.map_err(annex::failure)?.flatten();
            annexed.map_or(Ok(()), |bytes| {
                [value, &bytes].iter().for_each(|part| sent.update(part));
                writer.put_annexed(value, &bytes)
            })
        })?;
        if has_annex {
            writer.end_part()?;
            file.sync()?;
            reader.each_annexed(end, |value, bytes| {
                [value, bytes].iter().for_each(|part| found.update(part));
                Ok(())
            })?;
        }
        let is_that_head = reader.prologue.stage.head == prologue.stage.head;
        Ok(is_that_head && sent.finalize() == found.finalize())
    });
    match checked {
        Ok(true) => Ok(()),
        Err(Error::File(error)) if !matches!(error.problem(), FileProblem::WrongRoot { .. }) => {
            Err(error.into())
        }
        Err(error @ Error::Annex(_)) => Err(error),
        _ => Err(Finding::Data.into()),
    }
}

pub(crate) fn restore(
    files: &Files,
    backup: &Path,
    mut annex: Option<&mut dyn NewAnnex>,
) -> Result<Head, Error> {
    const FIRST: u64 = 1;
    let check_empty = || {
        // A restoring that was cut short may have left its log, which holds nothing.
        let is_empty = files.holds_at_most_empty_log(FIRST)?;
        let refusal = || Error::from(OpenError::NotEmpty(files.directory.clone()));
        is_empty.then_some(()).ok_or_else(refusal)
    };
    let lock = files.lock(false)?;
    lock.iter().try_for_each(|_| check_empty())?;

    let source = files.open(backup, Kind::Snapshot, false)?;
    let source = Reader::begin(&source)?;
    let mut prologue = source.prologue.clone();
    let ties = prologue.stage.line.ties();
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

    let _lock = lock.map_or_else(|| files.lock(true), |lock| Ok(Some(lock)))?;
    check_empty()?;
    let partial = files.create(Kind::Snapshot, FIRST)?;
    let mut writer = Writer::begin(&partial.file, &prologue)?;
    source.each_piece(|piece| writer.put_piece(piece))?;
    Reader::begin(&files.reread(&partial.file)?)?.check()?;
    files.sync()?;
    Journal::create(files, FIRST)?;
    (annex.map(NewAnnex::finish).transpose()).map_err(annex::failure)?;
    partial.publish()?;
    Ok(prologue.stage.head)
}
