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
//! [`Builder::build`] has the rules by which a store's files are judged, and [`Builder::witness`] what a
//! witness changes. [`Store::receipt`] shows a value to someone else.
//!
//! # Features
//!
//! - `embedded-host` (default) runs the Auth VMs in this process. Without it, a store needs
//!   [`Builder::connect`] or [`Builder::host`].
//! - `serde` adds the module `typed`: maps with typed keys and values.
//! - `test-kit` adds the module `testing`: faults on cue, for your own tests and no other build.
//! - `danger-tamper` is for KVSEV's own tests. Any release may change what it adds.
//! - `tls` reaches a host daemon at a `tls:` address.
//!
//! No feature changes how a report is checked.
//!
//! # The paper
//!
//! This follows *KVSEV: A Secure In-Memory Key-Value Store with Secure Encrypted Virtualization* (You and
//! others, SoCC 2023). It keeps the Merkle tree, which here proves misses and ranges too; the root in an Auth
//! VM that has no operating system, is launched ahead of need and is renewed with its memory key; the
//! alarm; and random addresses for what waits in memory. It departs from the paper in these ways:
//!
//! - Only a host can launch a guest, so the old Auth VM does not create the new one. It encrypts the head's
//!   keys for a successor.
//! - In AMD's published firmware, the status by which the paper's new VM learns of the old one's end passes
//!   through the host unauthenticated. So on hardware that end is the host's word, unless there is a [`Witness`].
//! - The Secure Processor makes reports slowly, and one at a time. So a read gets a MAC over a fresh
//!   challenge in place of a report, and writes that wait together share a renewal. Only a [`Receipt`] is signed.
//! - A read is confirmed before it returns, and not after.
//! - An embedded store has no channel whose request a new pair could be compared with. So each write is bound
//!   to a digest that its caller keeps.
//! - Rust reserves no register to guard nodes while a root is computed. So one copy of each node feeds both
//!   the old root and the new.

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
