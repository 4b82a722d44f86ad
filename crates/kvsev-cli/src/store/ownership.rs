//! Keeps a data directory usable by its owner when it is root that opens it.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use anyhow::{Context, ensure};
use kvsev::Store;
use kvsev_server::TierFile;
use nix::fcntl::AtFlags;
use nix::unistd::{self, User, fchownat};

/// Runs `open`, and gives `user` the directory if that made it. One that exists is not given away,
/// since it could be any.
pub(crate) fn open_for(
    directory: Option<&Path>,
    user: Option<&User>,
    open: impl FnOnce() -> anyhow::Result<Store>,
) -> anyhow::Result<Store> {
    let Some(directory) = directory else {
        return open();
    };
    let heir = match (user, fs::metadata(directory)) {
        (None, _) => None,
        (Some(user), Err(error)) if error.kind() == ErrorKind::NotFound => Some(user),
        (Some(user), found) => {
            ensure!(
                found?.uid() == user.uid.as_raw(),
                "-u: {directory:?} does not belong to {:?}; run `chown -R` on it",
                user.name
            );
            None
        }
    };
    let store = open()?;
    if let Some(user) = heir {
        lchown(directory, Some(user.uid.into()), Some(user.gid.into()))?;
    }
    hand_back(Some(directory), None).map(|()| store)
}

/// Gives the store's files that root has made, and a tier that is new, to the directory's owner.
pub(crate) fn hand_back(
    directory: Option<&Path>,
    new_tier: Option<&TierFile>,
) -> anyhow::Result<()> {
    let Some(directory) = directory else {
        return Ok(());
    };
    let hand_back = || {
        let folder = File::open(directory)?;
        let owner = folder.metadata()?;
        if !unistd::geteuid().is_root() || owner.uid() == 0 {
            return anyhow::Ok(());
        }
        for entry in fs::read_dir(directory)? {
            let name = entry?.file_name();
            if super::is_stores_file(&name) {
                let (uid, gid) = (Some(owner.uid().into()), Some(owner.gid().into()));
                fchownat(&folder, &*name, uid, gid, AtFlags::AT_SYMLINK_NOFOLLOW)?;
            }
        }
        if let Some(tier) = new_tier.filter(|tier| tier.path.is_file()) {
            lchown(&tier.path, Some(owner.uid()), Some(owner.gid()))?;
        }
        Ok(())
    };
    hand_back().with_context(|| format!("cannot give the files in {directory:?} to its owner"))
}
