//! The proofs of success, which only a checker can make.

use std::fmt;

use snp_verify::VerifiedReport;

use crate::Head;
use crate::error::{Refusal, require};

/// A head that an attested Auth VM of the expected store held after the nonce was drawn.
#[derive(Clone, Debug)]
pub struct VerifiedHead<'a> {
    pub(crate) head: Head,
    pub(crate) earlier: &'a [Head],
    pub(crate) report: VerifiedReport,
}

impl VerifiedHead<'_> {
    /// The head that was signed.
    pub fn head(&self) -> Head {
        self.head
    }

    /// The report of the line's first Auth VM. It says whether any hardware vouches for the head.
    ///
    /// It is as old as the line: the nonce is in the signature over the head.
    pub fn report(&self) -> &VerifiedReport {
        &self.report
    }

    /// Succeeds if `seen` is the signed head, or is one of the heads that led to it.
    ///
    /// Otherwise this is a [rollback](Refusal::Rollback), a [fork](Refusal::Fork), another
    /// [store](Refusal::Store), or [too far ahead](Refusal::TooFarAhead) to tell.
    pub fn check_continues(&self, seen: &Head) -> Result<(), Refusal> {
        let (expected, found) = (seen.store_id(), self.head.store_id());
        require(expected == found, Refusal::Store { expected, found })?;

        let (earlier, seen, found) = (seen, seen.epoch(), self.head.epoch());
        let back = found.checked_sub(seen);
        let back = back.ok_or(Refusal::Rollback { seen, found })?;
        require(earlier.line() <= self.head.line(), Refusal::Fork { seen })?;

        let mut chain = self.earlier.iter().chain([&self.head]);
        let same_epoch = usize::try_from(back).ok().and_then(|n| chain.nth_back(n));
        let same_epoch = same_epoch.ok_or(Refusal::TooFarAhead { seen, found })?;
        require(same_epoch == earlier, Refusal::Fork { seen })
    }
}

/// What a key held under a [`VerifiedHead`].
#[derive(Clone)]
pub struct VerifiedReceipt<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) signed: VerifiedHead<'a>,
}

impl<'a> VerifiedReceipt<'a> {
    /// The key.
    pub fn key(&self) -> &'a [u8] {
        self.key
    }

    /// The key's value. `None` is a proved absence.
    pub fn value(&self) -> Option<&'a [u8]> {
        self.value
    }

    /// The version in which the key had that value. Remember it, to notice a later rollback.
    pub fn head(&self) -> Head {
        self.signed.head
    }

    /// What vouches for that head.
    pub fn signed_head(&self) -> &VerifiedHead<'a> {
        &self.signed
    }
}

impl fmt::Debug for VerifiedReceipt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VerifiedReceipt")
            .field("head", &self.signed.head)
            .finish_non_exhaustive()
    }
}
