//! MSG_KEY_REQ and its response.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::tcb::RawTcb;

/// Asks for a derived key.
///
/// The key always depends on its root, `vmpl`, `guest_field_select`, the guest's HOST_DATA, and the
/// author key or else the ID key of its launch. It depends on the rest only where selected.
#[derive(Clone, Debug, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct KeyRequest {
    /// One of the `ROOT_` constants. This word holds both ROOT_KEY_SELECT and KEY_SEL.
    pub root_key_select: U32,
    /// Must be zero.
    pub reserved: U32,
    /// Which fields to mix in: a union of the `FIELD_` constants.
    pub guest_field_select: U64,
    /// The VMPL to mix in. It may not be below the id of the sealing VMPCK.
    pub vmpl: U32,
    /// The SVN to mix in, if selected. It may not exceed that of the guest's ID block.
    pub guest_svn: U32,
    /// The TCB to mix in, if selected. No part may exceed the committed TCB.
    pub tcb_version: RawTcb,
}

impl KeyRequest {
    /// The VLEK if the host has loaded one, and otherwise the VCEK. Many chips share a VLEK.
    pub const ROOT_VLEK_OR_VCEK: u32 = 0;
    /// The guest's own root key, which follows it when it migrates.
    pub const ROOT_VMRK: u32 = 1;
    /// This chip's key, and never the VLEK.
    pub const ROOT_VCEK: u32 = 1 << 1;
    /// The VLEK, and never the VCEK.
    pub const ROOT_VLEK: u32 = 2 << 1;

    /// The guest's policy.
    pub const FIELD_POLICY: u64 = 1 << 0;
    /// The image id of the guest's ID block.
    pub const FIELD_IMAGE_ID: u64 = 1 << 1;
    /// The family id of the guest's ID block.
    pub const FIELD_FAMILY_ID: u64 = 1 << 2;
    /// The guest's launch digest.
    pub const FIELD_MEASUREMENT: u64 = 1 << 3;
    /// The request's `guest_svn`.
    pub const FIELD_GUEST_SVN: u64 = 1 << 4;
    /// The request's `tcb_version`.
    pub const FIELD_TCB_VERSION: u64 = 1 << 5;

    /// A request for VMPL 0, with an SVN and a TCB of zero.
    pub fn new(root_key_select: u32, guest_field_select: u64) -> Self {
        Self {
            root_key_select: root_key_select.into(),
            guest_field_select: guest_field_select.into(),
            ..Self::new_zeroed()
        }
    }
}

/// The answer to a [`KeyRequest`].
#[derive(Clone, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct KeyResponse {
    /// Zero, or the code of a [`Status`](crate::status::Status).
    pub status: U32,
    /// Zero.
    pub reserved: [u8; 28],
    /// The derived key if the status is zero. Otherwise it is all zeros, which anyone can guess.
    pub key: [u8; 32],
}

impl core::fmt::Debug for KeyResponse {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("KeyResponse")
            .field("status", &self.status)
            .finish_non_exhaustive()
    }
}

const _: () = assert!(size_of::<KeyRequest>() == 0x20);
const _: () = assert!(size_of::<KeyResponse>() == 0x40);
