//! A guest message, once its envelope has been opened.

use zerocopy::FromBytes;

use super::Identity;
use crate::platform::Platform;
use crate::{Status, require};

const MAX_VMPL: u32 = 3;

/// A request that a guest is known to have sealed.
pub(super) struct Request<'a> {
    pub(super) platform: &'a Platform,
    pub(super) guest: &'a Identity,
    pub(super) vmpck_id: u8,
    pub(super) payload: &'a [u8],
}

impl Request<'_> {
    pub(super) fn parse<T: FromBytes>(&self) -> Result<T, Status> {
        let (payload, _) = T::read_from_prefix(self.payload).map_err(|_| Status::InvalidParam)?;
        Ok(payload)
    }

    /// A guest may speak for its own privilege level, or for a less privileged one.
    pub(super) fn check_vmpl(&self, vmpl: u32) -> Result<(), Status> {
        require(
            (self.vmpck_id.into()..=MAX_VMPL).contains(&vmpl),
            Status::InvalidParam,
        )
    }
}
