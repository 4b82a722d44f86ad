//! The question whether another guest is gone. This is our extension, not part of AMD's ABI.

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::HEADER_LEN;
use crate::status::SUCCESS;

/// Asks whether the guest with some REPORT_ID is gone. **AMD's firmware refuses this message.**
///
/// The payload is constant, so that a guest which is rewound and asks about another guest does not
/// seal two payloads with one nonce. The REPORT_ID travels in the clear, at
/// [`SUBJECT_OFFSET`](Self::SUBJECT_OFFSET), and the sealed response repeats it.
#[derive(Clone, Debug, Default, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct DecommissionRequest {
    /// Must be zero.
    pub reserved: [u8; 16],
}

impl DecommissionRequest {
    /// Where the REPORT_ID in question lies in the request page: right after the sealed message.
    pub const SUBJECT_OFFSET: usize = HEADER_LEN + size_of::<Self>();
    /// The length of the sealed message and the REPORT_ID together.
    pub const WIRE_LEN: usize = Self::SUBJECT_OFFSET + 32;

    /// The only valid payload.
    pub fn new() -> Self {
        Self::new_zeroed()
    }
}

/// The answer to a [`DecommissionRequest`].
#[derive(Clone, Debug, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct DecommissionResponse {
    /// Zero, or the code of a [`Status`](crate::status::Status).
    pub status: U32,
    /// 1 if no guest on this Secure Processor has the subject's id, in any state. Otherwise 0.
    pub gone: u8,
    /// Zero.
    pub reserved: [u8; 11],
    /// The REPORT_ID of the guest that asked.
    pub own_report_id: [u8; 32],
    /// The REPORT_ID that the answer is about. The host may have replaced the one that was asked.
    pub subject_report_id: [u8; 32],
}

impl DecommissionResponse {
    /// Whether this says that the guest `report_id`, and not some other, is gone.
    pub fn proves_gone(&self, report_id: &[u8; 32]) -> bool {
        self.status == SUCCESS && self.gone == 1 && self.subject_report_id == *report_id
    }
}

const _: () = assert!(size_of::<DecommissionResponse>() == 0x50);
