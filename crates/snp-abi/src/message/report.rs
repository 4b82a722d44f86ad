//! MSG_REPORT_REQ and its response.

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::report::Report;

/// Asks for an attestation report.
#[derive(Clone, Debug, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct ReportRequest {
    /// What the report will carry as REPORT_DATA.
    pub report_data: [u8; 64],
    /// The VMPL that the report will name. It may not be below the id of the sealing VMPCK.
    pub vmpl: U32,
    /// Which key signs: one of the `SIGNER_` constants.
    pub key_select: U32,
    /// Must be zero.
    pub reserved: [u8; 24],
}

impl ReportRequest {
    /// The VLEK if the host has loaded one, and otherwise the VCEK.
    pub const SIGNER_ANY: u32 = 0;
    /// The chip's own key.
    pub const SIGNER_VCEK: u32 = 1;
    /// The key that AMD issued to the cloud provider.
    pub const SIGNER_VLEK: u32 = 2;

    /// A request for VMPL 0, signed by whichever key the host has chosen.
    pub fn new(report_data: [u8; 64]) -> Self {
        Self {
            report_data,
            ..Self::new_zeroed()
        }
    }
}

/// The answer to a [`ReportRequest`].
#[derive(Clone, Debug, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct ReportResponse {
    /// Zero, or the code of a [`Status`](crate::status::Status).
    pub status: U32,
    /// The length of the report.
    pub size: U32,
    /// Zero.
    pub reserved: [u8; 24],
    /// The signed report, if the status is zero.
    pub report: Report,
}

const _: () = assert!(size_of::<ReportRequest>() == 0x60);
const _: () = assert!(size_of::<ReportResponse>() == 0x4c0);
