//! A durable store's files, which `docs/spec/files.md` specifies.
//!
//! | Layer | Modules |
//! |---|---|
//! | The file system, its stand-in for tests, and the space that is kept on it | `seam`, `reserve`, `closing` |
//! | Encrypted records, in files that appear whole | `chunker`, `sealed`, `keys`, `files`, `backup_file` |
//! | What the records say | `edit`, `record`, `snapshot` |
//! | The log, written and read | `log`, `journal`, `replay`, `reading` |
//!
//! Nothing here knows which version is the latest. That takes an anchor.
//!
//! Memory on its way to the disk is not trusted. A record is read back after its sync, and a snapshot is
//! hashed to a confirmed head before it gets its name, so damaged memory never replaces good files. Two faults
//! are only detected. Damage to the page cache after the read-back is damage to the file, which a scrub finds.
//! If the copies inside the one step that hashes a batch are garbled, its record gives `WrongRoot`, and only a
//! snapshot or a backup gets past it.

mod backup_file;
mod chunker;
pub(crate) mod closing;
mod edit;
mod files;
#[cfg(fuzzing)]
pub mod fuzzing;
mod journal;
mod keys;
mod log;
mod reading;
mod record;
mod replay;
mod reserve;
mod sealed;
mod seam;
pub(crate) mod snapshot;

pub use self::backup_file::BackupFile;
pub(crate) use self::edit::Edit;
pub(crate) use self::files::Files;
pub(crate) use self::journal::Journal;
pub(crate) use self::keys::Keys;
pub(crate) use self::log::{Begun, Log};
pub(crate) use self::record::Record;
pub(crate) use self::replay::Replay;
pub(crate) use self::reserve::Reserve;
pub(crate) use self::sealed::{HEADER_LEN, Kind, Raw, SealedFile};
pub(crate) use self::seam::Os;
#[cfg_attr(not(feature = "danger-tamper"), allow(unreachable_pub, unused_imports))]
pub use self::seam::{Disk, DiskFile};
pub(crate) use self::snapshot::Stage;
