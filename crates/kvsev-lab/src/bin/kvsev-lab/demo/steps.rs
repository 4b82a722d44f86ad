//! What the demo does to the store, and what must hold at each step.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use kvsev::{Damage, Error, Store};
use sha2::{Digest, Sha256};

use super::files::{Directory, LeftOut, Listed};

/// A file in the store, whose key is its name.
pub(super) struct Stored {
    name: PathBuf,
    pub(super) len: u64,
    /// Tells a file that changed on the disk from one that changed in the store.
    digest: [u8; 32],
}

impl Stored {
    fn key(&self) -> &[u8] {
        self.name.as_os_str().as_bytes()
    }

    fn read_from(&self, store: &Store) -> anyhow::Result<Vec<u8>> {
        let value = store.get(self.key())?;
        value.with_context(|| format!("the store lost {:?}", self.name))
    }
}

pub(super) fn load(
    store: &Store,
    directory: &Directory,
    listed: impl Iterator<Item = Listed>,
    left_out: &mut LeftOut,
) -> Result<Vec<Stored>, Error> {
    let mut files = Vec::new();
    store.load(listed.filter_map(|Listed { name, len }| {
        let contents = directory.read(&name, len);
        let contents = contents.map_err(|why| left_out.add(why, &name)).ok()?;
        let (len, digest) = (contents.len() as u64, Sha256::digest(&contents).into());
        let file = Stored { name, len, digest };
        let key = file.key().to_vec();
        files.push(file);
        Some((key, contents))
    }))?;
    Ok(files)
}

/// Compares each stored file with the disk, and returns those that have changed there.
pub(super) fn compare<'a>(
    store: &Store,
    directory: &Directory,
    files: impl Iterator<Item = &'a Stored>,
) -> anyhow::Result<Vec<&'a Path>> {
    let mut changed = Vec::new();
    for file in files {
        let value = file.read_from(store)?;
        if directory.read(&file.name, file.len).as_ref() != Ok(&value) {
            let as_stored = Sha256::digest(&value)[..] == file.digest;
            ensure!(as_stored, "the store altered {:?}", file.name);
            changed.push(file.name.as_path());
        }
    }
    Ok(changed)
}

/// Gives each file new contents, with one sealed write each, and reads them back.
pub(super) fn rewrite<'a>(
    store: &Store,
    files: impl Iterator<Item = &'a Stored>,
) -> anyhow::Result<()> {
    for file in files {
        // No file holds its own digest, so this is never what it held before.
        let contents = format!("rewritten; was {}", hex::encode(file.digest));
        store.insert(file.key(), &contents)?;
        let kept = file.read_from(store)? == contents.as_bytes();
        ensure!(kept, "the store lost the rewrite of {:?}", file.name);
    }
    Ok(())
}

/// The first file's integrity failure, if the read of every file gives one.
pub(super) fn refusal(store: &Store, files: &[Stored]) -> anyhow::Result<Damage> {
    let mut first = None;
    for file in files {
        match store.get(file.key()) {
            Err(Error::Damaged(damage)) => first.get_or_insert(damage),
            Err(other) => bail!("a read failed, but not for the rollback: {other}"),
            Ok(_) => bail!("the read of {:?} was answered after a rollback", file.name),
        };
    }
    first.context("no file was read")
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::TempDir;

    use super::*;

    /// A store that holds the files `a`, `b` and `c`.
    fn loaded() -> (TempDir, Directory, Store, Vec<Stored>) {
        let folder = tempfile::tempdir().unwrap();
        for name in ["a", "b", "c"] {
            fs::write(folder.path().join(name), name).unwrap();
        }
        let directory = Directory::open(folder.path()).unwrap();
        let store = Store::simulated().unwrap();
        let mut left_out = LeftOut::default();
        let listed = directory.list(1, &mut left_out, || ()).into_iter();
        let files = load(&store, &directory, listed, &mut left_out).unwrap();
        (folder, directory, store, files)
    }

    #[test]
    fn a_change_on_the_disk_is_not_blamed_on_the_store() {
        let (folder, directory, store, files) = loaded();
        fs::write(folder.path().join("a"), "x").unwrap();
        fs::remove_file(folder.path().join("c")).unwrap();
        let changed = compare(&store, &directory, files.iter()).unwrap();
        assert_eq!(changed, [Path::new("a"), Path::new("c")]);
    }

    #[test]
    fn a_change_in_the_store_fails_the_demo() {
        let (_folder, directory, store, files) = loaded();
        let failure = || compare(&store, &directory, files.iter()).unwrap_err();
        store.insert("b", "x").unwrap();
        assert_eq!(failure().to_string(), "the store altered \"b\"");
        store.remove("b").unwrap();
        assert_eq!(failure().to_string(), "the store lost \"b\"");
    }

    #[test]
    fn only_an_integrity_failure_counts_as_a_refusal() {
        let (_folder, _, store, files) = loaded();
        let failure = || refusal(&store, &files).unwrap_err().to_string();
        assert!(failure().contains("was answered"));
        store.clone().close().unwrap();
        assert!(failure().contains("not for the rollback"));
    }
}
