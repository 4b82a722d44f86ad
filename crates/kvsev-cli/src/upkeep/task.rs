//! What an owner can have done to an open store, and what is said about it.

use std::ffi::OsStr;
use std::fmt::{Display, Write};
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use kvsev::{Error, FileError, Head, Inspection, Repair, Scrub, Store};
use kvsev_shell::{InspectionInsides, StoreInsides};

use crate::UNUSABLE;
use crate::stdout::print;

const DAMAGED: u8 = 1;
const NO_FILE: &str = "no open file came with the request for a backup";

#[derive(Debug, PartialEq)]
pub(super) enum Task {
    Head,
    /// The path only names the file, which its caller has opened.
    Backup(PathBuf),
    Scrub,
    Repair,
}

/// A command's exit status, and its output or its error.
pub(super) struct Report {
    pub(super) status: u8,
    pub(super) text: String,
}

impl Task {
    pub(super) fn perform(&self, store: &Store, file: Option<File>) -> Report {
        let report = match (self, file) {
            (Self::Head, _) => store.head().map(|head| Report::head(&head)),
            (Self::Backup(name), Some(file)) => store
                .backup_into(file, name)
                .map(|head| Report::head(&head)),
            (Self::Backup(_), None) => return Report::failure(NO_FILE),
            (Self::Scrub, _) => store.scrub().map(|scrub| Report::scrub(&scrub)),
            (Self::Repair, _) => match store.repair() {
                Err(Error::Annex(gone)) if gone.kind() == ErrorKind::NotFound => {
                    Ok(Report::new(DAMAGED, format!("DAMAGED: {gone}\n")))
                }
                outcome => outcome.map(|repair| Report::repair(&repair)),
            },
        };
        report.unwrap_or_else(Report::failure)
    }

    pub(super) fn perform_on_files(&self, files: &Inspection, file: Option<File>) -> Report {
        let report = match (self, file) {
            (Self::Head, _) => Ok(Report::head(&files.head())),
            (Self::Backup(name), Some(file)) => files
                .backup_into(file, name)
                .map(|head| Report::head(&head)),
            (Self::Backup(_), None) => return Report::failure(NO_FILE),
            (Self::Scrub, _) => files.scrub().map(|scrub| Report::scrub(&scrub)),
            (Self::Repair, _) => files.scrub().map(|scrub| match scrub.is_clean() {
                true => Report::new(
                    0,
                    "the files are sound, and no server here has a memory to rebuild\n".into(),
                ),
                false => {
                    Report::failure("the tier has lost values, which only a backup can bring back")
                }
            }),
        };
        report.unwrap_or_else(Report::failure)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        match self {
            Self::Head => b"v1 head".into(),
            Self::Backup(path) => [b"v2 backup ", path.as_os_str().as_bytes()].concat(),
            Self::Scrub => b"v1 scrub".into(),
            Self::Repair => b"v1 repair".into(),
        }
    }

    pub(super) fn decode(request: &[u8]) -> Option<Self> {
        let path = request.strip_prefix(b"v2 backup ");
        let backup = path.map(|path| Self::Backup(OsStr::from_bytes(path).into()));
        let mut others = [Self::Head, Self::Scrub, Self::Repair].into_iter();
        backup.or_else(|| others.find(|task| task.encode() == request))
    }
}

impl Report {
    fn new(status: u8, text: String) -> Self {
        Self { status, text }
    }

    pub(super) fn head(head: &Head) -> Self {
        Self::new(0, format!("{head}\n"))
    }

    pub(super) fn failure(why: impl Display) -> Self {
        Self::new(UNUSABLE, why.to_string())
    }

    pub(super) fn damaged_file(fault: &FileError) -> Self {
        Self::new(DAMAGED, format!("damaged file {fault}\n"))
    }

    fn scrub(scrub: &Scrub) -> Self {
        let file = scrub.damaged_file.as_ref().map(Self::damaged_file);
        let mut text = file.map_or_else(String::new, |file| file.text);
        for key in &scrub.damaged_keys {
            let _ = writeln!(text, "damaged key \"{}\"", key.escape_ascii());
        }
        let _ = writeln!(
            text,
            "{}: {} sound pairs, {} damaged keys, {} other damaged places in memory",
            if scrub.is_clean() { "clean" } else { "DAMAGED" },
            scrub.sound_pairs,
            scrub.damaged_keys.len(),
            scrub.other_damage,
        );
        Self::new(if scrub.is_clean() { 0 } else { DAMAGED }, text)
    }

    fn repair(repair: &Repair) -> Self {
        let text = match repair {
            Repair::RewroteFiles(fault) => format!("wrote the files anew from memory; {fault}\n"),
            _ => "rebuilt memory from the files\n".into(),
        };
        Self::new(0, text)
    }

    pub(super) fn show(self) -> anyhow::Result<ExitCode> {
        anyhow::ensure!(self.status != UNUSABLE, "{}", self.text);
        print(&self.text)?;
        Ok(self.status.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scrub_lists_each_damaged_key_as_one_line_of_text() {
        let mut scrub = Scrub::default();
        (scrub.sound_pairs, scrub.damaged_keys) = (5, vec![b"a".into(), b"\"\n\x1b".into()]);
        let Report { status, text } = Report::scrub(&scrub);
        let lines = [
            r#"damaged key "a""#,
            r#"damaged key "\"\n\x1b""#,
            "DAMAGED: 5 sound pairs, 2 damaged keys, 0 other damaged places in memory",
        ];
        assert_eq!((status, Vec::from_iter(text.lines())), (1, lines.into()));
    }

    #[test]
    fn a_task_is_decoded_as_it_was_encoded_and_nothing_else_is() {
        let odd = Task::Backup(OsStr::from_bytes(b"/a b\n\xff").into());
        for task in [Task::Head, Task::Scrub, Task::Repair, odd] {
            assert_eq!(Task::decode(&task.encode()), Some(task));
        }
        for request in ["", "v2 head", "v1 scrub ", "v2 backup"] {
            assert_eq!(Task::decode(request.as_bytes()), None);
        }
    }
}
