//! How an opening ends: what vouched for the files, or why they were refused.

use std::fmt;
use std::path::PathBuf;

use kvsev_core::open::{Authority, Conflict, Objection};

/// How a durable store came to be open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Opened {
    /// [`Builder::create`](crate::Builder::create) made it.
    Created,
    /// Its files were rebuilt to the head that this names as the latest.
    VouchedBy(Authority),
    /// Nothing vouched for its files, which may be old.
    RollbackUnchecked,
}

impl fmt::Display for Opened {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Created => f.write_str("created empty"),
            Self::VouchedBy(authority) => write!(f, "checked against {authority}"),
            Self::RollbackUnchecked => f.write_str("not checked for rollback"),
        }
    }
}

/// Why a durable store's directory is refused, though each file in it may be sound.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The files are older than the latest head, or gone. Losing the newest of several logs looks the same.
    #[error("rollback: {by} is at epoch {expected}, but {}", files_end(*found))]
    RolledBack {
        /// What knows better.
        by: Authority,
        /// The epoch that it names.
        expected: u64,
        /// The last epoch in the files. `None` means that there are none.
        found: Option<u64>,
    },
    /// The files come from a copy of the store that went another way.
    #[error("fork: {by} is at epoch {epoch} of another history than the files")]
    Forked {
        /// What names the other history.
        by: Authority,
        /// The epoch that it names.
        epoch: u64,
    },
    /// The store went on after this head. Going back would lose acknowledged writes, and nothing
    /// vouches for the later ones. Name the latest head.
    #[error("{by} is out of date: it is at epoch {expected}, and the files go on to epoch {found}")]
    StaleAnchor {
        /// What names the old head.
        by: Authority,
        /// The epoch that it names.
        expected: u64,
        /// The last sealed epoch in the files.
        found: u64,
    },
    /// Nothing says whether the files are the latest.
    #[error(
        "nothing shows that the files, at epoch {found}, are the latest: {}. Name the expected \
         head, use the store's witness, or opt out of the rollback check",
        auth_vm_refused.as_ref().map_or("no Auth VM holds their head".into(), |why| {
            format!("their Auth VM no longer counts, since {why}")
        })
    )]
    NoAnchor {
        /// The last sealed epoch in the files.
        found: u64,
        /// Why the Auth VM that claims their head is not believed, if there is one.
        auth_vm_refused: Option<String>,
    },
    /// The store last ran with a witness, and is given none.
    #[error(
        "the store has a witness, which this opening would leave behind. Name the witness, or \
         change the store's anchor on purpose"
    )]
    NoWitness,
    /// The store last ran with another witness, or with another daemon.
    /// [`Builder::danger_change_anchor`](crate::Builder::danger_change_anchor) moves it.
    #[error("{}. Name that one, or change the store's anchor on purpose", match .0 {
        Authority::Witness => "the store last ran with another witness, or its witness holds no head any more",
        _ => "the store last ran with a host daemon, and this opening has another or none",
    })]
    OtherAnchor(Authority),
    /// The store's last holder had leases, and this opening has no clock by which to wait them out.
    ///
    /// Have that holder write once under [`Builder::without_leases`](crate::Builder::without_leases). Or end it, and
    /// open once with [`Builder::danger_change_anchor`](crate::Builder::danger_change_anchor).
    #[error(
        "the store's last holder had leases, and this machine's clock is not trusted to wait them \
         out. Have that holder write once without leases, vouch for the clock, or end that holder \
         and change the store's anchor on purpose"
    )]
    NoTrustedClock,
    /// The head that is named is not of the owner key's store.
    #[error("{0} is of another store than the owner key")]
    OtherStore(Authority),
    /// Another store, in this process or another, has the directory open.
    #[error("{} is locked by a running store", .0.display())]
    Locked(PathBuf),
    /// There is nothing to open. Only [`Builder::create`](crate::Builder::create) makes a store.
    #[error("{} holds no store, and opening never creates one", .0.display())]
    NoStore(PathBuf),
    /// A store in memory would pass for the durable one that the daemon keeps for this owner key.
    #[error("the daemon keeps a durable store of this owner key, and no directory is named")]
    DirectoryNotNamed,
    /// A store is created or restored only in a directory that holds no store.
    #[error("{} already holds a store's files", .0.display())]
    NotEmpty(PathBuf),
    /// The backup holds a tier's values, and there is no tier to restore them to.
    #[error("the backup holds the values of a tier, and needs a new one to restore them to")]
    BackupNeedsTier,
    /// The backup, of version 1, only points to the values that a new tier should get.
    #[error(
        "the backup lacks the values of its tier: restore it without one, and open it beside a copy of that tier"
    )]
    BackupLacksTier,
    /// The files are encrypted, and there is no key.
    #[error(
        "a data directory needs an owner key: make one with `kvsev keygen FILE` or \
         `OwnerKey::generate`, and keep it outside that directory"
    )]
    NoOwnerKey,
}

impl From<Objection> for OpenError {
    fn from(Objection(by, epoch, conflict): Objection) -> Self {
        let expected = epoch;
        match conflict {
            Conflict::RolledBack(found) => Self::RolledBack {
                by,
                expected,
                found,
            },
            Conflict::Forked => Self::Forked { by, epoch },
            Conflict::Stale(found) => Self::StaleAnchor {
                by,
                expected,
                found,
            },
        }
    }
}

fn files_end(epoch: Option<u64>) -> String {
    epoch.map_or("the directory holds no store".into(), |epoch| {
        format!("the files end at epoch {epoch}")
    })
}
