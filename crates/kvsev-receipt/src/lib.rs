//! Receipts show anyone, offline, what a key of a KVSEV store held in one epoch.
//!
//! This crate reads and checks them. It links no store and no VMM, does no I/O and reads no clock.
//!
//! ```
//! use kvsev_receipt::{Checker, Policy, Receipt};
//!
//! # let file = include_bytes!("../tests/fixtures/v1/motd.receipt");
//! # let facts = include_str!("../tests/fixtures/v1/motd.txt");
//! # let fact = |name| facts.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim();
//! # let bytes = |name| <[u8; 32] as hex::FromHex>::from_hex(fact(name));
//! # let (store_id, nonce, pin) = (bytes("store")?, bytes("nonce")?, bytes("root-sha256")?);
//! # let now = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_798_761_600);
//! // This receipt comes from a software Secure Processor. One from SEV-SNP needs no `danger`.
//! let policy = Policy::standard().danger().trust_test_root_sha256(pin);
//! # let policy = policy.measurement(hex::FromHex::from_hex(fact("measurement"))?);
//! let checker = Checker::new(store_id).policy(policy);
//!
//! let receipt = Receipt::decode(file)?;
//! let verified = checker.check(&receipt, b"motd", &nonce, now)?;
//! assert_eq!(verified.value(), Some(&b"hello"[..]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! `docs/receipts.md` specifies the format, and says what a receipt does and does not show.

#![forbid(unsafe_code)]

mod checker;
mod codec;
mod error;
mod receipt;
mod releases;
mod verified;

pub use checker::Checker;
pub use error::{DecodeError, Refusal};
pub use kvsev_tree::{ProofError, Root};
pub use kvsev_wire::{Head, MAX_EARLIER_HEADS, ParseHeadError};
pub use receipt::{Receipt, SignedHead};
pub use releases::release_measurements;
pub use snp_verify::{Crl, Policy, VerifiedReport};
pub use verified::{VerifiedHead, VerifiedReceipt};

/// No encoded [`SignedHead`] is longer.
pub const MAX_SIGNED_HEAD_LEN: usize = 5 << 20;

/// No encoded [`Receipt`] is longer. Most have about 4 KiB, plus the value and the earlier heads.
pub const MAX_RECEIPT_LEN: usize = codec::MAX_PROOF_LEN + (1 << 20) + MAX_SIGNED_HEAD_LEN;
