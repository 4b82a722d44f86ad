//! Where things lie in a guest, and the state in which it starts.
//!
//! Virtual addresses equal physical ones. The image is followed by the payload's data, an unmapped
//! guard page and the stack, whose sizes are in the [image's header](crate::Image).

use core::ops::Range;

/// The bit of a page-table entry that marks a private page. It is the same on Milan, Genoa and
/// Turin, and it is measured, so the guest need not ask the host for it.
pub const C_BIT: u32 = 51;

/// The four page tables, root first. The guest has no mapping of them.
pub const PAGE_TABLES: usize = 0x1000;

/// The page that the Secure Processor fills with the guest's keys.
pub const SECRETS: usize = 0x5000;

/// The unmeasured page that starts with the launch parameters.
pub const PARAMETERS: usize = 0x6000;

/// A page of zeros for the task register. Read as an I/O bitmap, it opens the [ports](port) to
/// ring 3 under hypervisors that ignore the I/O privilege level, as PVM does.
pub const TASK_STATE: usize = 0x7000;

/// The [`Mailbox`](crate::mailbox::Mailbox).
pub const MAILBOX: usize = 0x8000;

/// The mailbox's page for a message to the Secure Processor.
pub const SP_REQUEST: usize = MAILBOX + 0x2000;

/// The mailbox's page for the Secure Processor's response.
pub const SP_RESPONSE: usize = MAILBOX + 0x3000;

/// The page through which an SEV-SNP guest calls its hypervisor.
pub const GHCB: usize = 0xc000;

/// The mailbox and the GHCB. Everything else below [`SHARED`] is private.
pub const CHANNELS: Range<usize> = MAILBOX..GHCB + snp_abi::PAGE_SIZE;

/// The table of the processor's features, for an image that asks for it.
pub const CPUID: usize = 0xd000;

/// The image. The linker script in snp-guest repeats this address.
pub const IMAGE: usize = 0x1_0000;

pub(crate) const HEADER_LEN: usize = 48;

/// The first instruction in ring 3, which follows the image's header.
pub const ENTRY: usize = IMAGE + HEADER_LEN;

/// The most memory that a guest can have of its own, which is what one page table maps.
pub const MAX_MEMORY: usize = 0x20_0000;

/// The [memory shared with clients](crate::Shared), for an image that asks for some.
pub const SHARED: usize = MAX_MEMORY;

/// The most memory that a guest can share with its clients.
pub const MAX_SHARED: usize = 0x100_0000;

/// The I/O ports through which a guest stops to ask for something. The byte written is ignored.
pub mod port {
    /// The guest has nothing to do until the next request.
    pub const IDLE: u16 = 0xe0;
    /// The mailbox holds a message for the Secure Processor.
    pub const SP_REQUEST: u16 = 0xe1;
    /// The payload panicked.
    pub const PANIC: u16 = 0xe2;
    /// The host posted a request whose length is past the limit.
    pub const BAD_REQUEST: u16 = 0xe3;
}

/// Why the stub gives up, as it appears in a termination request of the GHCB's MSR protocol: a
/// code in bits 16 to 23, of the set in bits 12 to 15. Set 0 is the GHCB specification's.
pub mod termination {
    /// The hypervisor does not speak version 2 of the protocol.
    pub const PROTOCOL: u64 = 0x01_0000;
    /// The processor says that SEV-SNP is off.
    pub const NOT_SNP: u64 = 0x02_0000;
    /// The hypervisor did not register the GHCB.
    pub const REGISTRATION: u64 = 0x01_f000;
    /// The hypervisor did not make a page private.
    pub const PAGE_STATE: u64 = 0x02_f000;
    /// A page could not be validated, or was valid already.
    pub const VALIDATION: u64 = 0x03_f000;
}

/// The registers of a new guest in a plain VM: 64-bit mode, ring 3, with no interrupt table.
///
/// RIP is [`ENTRY`], CR3 is [`PAGE_TABLES`], TR's base is [`TASK_STATE`] and RSP is the
/// [end of memory](crate::Image::memory_len). The other general registers are zero. An SEV-SNP
/// guest starts [in its stub](crate::Image::vmsa), which enters ring 3 at the same place with RSI 1.
pub mod register {
    /// Protection, paging, write protection, alignment masking and native floating point.
    pub const CR0: u64 = 0x8005_0033;
    /// PAE and SSE.
    pub const CR4: u64 = 0x620;
    /// Long mode and no-execute pages.
    pub const EFER: u64 = 0xd00;
    /// Interrupts are off, and ring 3 may use I/O ports.
    pub const RFLAGS: u64 = 0x3002;
    /// Under SEV-SNP, interrupts are off and no I/O port is open.
    pub const SNP_RFLAGS: u64 = 0x2;
    /// The selector of a flat 64-bit code segment in ring 3.
    pub const CODE_SELECTOR: u16 = 0x33;
    /// The selector of a flat data segment in ring 3.
    pub const DATA_SELECTOR: u16 = 0x2b;
}
