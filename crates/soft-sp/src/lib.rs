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
//!
//! It follows the published source of AMD's Genoa firmware, 1.55.25, with the report version and the
//! policy bits of later releases. It has never been compared with a real machine. Each command's method
//! names the command, so search these pages for `SNP_LAUNCH_UPDATE` or `PVALIDATE`. It has one message
//! that AMD's lacks, which [tells a guest that another is gone](Builder::proves_decommission).
//!
//! # Weaknesses that it keeps
//!
//! - Memory has no integrity. A block that is replayed on the bus reads as its old value, and a garbled
//!   one as noise.
//! - A write that is dropped on the bus leaves the old line, and raises no fault. If it was the
//!   firmware's, in a page move or a swap, the guest reads what an earlier page of its own left in that
//!   frame. So the host can copy one page of a guest over another, as in DDRop (AMD-SB-3048).
//! - A guest that validates one address twice lets the host switch between two pages.
//! - With DEBUG, the host reads and writes the guest. A migration agent can clone its guest.
//! - An import is not authenticated, and any running guest may make one. So a host can build a context
//!   with the measurement, policy and HOST_DATA of its choice, and get that guest's derived keys. A
//!   report exposes such a context by its REPORT_ID_MA, and a derived key does not. That is how the
//!   published source reads. It is not confirmed on hardware, and later firmware may differ.
//!
//! # What it does not model
//!
//! - Running code: vCPUs, the GHCB, interrupts, caches, TLBs and side channels. A VMSA is only measured.
//! - Command buffers, the firmware's own pages, platform initialisation and firmware updates. Contexts,
//!   swap metadata and the RMP are objects, out of reach of the memory bus.
//! - The status with which later firmware refuses a launch or a move because of PAGE_SWAP_DISABLE. The
//!   model says POLICY_FAILURE.
//! - 2 MiB pages, RMPADJUST and VMPL permissions. Messages do have their four VMPCKs and VMPL checks.
//! - Any product but a one-socket Genoa, VLEKs, and masking the chip's id or key. The mitigation
//!   vectors are zero.
//! - Checking a CPUID page's entries; the CPUID, TSC, VMRK and absorb messages; a guest's export of
//!   itself; incoming migration images. Export and import are calls, and not sealed messages.
//! - AMD's cryptography where software cannot see it. Memory uses XTS-AES-256, keys come from another
//!   KDF, and the certificates are ECDSA where AMD's are RSA-PSS.
//!
//! # The paper
//!
//! The idea is that of Matsushita and Kourai's SD-SEV (*Software-defined SEV for Confidential VMs Based
//! on the Delegation Architecture in RISC-V*). This crate keeps its RMP, page validation, shared pages,
//! launch digest and ID block, as a model to test against. It leaves out what makes SD-SEV protect real
//! guests, which is RISC-V's M-mode: these guests are x86-64, and get such isolation only from SEV-SNP.
//! The RMP is checked in each of the model's loads and stores, in place of an exception after each TLB
//! miss, so a KVM guest's own accesses are not checked. The host's reads of a guest's page give
//! ciphertext, as on AMD's hardware.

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
