//! A software model of AMD's Secure Processor (SP), for testing SEV-SNP code without the hardware.
//!
//! It speaks the real formats and returns the real status codes. **It protects nothing**: its keys
//! lie in this process, and its reports are signed under a test root that is not AMD's.
//!
//! A VMM that keeps guest memory itself needs only [`SoftSp`] and [`Context`], as below. [`Vm`] and
//! [`Memory`] add the reverse map table (RMP) and encrypted memory.
//!
//! ```
//! use snp_abi::launch::PageType;
//! use snp_abi::message::{MessageType, ReportRequest, ReportResponse, open, seal};
//! use snp_abi::policy::GuestPolicy;
//! use snp_abi::secrets::SecretsPage;
//! use soft_sp::SoftSp;
//! use zerocopy::{FromBytes, IntoBytes};
//!
//! // The host launches a guest.
//! let sp = SoftSp::new();
//! let mut guest = sp.start_guest(GuestPolicy::MUST_BE_ONE | GuestPolicy::SMT)?;
//! let (mut code, mut secrets) = ([0x90; 4096], [0; 4096]);
//! guest.launch_update(PageType::Normal, 0x1000, &mut code)?;
//! guest.launch_update(PageType::Secrets, 0x2000, &mut secrets)?;
//! guest.launch_finish([7; 32])?;
//!
//! // The guest asks for a report.
//! let vmpck = SecretsPage::ref_from_bytes(&secrets).unwrap().vmpck[0];
//! let (mut request, mut response) = ([0; 4096], [0; 4096]);
//! let payload = ReportRequest::new([1; 64]);
//! seal(&vmpck, 0, 1, MessageType::ReportRequest, payload.as_bytes(), &mut request)?;
//! guest.guest_request(&request, &mut response)?;
//! let payload = open(&vmpck, 0, 2, MessageType::ReportResponse, &mut response)?;
//! let report = &ReportResponse::ref_from_bytes(payload).unwrap().report;
//! assert_eq!(report.host_data, [7; 32]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod asid;
mod certificates;
mod chip;
mod context;
mod crypto;
mod memory;
mod platform;
mod sp;
mod swap;
mod timing;
mod vm;

pub use snp_abi::status::Status;

pub use self::context::{Context, ExportedGuest, GuestState, HashedPage};
pub use self::memory::{Fault, Memory, PageOwner, RmpEntry};
pub use self::sp::{Builder, SoftSp};
pub use self::vm::{SwappedPage, Vm};

fn require<E>(condition: bool, otherwise: E) -> Result<(), E> {
    if condition { Ok(()) } else { Err(otherwise) }
}
