//! What a later process needs, besides the owner key, to take up a line again.

use std::mem::offset_of;

use kvsev_core::lease::Leases;
use sha2::{Digest, Sha256};
use snp_abi::report::Report;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::ties::Ties;
use crate::error::{Damage, Finding};

/// How a line began. None of it is secret. This layout is stored in a durable store's files.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct LineTerms {
    /// The value in the line's HOST_DATA.
    pub(super) fresh: [u8; 32],
    /// That of its first Auth VM.
    pub(super) report: Report,
    proves_end: u8,
    attests_successors: u8,
    witnessed: u8,
    ties: Ties,
    /// The terms rest in memory between one file and the next.
    digest: [u8; 32],
}

const _: () = assert!(size_of::<LineTerms>() == 1331);

impl LineTerms {
    /// The flags are those of the three fields, in their order.
    pub(super) fn new(fresh: [u8; 32], report: Report, flags: [bool; 3], ties: Ties) -> Self {
        let mut terms = Self::new_zeroed();
        (terms.fresh, terms.report, terms.ties) = (fresh, report, ties);
        [terms.proves_end, terms.attests_successors, terms.witnessed] = flags.map(u8::from);
        terms.digest = terms.expected_digest();
        terms
    }

    /// Reads the terms at the start of `bytes`. Those of version 1 have no ties.
    pub(crate) fn decode(bytes: &[u8], has_ties: bool) -> Option<(Self, &[u8])> {
        if has_ties {
            return Self::read_from_prefix(bytes).ok();
        }
        let (fields, rest) = bytes.split_at_checked(offset_of!(Self, ties))?;
        let (digest, rest) = rest.split_first_chunk::<32>()?;
        let mut terms = Self::new_zeroed();
        terms.as_mut_bytes()[..fields.len()].copy_from_slice(fields);
        if Sha256::digest(fields)[..] == *digest {
            terms.digest = terms.expected_digest();
        }
        Some((terms, rest))
    }

    pub(crate) fn ties(&self) -> Ties {
        self.ties
    }

    /// Fails if the terms were garbled, which a new digest would hide.
    pub(crate) fn retie(&mut self, ties: Ties) -> Result<(), Damage> {
        self.check()?;
        self.ties = ties;
        self.digest = self.expected_digest();
        Ok(())
    }

    pub(crate) fn check(&self) -> Result<(), Damage> {
        (self.is_intact().then_some(())).ok_or(Finding::Data.into())
    }

    fn expected_digest(&self) -> [u8; 32] {
        Sha256::digest(&self.as_bytes()[..offset_of!(Self, digest)]).into()
    }

    pub(crate) fn is_intact(&self) -> bool {
        self.digest == self.expected_digest()
    }

    pub(crate) fn leases(&self) -> Leases {
        Leases::stamped_on(&self.fresh)
    }

    pub(super) fn proves_end(&self) -> bool {
        self.proves_end != 0
    }

    pub(crate) fn is_witnessed(&self) -> bool {
        self.witnessed != 0
    }

    pub(super) fn attests_successors(&self) -> bool {
        self.attests_successors != 0
    }
}
