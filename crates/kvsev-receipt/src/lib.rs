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
//! The checker needs the store's id from its owner, and without SEV-SNP the pin of the software
//! Secure Processor. `docs/spec/proofs.md` specifies the format.
//!
//! # What a receipt shows
//!
//! After your nonce was drawn, a line of Auth VMs with the expected measurement, started by this
//! store's owner, held this head. Under that head, the key had this value. It does not show:
//!
//! - **That the value is still current**, or that it was right to write it.
//! - **That no other history exists.** The owner can start a new line at any head, which is how a
//!   store recovers, and a host that keeps an old Auth VM alive keeps an old head signable. Pass
//!   the last head to [`Checker::seen`], and compare heads with other readers. A new line shows in
//!   [`Head::line`].
//! - **That no interposer took the signing key**, unless your policy demands PAGE_SWAP_DISABLE.
//! - **That the owner is honest.** The report is the line's first, and it is the store that attests
//!   each later Auth VM. So an owner who also runs the host could have the signing key handed to
//!   something else.
//! - **That an Auth VM held the heads of earlier lines.** The current line's first head names them,
//!   on the owner's word.
//! - **Anything, under a test root, to someone who distrusts the host.** Whoever runs a software
//!   Secure Processor can forge its reports. Where the witness stands alone, that is the store's
//!   own process.
//!
//! A receipt reveals the chip's id, the number of pairs, and the roots of the earlier heads.
//!
//! # The paper
//!
//! The KVSEV paper has a report's REPORT_DATA name each operation. The Secure Processor makes
//! reports slowly and one at a time, so here REPORT_DATA holds a key, which signs the head and the
//! request.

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
