//! One operation on some data, and its place in a block.

use std::fmt;

use kvsev_vault_vm::block::{Entry, Operation, Place};
use kvsev_vault_vm::{Refusal, bulk, message};
use snp_mailbox::Shared;
use zerocopy::{FromZeros, IntoBytes};

use crate::guests::Held;

/// What must be kept beside a GCM ciphertext. Neither part is secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seal {
    /// The nonce, which the vault drew.
    pub nonce: [u8; 12],
    /// The authentication tag.
    pub tag: [u8; 16],
}

/// What a [`Call`] gives, apart from any change to its data.
#[derive(Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Output {
    /// The call succeeded, and has nothing more to give.
    Done,
    /// From [`Call::seal`].
    Seal(Seal),
    /// From [`Call::mac`]. Check one with [`Call::verify_mac`], since `==` takes varying time.
    Mac([u8; 32]),
    /// From [`Call::sign`].
    Signature([u8; 64]),
}

/// An operation for [`Vault::batch`](crate::Vault::batch). [`Key`](crate::Key) has a method of each name.
#[must_use]
pub struct Call<'a> {
    operation: Operation,
    pub(crate) key: &'a Held,
    pub(crate) associated: &'a [u8],
    data: Data<'a>,
    pub(crate) attachment: [u8; 64],
}

pub(crate) enum Data<'a> {
    Read(&'a [u8]),
    Rewritten(&'a mut [u8]),
}

impl<'a> Call<'a> {
    pub(crate) fn new(
        operation: Operation,
        key: &'a Held,
        data: Data<'a>,
        attached: &[u8],
    ) -> Self {
        let mut attachment = [0; 64];
        attachment[..attached.len()].copy_from_slice(attached);
        Self {
            operation,
            key,
            associated: &[],
            data,
            attachment,
        }
    }

    fn data(&self) -> &[u8] {
        match &self.data {
            Data::Read(data) => data,
            Data::Rewritten(data) => data,
        }
    }

    pub(crate) fn signs(&self) -> bool {
        self.operation == Operation::Sign
    }

    /// Where its parts lie if it starts at `start`.
    pub(crate) fn place(&self, start: usize) -> Option<Place> {
        Place::new(start, self.associated.len(), self.data().len())
    }

    /// Where the part ends that [`collect`](Self::collect) reads.
    pub(crate) fn output_end(&self, place: Place) -> usize {
        match self.data {
            Data::Read(_) => place.associated,
            Data::Rewritten(_) => place.end,
        }
    }

    pub(crate) fn post(&self, block: Shared<'_>, place: Place) -> Result<(), Refusal> {
        let len = |bytes: &[u8]| u32::try_from(bytes.len()).unwrap_or(u32::MAX).into();
        let entry = Entry {
            operation: self.operation as u8,
            // A call that never ran must not pass for one that succeeded.
            status: Refusal::Malformed as u8,
            reserved: [0; 6],
            handle: self.key.handle.into(),
            associated_len: len(self.associated),
            data_len: len(self.data()),
            attachment: self.attachment,
        };
        block.write(place.entry, entry.as_bytes())?;
        bulk::write(block, place.associated, self.associated)?;
        Ok(bulk::write(block, place.data, self.data())?)
    }

    pub(crate) fn collect(&mut self, block: Shared<'_>, place: Place) -> Result<Output, Refusal> {
        let mut entry = Entry::new_zeroed();
        block.read(place.entry, entry.as_mut_bytes())?;
        message::outcome(entry.status)?;
        if let Data::Rewritten(data) = &mut self.data {
            bulk::read(block, place.data, data)?;
        }
        let attached = entry.attachment;
        Ok(match self.operation {
            Operation::Seal => Output::Seal(Seal {
                nonce: std::array::from_fn(|at| attached[at]),
                tag: std::array::from_fn(|at| attached[12 + at]),
            }),
            Operation::Mac => Output::Mac(std::array::from_fn(|at| attached[at])),
            Operation::Sign => Output::Signature(attached),
            _ => Output::Done,
        })
    }
}

/// A MAC may serve as a token or as a key, so it is left out.
impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Done => f.write_str("Done"),
            Self::Seal(seal) => f.debug_tuple("Seal").field(seal).finish(),
            Self::Mac(_) => f.write_str("Mac(..)"),
            Self::Signature(signature) => f.debug_tuple("Signature").field(signature).finish(),
        }
    }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("operation", &self.operation)
            .field("len", &self.data().len())
            .finish_non_exhaustive()
    }
}
