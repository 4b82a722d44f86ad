//! Verifies AMD SEV-SNP attestation reports against AMD's pinned roots and a policy.
//!
//! ```
//! use std::time::SystemTime;
//! use snp_verify::{Check, Evidence, Policy, verify};
//!
//! # use snp_abi::launch::{LaunchDigest, PageType};
//! # use snp_abi::message::{MessageType, ReportRequest, open, seal};
//! # use snp_abi::{policy::GuestPolicy, secrets::SecretsPage};
//! # use zerocopy::{FromBytes, IntoBytes};
//! # let (sp, nonce, mut launch) = (soft_sp::SoftSp::new(), [1; 64], LaunchDigest::new());
//! # let mut guest = sp.start_guest(GuestPolicy::MUST_BE_ONE | GuestPolicy::SMT)?;
//! # let [mut secrets, mut request, mut response] = [[0; 4096]; 3];
//! # launch.update(PageType::Secrets, 0x1000, &secrets);
//! # guest.launch_update(PageType::Secrets, 0x1000, &mut secrets)?;
//! # guest.launch_finish([0; 32])?;
//! # let (key, ask) = (SecretsPage::ref_from_bytes(&secrets).unwrap().vmpck[0], ReportRequest::new(nonce));
//! # seal(&key, 0, 1, MessageType::ReportRequest, ask.as_bytes(), &mut request)?;
//! # guest.guest_request(&request, &mut response)?;
//! # let report = &open(&key, 0, 2, MessageType::ReportResponse, &mut response)?[32..];
//! # let (measurement, certificates) = (launch.finish(), sp.certificates());
//! # let test_root = certificates.last().unwrap();
//! let evidence = Evidence::new(report, certificates)?;
//! let policy = Policy::standard().allow_measurement(measurement).report_data(nonce);
//!
//! // This report is a software Secure Processor's, so AMD does not vouch for it.
//! let refusal = verify(&evidence, &policy, SystemTime::now()).unwrap_err();
//! assert_eq!(refusal.check(), Check::Chain);
//!
//! let policy = policy.danger().trust_test_root(test_root);
//! let verified = verify(&evidence, &policy, SystemTime::now())?;
//! assert!(!verified.is_hardware());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! It reads report versions 2 to 6 from Milan, Genoa, Siena and Turin, signed by a VCEK or a VLEK.
//! Version 6 adds three extended TCBs, which no check reads. Its layout is second-hand, and no report
//! of that version that AMD signed has been seen. Verification reads no clock, does no I/O but a
//! [`VcekSource`]'s, and uses no OpenSSL.
//!
//! [`Check`] lists every check, [`Policy`](Policy#policy-files) every key of a policy file, and
//! [`Bulletin`] the least firmware that is accepted. On Azure, read [`Vtpm`] first.
//!
//! | Feature | Adds |
//! |---|---|
//! | `files` | the `files` module: hex, base64, PEM, Azure's wrapper, certificate tables and folders |
//! | `vtpm` | `Vtpm::new`, for Azure's evidence |
//! | `formats` | to `files`, the JSON and the protobuf that other tools write |
//! | `toml` | `Policy::from_toml` |
//! | `kds` | the `kds` module: a client of AMD's key server |
//!
#![doc = include_str!("others.md")]
#![forbid(unsafe_code)]

mod bulletins;
mod checklist;
mod checks;
mod error;
mod evidence;
#[cfg(feature = "files")]
pub mod files;
#[cfg(feature = "kds")]
pub mod kds;
mod names;
mod pki;
mod policy;
mod profile;
mod show;
mod source;
mod verifier;
mod vtpm;

pub use bulletins::{Bulletin, Shortfall};
pub use checklist::{Check, Checklist, Finding, Outcome};
pub use error::{InputError, VerifyError};
pub use evidence::Evidence;
pub use pki::Crl;
pub use policy::{Danger, Floor, Policy};
pub use profile::Profile;
pub use snp_abi::policy::{GuestPolicy, PlatformInfo};
pub use snp_abi::report::{FirmwareVersion, Report, SigningKey};
pub use snp_abi::tcb::{Product, Tcb};
pub use source::{FixedCertificates, SourceError, VcekSource};
pub use verifier::{VerifiedReport, Verifier, verify};
pub use vtpm::Vtpm;

/// The most certificates in one piece of [`Evidence`].
pub const MAX_CERTIFICATES: usize = 32;

/// The most bytes in a certificate. AMD's have under 2 KiB.
pub const MAX_CERTIFICATE_LEN: usize = 16 << 10;

/// The most bytes in a revocation list. AMD's have under 1 KiB.
pub const MAX_CRL_LEN: usize = 512 << 10;
