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
//! - `danger-tamper` is for KVSEV's own tests. Any release may change what it adds.
//! - `tls` reaches a host daemon at a `tls:` address.

#![forbid(unsafe_code)]

#[cfg(feature = "embedded-host")]
pub use kvsev_shell::LocalVceks;
#[cfg(feature = "test-kit")]
pub use kvsev_shell::testing;
#[cfg(feature = "serde")]
pub use kvsev_shell::typed;
pub use kvsev_shell::{
    Acknowledge, AsyncRange, AsyncStore, AsyncView, AsyncWatch, AuthVmLost, Authority, BadInput,
    BadReply, Batch, Bid, Bucket, Builder, Cause, Changes, Checker, Crl, Damage, Error, FileError,
    FileProblem, Guest, Head, Host, HostError, HostInfo, IndeterminateWrite, Inspection, KeyRange,
    Lag, Lagged, LaunchSpec, MAX_BATCH_LEN, MAX_KEY_LEN, MAX_VALUE_LEN, Mismatch, Occupant,
    OpenError, Opened, Outcome, OwnerKey, ParseHeadError, ParseOwnerKeyError, Pending, Platform,
    Policy, Pool, Proof, ProofError, Protection, Range, RangeProof, Receipt, Refusal, Remedy,
    Repair, Root, Scrub, Seat, SignedHead, Standby, StartError, Stats, Store, Superseded,
    Testimony, Transaction, VcekSource, View, WATCH_BUFFER, Watch, Witness, WitnessError,
    WitnessRecord, auth_vm_measurement, host, receipt, scan, verify,
};
#[cfg(feature = "danger-tamper")]
pub use kvsev_shell::{Disk, DiskFile};
#[cfg(feature = "tls")]
pub use kvsev_shell::{HostCredentials, HostCredentialsError};
