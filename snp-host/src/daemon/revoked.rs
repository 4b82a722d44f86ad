//! The keys that a daemon shuts out, as a folder with a file for each.
//!
//! A confined front can open no file, but it can ask whether one exists. So it looks at the folder
//! before each request, and has nothing to parse, to reload or to see expire.

use std::{
    fs::{self, File, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::Peer;

/// Tells a list from an emptied folder, or from a volume that is not mounted.
const SENTINEL: &str = "README";

const SENTINEL_TEXT: &str = "\
`kvsev host` shuts out each key that has a file here.
Without this README it refuses every client that comes with a certificate.
";

const MARK_TEXT: &str = "`kvsev host` refuses to go on without the folder of this name.\n";

/// A folder that names revoked keys. A running daemon heeds each change at once.
///
/// The folder need not exist until the first key is revoked. From then on, while it is missing or
/// unusable, every [`Peer::Key`] is refused.
///
/// Each key is a file `key-HEX`, and deleting that undoes the revocation. A revoked key's next request
/// is not run, its silent connections are cut within a second, and its guests are then reaped. The list
/// never expires, and works under any authority. X.509 revocation lists are not read.
///
/// The folder is unusable if it has lost its `README`, cannot be searched, or can be changed by others
/// than its owner. Open connections are kept meanwhile, and so are their guests.
#[derive(Clone, Debug)]
pub struct RevokedKeys {
    folder: PathBuf,
    has_existed: Arc<AtomicBool>,
}

impl RevokedKeys {
    /// Fails if the folder is unusable, or if it has gone and left its mark, `FOLDER.used`.
    pub fn open(folder: impl AsRef<Path>) -> io::Result<Self> {
        let folder = std::path::absolute(folder)?;
        let mut mark = folder.components().as_path().as_os_str().to_owned();
        mark.push(".used");
        let has_existed = Arc::new(AtomicBool::new(fs::exists(&mark)?));
        let list = Self {
            folder,
            has_existed,
        };
        list.check()?;
        if list.exists() {
            // It may be there already, and a daemon may not be allowed to write here.
            let _ = create(mark.as_ref(), MARK_TEXT);
        }
        Ok(list)
    }

    /// Whether the folder has been seen.
    pub fn exists(&self) -> bool {
        self.has_existed.load(Relaxed)
    }

    /// Where the folder is, or will be.
    pub fn path(&self) -> &Path {
        &self.folder
    }

    /// Revokes a key, and makes the folder if need be. Only people read `note`.
    pub fn add(&self, key: Peer, note: &str) -> io::Result<()> {
        let file = self.file_of(key).ok_or(ErrorKind::InvalidInput)?;
        if !self.exists() {
            // It appears whole, or a running daemon would refuse everyone for a moment.
            let draft = self.folder.with_extension(std::process::id().to_string());
            fs::create_dir(&draft)?;
            fs::set_permissions(&draft, Permissions::from_mode(0o755))?;
            create(&draft.join(SENTINEL), SENTINEL_TEXT)?;
            fs::rename(&draft, &self.folder).inspect_err(|_| _ = fs::remove_dir_all(&draft))?;
            Self::open(&self.folder)?;
            self.check()?;
            sync_folder_of(&self.folder)?;
        }
        match create(&file, &format!("{note}\n")) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            created => created,
        }
    }

    /// An error means that nobody can tell.
    pub(super) fn has(&self, peer: Peer) -> io::Result<bool> {
        match self.file_of(peer).map(fs::symlink_metadata) {
            None => Ok(false),
            Some(Ok(_)) => Ok(true),
            Some(Err(e)) if e.kind() == ErrorKind::NotFound => self.check().map(|()| false),
            Some(Err(error)) => Err(error),
        }
    }

    fn file_of(&self, peer: Peer) -> Option<PathBuf> {
        let name = matches!(peer, Peer::Key(_)).then(|| peer.to_string().replace(':', "-"));
        Some(self.folder.join(name?))
    }

    fn check(&self) -> io::Result<()> {
        let is_absent = |error: &io::Error| error.kind() == ErrorKind::NotFound;
        match fs::symlink_metadata(&self.folder) {
            Err(error) if is_absent(&error) && !self.exists() => return Ok(()),
            Err(error) if is_absent(&error) => {
                return Err(io::Error::other("it has gone missing; put it back"));
            }
            _ => self.has_existed.store(true, Relaxed),
        }
        match fs::metadata(self.folder.join(SENTINEL)) {
            Err(error) if is_absent(&error) => Err(io::Error::other(format!(
                "it has no {SENTINEL}, so it may have been emptied; put it back whole"
            ))),
            Err(error) => Err(error),
            Ok(_) if fs::metadata(&self.folder)?.permissions().mode() & 0o022 != 0 => Err(
                io::Error::other("others than its owner can change it; run chmod 755 on it"),
            ),
            Ok(_) => Ok(()),
        }
    }
}

fn create(path: &Path, text: &str) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    sync_folder_of(path)
}

fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}
