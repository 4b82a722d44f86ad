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
//! Start at [`Store`]. [`Protection`] says what a store's platform is worth, and [`Error`] what to
//! do when a call fails. [`Builder::directory`] makes a store outlive its process. Keys have up to
//! [`MAX_KEY_LEN`] bytes and values up to [`MAX_VALUE_LEN`]; both may be empty.
//!
//! # Features
//!
//! - `embedded-host` (default) runs the Auth VMs in this process. Without it, a store needs
//!   [`Builder::connect`] or [`Builder::host`].
//! - `serde` adds the module `typed`: maps with typed keys and values.
//! - `danger-tamper` is for KVSEV's own tests. Like all that these pages hide, any release may
//!   change it.
//! - `tls` reaches a host daemon at a `tls:` address.

#![forbid(unsafe_code)]

mod alarm;
mod anchor;
mod annex;
mod batch;
mod builder;
mod disk;
mod durable;
mod entropy;
mod error;
mod head;
mod owner_key;
mod protection;
mod read;
mod receipt;
mod scatter;
mod scrub;
mod state;
mod stats;
mod store;
#[cfg(feature = "danger-tamper")]
mod tamper;
#[cfg(feature = "serde")]
pub mod typed;
mod witness;
mod worker;
mod write;

pub use auth_protocol::{Refusal, owner::BadReply};
pub use kvsev_merkle::{MAX_KEY_LEN, MAX_VALUE_LEN, Proof, ProofError, RangeProof, Root};
pub use kvsev_receipt::{Receipt, SignedHead};
#[cfg(feature = "tls")]
pub use snp_host_client::{
    Credentials as HostCredentials, CredentialsError as HostCredentialsError,
};
pub use snp_mailbox::{Host, HostError, Platform};
pub use snp_verify::{Crl, Policy, VcekSource};

pub use crate::anchor::auth_vm_measurement;
pub use crate::batch::{Batch, MAX_BATCH_LEN};
pub use crate::builder::{Acknowledge, Builder};
#[cfg(fuzzing)]
#[doc(hidden)]
pub use crate::disk::fuzzing;
#[cfg(feature = "danger-tamper")]
#[doc(hidden)]
pub use crate::disk::{Disk, DiskFile};
pub use crate::disk::{FileError, FileProblem};
pub use crate::durable::{Authority, Inspection, OpenError, Opened};
#[doc(hidden)]
pub use crate::entropy::fresh as fresh_bytes;
pub use crate::error::{
    AuthVmLost, BadInput, Cause, Damage, Error, IndeterminateWrite, Outcome, StartError,
};
pub use crate::head::{Head, ParseHeadError};
pub use crate::owner_key::{OwnerKey, ParseOwnerKeyError};
pub use crate::protection::Protection;
pub use crate::read::{KeyRange, Range};
pub use crate::scrub::Scrub;
pub use crate::stats::Stats;
pub use crate::store::{Mismatch, Pending, Repair, Store};
pub use crate::witness::{Superseded, Testimony, Witness, WitnessError, WitnessRecord};
pub use crate::write::Transaction;
#[doc(hidden)]
pub use crate::{
    annex::{Annex, NewAnnex},
    disk::BackupFile,
    durable::Contents,
};
#[cfg(feature = "embedded-host")]
pub use snp_verify::files::LocalVceks;
