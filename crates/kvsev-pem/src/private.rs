//! Who may read and write a file that holds a secret.

use std::io;
use std::path::Path;

/// Refuses a file that all users can read, or that anyone but its owner can write.
///
/// Its group may read it. That is how Debian shares keys, how Kubernetes gives them to an `fsGroup`,
/// and how the ACL on one of systemd's credentials shows in the mode.
pub fn check_private(path: &Path) -> io::Result<()> {
    let mode = mode(&path.metadata()?);
    let fault = match mode {
        _ if mode & 0o004 != 0 => "all users can read it",
        _ if mode & 0o022 != 0 => "other users can write it",
        _ => return Ok(()),
    };
    if is_in_a_pods_volume(path) {
        return Ok(());
    }
    let why = format!(
        "it holds a secret, but {fault} (mode {mode:03o}); run `chmod 600` on it, or give 640 to \
         let its group read it"
    );
    Err(io::Error::new(io::ErrorKind::PermissionDenied, why))
}

/// No `chmod` mends a folder or a device that was named by mistake, so those are left to the reader.
#[cfg(unix)]
fn mode(file: &std::fs::Metadata) -> u32 {
    use std::os::unix::fs::{FileTypeExt, MetadataExt};
    match file.is_file() || file.file_type().is_fifo() {
        true => file.mode() & 0o777,
        false => 0,
    }
}

#[cfg(not(unix))]
fn mode(_: &std::fs::Metadata) -> u32 {
    0
}

/// Kubernetes gives a secret mode 644 by default, on a read-only mount that only its pod has, under
/// the folder that `..data` names. Being read-only is not enough: so is `/etc` under many units.
fn is_in_a_pods_volume(path: &Path) -> bool {
    let mounts = std::fs::read("/proc/self/mounts");
    let (Ok(path), Ok(mounts)) = (path.canonicalize(), mounts) else {
        return false;
    };
    String::from_utf8_lossy(&mounts).lines().any(|line| {
        let mut fields = line.split([' ', ',']);
        let (Some(point), Some("ro")) = (fields.nth(1), fields.nth(1)) else {
            return false;
        };
        let data = || Path::new(point).join("..data").canonicalize();
        path.starts_with(point) && data().is_ok_and(|data| path.starts_with(data))
    })
}
