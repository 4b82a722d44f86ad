//! Finds and reads a directory's files. Nothing here writes.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};

use ignore::{DirEntry, Walk, WalkBuilder};
use indicatif::HumanCount;
use kvsev::MAX_VALUE_LEN;
use rustix::fs::{Mode, OFlags};

use super::figures::and_more;

/// What a file costs beyond its name and contents, so that the cap bounds empty files too.
const FILE_OVERHEAD: u64 = 512;

const SPECIAL_RULES: &str = "a FIFO or a device for its .gitignore";

pub(super) struct Directory(PathBuf);

pub(super) struct Listed {
    /// Its path below the directory.
    pub(super) name: PathBuf,
    pub(super) len: u64,
}

/// Why something is not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reason {
    PastCap { max_mib: u32 },
    OverValueLimit,
    Unreadable(ErrorKind),
    Grew,
    Link,
    Special,
    IgnoreRules,
    SpecialIgnoreFile,
}

/// For each reason, the first name that was left out, and how many were.
#[derive(Default)]
pub(super) struct LeftOut(BTreeMap<Reason, (PathBuf, usize)>);

impl Directory {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        fs::read_dir(path)?;
        let path = path.canonicalize()?;
        match path.ancestors().find(|dir| has_special_ignore_file(dir)) {
            Some(dir) => Err(io::Error::other(format!("{dir:?} has {SPECIAL_RULES}"))),
            None => Ok(Self(path)),
        }
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    /// The files that fit under the cap, in the order of their names.
    pub(super) fn list(
        &self,
        max_mib: u32,
        left_out: &mut LeftOut,
        on_entry: impl Fn(),
    ) -> Vec<Listed> {
        let mut room = u64::from(max_mib) << 20;
        let mut files = Vec::new();
        let (avoid, avoided) = mpsc::channel();
        for entry in self.walk(avoid).inspect(|_| on_entry()) {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => {
                    left_out.add(reason_for(&error), self.name(path_in(&error)));
                    continue;
                }
            };
            if let Some(error) = entry.error() {
                left_out.add(Reason::IgnoreRules, self.name(path_in(error)));
            }
            if is_dir(&entry) {
                continue;
            }
            let name = self.name(Some(entry.path()));
            let cost = |len| len + name.as_os_str().len() as u64 + FILE_OVERHEAD;
            match storable_len(&entry) {
                Ok(len) if cost(len) <= room => {
                    room -= cost(len);
                    let name = name.into();
                    files.push(Listed { name, len });
                }
                Ok(_) => left_out.add(Reason::PastCap { max_mib }, name),
                Err(reason) => left_out.add(reason, name),
            }
        }
        for dir in avoided.try_iter() {
            left_out.add(Reason::SpecialIgnoreFile, self.name(Some(&dir)));
        }
        files
    }

    fn walk(&self, avoid: Sender<PathBuf>) -> Walk {
        let may_enter = move |entry: &DirEntry| {
            if is_dir(entry) && has_special_ignore_file(entry.path()) {
                let _ = avoid.send(entry.path().into());
                return false;
            }
            entry.file_name() != ".git"
        };
        // An unpacked archive has no .git. Its own .gitignore files count, but none from outside.
        let in_repository = self.0.ancestors().any(|dir| dir.join(".git").exists());
        WalkBuilder::new(&self.0)
            .hidden(false)
            .ignore(false)
            .require_git(in_repository)
            .parents(in_repository)
            .git_global(in_repository)
            .filter_entry(may_enter)
            .sort_by_file_name(Ord::cmp)
            .build()
    }

    fn name<'a>(&self, path: Option<&'a Path>) -> &'a Path {
        let name = path.map(|path| path.strip_prefix(&self.0).unwrap_or(path));
        name.unwrap_or(Path::new("."))
    }

    /// The contents of a file that had `len` bytes. Anything may have taken its place since.
    pub(super) fn read(&self, name: &Path, len: u64) -> Result<Vec<u8>, Reason> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY;
        let opened = rustix::fs::open(self.0.join(name), flags, Mode::empty());
        let file = File::from(opened.map_err(io::Error::from)?);
        if !file.metadata()?.is_file() {
            return Err(Reason::Special);
        }
        let mut contents = Vec::with_capacity(usize::try_from(len).unwrap_or(0) + 1);
        let read = file.take(len + 1).read_to_end(&mut contents)?;
        (read as u64 <= len).then_some(contents).ok_or(Reason::Grew)
    }
}

fn is_dir(entry: &DirEntry) -> bool {
    entry.file_type().is_some_and(|kind| kind.is_dir())
}

/// The walk would wait for such a file, or read it, for ever.
fn has_special_ignore_file(dir: &Path) -> bool {
    let found = dir.join(".gitignore").metadata();
    found.is_ok_and(|found| !found.is_file() && !found.is_dir())
}

fn storable_len(entry: &DirEntry) -> Result<u64, Reason> {
    match entry.path().symlink_metadata()? {
        found if found.is_symlink() => Err(Reason::Link),
        found if !found.is_file() => Err(Reason::Special),
        found if found.len() > MAX_VALUE_LEN as u64 => Err(Reason::OverValueLimit),
        found => Ok(found.len()),
    }
}

/// The error's own text is not shown, since it holds the path unescaped.
fn path_in(error: &ignore::Error) -> Option<&Path> {
    match error {
        ignore::Error::WithPath { path, .. } => Some(path),
        ignore::Error::WithDepth { err, .. } => path_in(err),
        ignore::Error::Partial(errors) => errors.iter().find_map(path_in),
        _ => None,
    }
}

fn reason_for(error: &ignore::Error) -> Reason {
    let kind = error.io_error().map(io::Error::kind);
    kind.map_or(Reason::IgnoreRules, Reason::Unreadable)
}

impl From<io::Error> for Reason {
    fn from(error: io::Error) -> Self {
        Self::Unreadable(error.kind())
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PastCap { max_mib } => write!(f, "past the cap of {max_mib} MiB (--max-mib)"),
            Self::OverValueLimit => f.write_str("over the value limit of 1 GiB"),
            Self::Unreadable(kind) => write!(f, "unreadable ({kind})"),
            Self::Grew => f.write_str("longer than when listed"),
            Self::Link => f.write_str("symbolically linked"),
            Self::Special => f.write_str("special (FIFO, socket or device)"),
            Self::SpecialIgnoreFile => write!(f, "with {SPECIAL_RULES}"),
            Self::IgnoreRules => f.write_str("unparsable among the ignore rules"),
        }
    }
}

impl LeftOut {
    pub(super) fn add(&mut self, reason: Reason, name: &Path) {
        self.0.entry(reason).or_insert_with(|| (name.into(), 0)).1 += 1;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A path's `Debug` escapes control characters, and bytes that are not UTF-8.
        let line = |(reason, (first, count)): (&Reason, &(PathBuf, usize))| {
            let (number, more) = (HumanCount(*count as u64), and_more(*count));
            format!("{number} {reason}: {first:?}{more}")
        };
        f.write_str(&self.0.iter().map(line).collect::<Vec<_>>().join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;
    use std::process::Command;

    use super::*;

    #[test]
    fn what_took_a_listed_files_place_is_not_read() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name| folder.path().join(name);
        fs::write(at("grown"), "12345").unwrap();
        symlink("grown", at("link")).unwrap();
        let made = Command::new("mkfifo").arg(at("fifo")).status();
        assert!(made.unwrap().success());

        let directory = Directory::open(folder.path()).unwrap();
        let read = |name, len| directory.read(Path::new(name), len);
        assert_eq!(read("grown", 5), Ok(b"12345".to_vec()));
        assert_eq!(read("grown", 4), Err(Reason::Grew));
        assert_eq!(read("fifo", 5), Err(Reason::Special));
        assert!(matches!(read("link", 5), Err(Reason::Unreadable(_))));
        assert_eq!(
            read("gone", 5),
            Err(Reason::Unreadable(ErrorKind::NotFound))
        );
    }
}
