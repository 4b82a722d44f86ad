//! The reverse map table's entries, and the faults that an access can meet.

/// Why the processor refused an access or an instruction. Nothing was changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Fault {
    #[error("address {address:#x} is misaligned or past 2^52")]
    BadAddress { address: u64 },
    #[error("this machine has no ASID {asid}")]
    BadAsid { asid: u16 },
    #[error("the guest cannot run: it is unfinished, inactive or decommissioned")]
    NotRunning,
    #[error("#NPF: the host has mapped nothing at guest page {gpa:#x}")]
    NotMapped { gpa: u64 },
    #[error("#NPF or #PF: the RMP does not allow this use of page {spa:#x}")]
    RmpViolation { spa: u64 },
    #[error("#VC: the guest has not validated the page at {gpa:#x}")]
    NotValidated { gpa: u64 },
    #[error("FAIL_PERMISSION: only the firmware can change the RMP entry of page {spa:#x}")]
    Immutable { spa: u64 },
}

/// To whom RMPUPDATE gives a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PageOwner {
    /// The host. A guest can use the page as shared memory.
    Host,
    /// A guest, as private memory.
    Guest {
        /// The guest's ASID.
        asid: u16,
        /// The one address at which the guest may use the page.
        gpa: u64,
        /// Whether only the firmware may touch the page, until it is reclaimed.
        immutable: bool,
    },
}

/// The RMP's entry for a page that is assigned to a guest.
///
/// | The ABI's state | `validated` | `immutable` |
/// |---|---|---|
/// | Guest-Invalid | no | no |
/// | Guest-Valid | yes | no |
/// | Pre-Guest | no | yes |
/// | Pre-Swap | yes | yes |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RmpEntry {
    /// The guest's ASID.
    pub asid: u16,
    /// The one address at which the guest may use the page.
    pub gpa: u64,
    /// Whether the guest, or the firmware for it, has accepted the page at that address.
    pub validated: bool,
    /// Whether only the firmware may touch the page.
    pub immutable: bool,
}
