//! The binary formats of AMD SEV-SNP, with no I/O and no allocation.
//!
//! ```
//! use snp_abi::report::{REPORT_LEN, Report};
//! use snp_abi::zerocopy::FromBytes;
//!
//! let mut bytes = [0; REPORT_LEN];
//! bytes[0] = 5;
//! let report = Report::ref_from_bytes(&bytes).unwrap();
//! assert_eq!(report.version.get(), 5);
//! assert!(Report::ref_from_bytes(&bytes[1..]).is_err());
//! ```
//!
//! Conversions and little-endian integers are those of [`zerocopy`] 0.8, which is re-exported.
//! Reserved fields are hidden, because a later release may give their bytes a name.
//!
//! The feature `seal` (default) seals and opens [guest messages](message), with AES-GCM.

#![no_std]
#![forbid(unsafe_code)]

pub mod cpuid;
pub mod id_block;
pub mod launch;
pub mod message;
pub mod policy;
pub mod report;
pub mod secrets;
pub mod status;
pub mod tcb;
pub mod vmsa;

pub use zerocopy;

/// The size of a page, the unit in which a guest is launched and measured.
pub const PAGE_SIZE: usize = 4096;
