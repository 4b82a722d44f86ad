//! A key-value map that notices when its memory is garbled or rolled back.
//!
//! **A read returns the latest acknowledged write, or an error.** A Merkle tree covers the pairs.
//! Its root lives in a tiny Auth VM, which is replaced, memory key and all, at every commit.
//!
//! ```
//! let store = kvsev::Store::new()?;
//! store.insert("motd", "hello")?; // returns once sealed
//! assert_eq!(store.get("motd")?.unwrap(), b"hello");
//!
//! let mut batch = kvsev::Batch::new(); // atomic; one renewal
//! batch.insert("a", "1");
//! batch.remove("motd");
//! store.commit(batch)?;
//!
//! for pair in store.range("a".."n") {
//!     let (key, value) = pair?;
//!     assert_eq!((&key[..], &value[..]), (&b"a"[..], &b"1"[..]));
//! }
//! println!("{}", store.protection());
//! # Ok::<(), kvsev::Error>(())
//! ```
//!
//! Start at [`Store`], or at [`AsyncStore`] in an asynchronous program.
//! [`Protection`] says what a store's platform is worth, and [`Error`] what to
//! do when a call fails. [`Builder::directory`] makes a store outlive its process, and
//! [`Builder::bucket`] its machine. Keys have up to [`MAX_KEY_LEN`] bytes and values up to [`MAX_VALUE_LEN`]; both may be empty.
//!
//! # Features
//!
//! - `embedded-host` (default) runs the Auth VMs in this process. Without it, a store needs
//!   [`Builder::connect`] or [`Builder::host`].
//! - `serde` adds the module `typed`: maps with typed keys and values.
//! - `test-kit` adds the module `testing`: faults on cue, for your own tests and no other build.
//! - `danger-tamper` is for KVSEV's own tests. Like all that these pages hide, any release may
//!   change it.
//! - `tls` reaches a host daemon at a `tls:` address.

#![forbid(unsafe_code)]

// Each group is a layer, and uses only those before it. CI checks that.
mod head;

mod error;

mod bell;
mod bucket;
mod clock;
mod entropy;
mod lag;
mod latch;
mod pending;

mod alarm;
mod annex;
mod feed;
mod owner_key;
mod scatter;
mod stats;
mod witness;

mod auth_vms;
mod batch;
mod scrub;

mod disk;
mod protection;
mod version;

mod objects;

mod durable;
mod read;

pub mod scan;

mod write;

mod upkeep;

mod store;

mod builder;
#[cfg(feature = "danger-tamper")]
mod tamper;
#[cfg(feature = "serde")]
pub mod typed;

#[cfg(feature = "test-kit")]
pub mod testing;

pub use auth_protocol::{Refusal, owner::BadReply};
pub use kvsev_core::{Damage, open::Authority, write::MAX_BATCH_LEN};
pub use kvsev_merkle::{MAX_KEY_LEN, MAX_VALUE_LEN, Proof, ProofError, RangeProof, Root};
pub use kvsev_receipt::{self as receipt, Checker, Receipt, SignedHead};
#[cfg(feature = "tls")]
pub use snp_host_client::{
    Credentials as HostCredentials, CredentialsError as HostCredentialsError,
};
pub use snp_mailbox::{self as host, Guest, Host, HostError, HostInfo, LaunchSpec, Platform, Pool};
pub use snp_verify::{self as verify, Crl, Policy, VcekSource};

pub use crate::auth_vms::auth_vm_measurement;
pub use crate::batch::Batch;
pub use crate::bucket::Bucket;
pub use crate::builder::{Builder, Standby};
#[cfg(fuzzing)]
#[doc(hidden)]
pub use crate::disk::fuzzing;
#[cfg(feature = "danger-tamper")]
#[doc(hidden)]
pub use crate::disk::{Disk, DiskFile};
pub use crate::durable::Inspection;
#[doc(hidden)]
pub use crate::entropy::fresh as fresh_bytes;
pub use crate::error::{
    AuthVmLost, BadInput, Cause, Error, FileError, FileProblem, IndeterminateWrite, Lagged,
    OpenError, Opened, Outcome, Remedy, StartError, Superseded, WitnessError,
};
pub use crate::feed::WATCH_BUFFER;
pub use crate::head::{Head, ParseHeadError};
pub use crate::lag::Lag;
pub use crate::owner_key::{OwnerKey, ParseOwnerKeyError};
pub use crate::pending::Pending;
pub use crate::protection::Protection;
pub use crate::scan::KeyRange;
pub use crate::scrub::Scrub;
pub use crate::stats::Stats;
pub use crate::store::{
    Acknowledge, AsyncRange, AsyncStore, AsyncView, AsyncWatch, Changes, Mismatch, Range, Repair,
    Store, View, Watch,
};
pub use crate::witness::{Bid, Occupant, Seat, Testimony, Witness, WitnessRecord};
pub use crate::write::Transaction;
#[doc(hidden)]
pub use crate::{
    annex::{Annex, NewAnnex},
    disk::BackupFile,
    durable::Contents,
    read::Heard,
    store::Look,
};
#[doc(hidden)]
pub use kvsev_merkle::{Hint, Hints};
#[cfg(feature = "embedded-host")]
pub use snp_verify::files::LocalVceks;
