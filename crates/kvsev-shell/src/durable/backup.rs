//! Writes a version to a file that is checked before it counts.

use std::path::Path;

use sha2::{Digest, Sha256};

use crate::annex::{self, Annex};
use crate::disk::snapshot::{Prologue, Reader, Writer};
use crate::disk::{DiskFile, Keys, Kind, Raw, SealedFile};
use crate::error::{Error, FileProblem, Finding};
use crate::head::Head;

/// The caller holds the annex from before the version was taken.
pub(crate) fn write(
    keys: &Keys,
    (file, name): (Box<dyn DiskFile>, &Path),
    mut prologue: Prologue,
    pieces: impl Iterator<Item = Result<Vec<u8>, Error>>,
    annex: Option<&dyn Annex>,
) -> Result<Head, Error> {
    let ties = prologue.stage.line.ties();
    annex::check_at_hand(ties.annex(), annex)?;
    (prologue.stage.line).retie(ties.with_annex(annex.and_then(Annex::id)))?;
    let file = keys.seal(Raw::new(file.into(), name, Kind::Snapshot))?;
    write_checked(keys, &file, &prologue, pieces, annex)?;
    Ok(prologue.stage.head)
}

/// Nothing is checked on the way out. What counts is what the file holds.
pub(super) fn write_checked(
    keys: &Keys,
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

    let written = keys.reread(file)?;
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
