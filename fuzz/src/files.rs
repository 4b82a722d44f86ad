//! What the log's and the snapshot's targets share. Their formats are in `docs/spec/files.md`.

use std::path::Path;
use std::sync::LazyLock;

use kvsev::OwnerKey;
use kvsev_shell::fuzzing::Directory;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

static OWNER: LazyLock<OwnerKey> = LazyLock::new(|| OwnerKey::from_bytes(&[1; 32]));

pub static STORE_ID: LazyLock<[u8; 32]> = LazyLock::new(|| OWNER.store_id());

/// An empty directory, in memory if the system has such a place.
pub fn directory() -> (TempDir, Directory) {
    let place = TempDir::new_in("/dev/shm").or_else(|_| TempDir::new());
    let place = place.unwrap();
    let directory = Directory::new(place.path(), OWNER.clone()).unwrap();
    (place, directory)
}

/// The terms of a line, with their digest. Replay does not look inside them.
pub fn line_terms() -> Vec<u8> {
    let fields = [0; 1299];
    [&fields[..], &Sha256::digest(fields)].concat()
}

/// Alters a file as `input` says, and returns whether it changed.
pub fn alter(path: &Path, input: &mut crate::Input<'_>) -> bool {
    let old = std::fs::read(path).unwrap();
    let new = input.alter(&old);
    std::fs::write(path, &new).unwrap();
    new != old
}
