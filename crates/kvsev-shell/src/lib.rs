//! The store: the threads, locks, clocks, files and sockets around `kvsev-core`.
//!
//! **This crate is internal to KVSEV, and any release may change it.** Use `kvsev`.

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

// What `kvsev` exports.
pub use auth_protocol::{Refusal, owner::BadReply};
pub use kvsev_core::{Damage, open::Authority, write::MAX_BATCH_LEN};
pub use kvsev_receipt::{self as receipt, Checker, Receipt, SignedHead};
pub use kvsev_tree::{MAX_KEY_LEN, MAX_VALUE_LEN, Proof, ProofError, RangeProof, Root};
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
#[cfg(feature = "danger-tamper")]
pub use crate::disk::{Disk, DiskFile};
pub use crate::durable::Inspection;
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
#[cfg(feature = "embedded-host")]
pub use snp_verify::files::LocalVceks;

// What only the server, the tier, the command and the fuzz targets need.
pub use kvsev_core::Finding;
pub use kvsev_tree::{Hint, Hints};

pub use crate::annex::{Annex, NewAnnex};
pub use crate::builder::{
    build_if, move_from_if, named_directory, poll_if, restore_with, standby_if,
};
pub use crate::disk::BackupFile;
#[cfg(fuzzing)]
pub use crate::disk::fuzzing;
pub use crate::durable::{Contents, InspectionInsides};
pub use crate::entropy::fresh as fresh_bytes;
pub use crate::read::Heard;
pub use crate::store::{Look, Looking, StoreInsides};
pub use crate::write::TransactionInsides;
