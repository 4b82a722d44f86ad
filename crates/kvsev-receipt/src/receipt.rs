//! What a receipt holds, and the checks that its parts belong together.

use std::fmt;

use auth_protocol::ReportKeys;
use ed25519_dalek::{Signature, VerifyingKey};
use kvsev_tree::Proof;
use kvsev_wire::issue::{Digest, Parts, joint_nonce, request_digest};

use crate::Head;
use crate::error::{Refusal, require};

/// An Auth VM's signature over a head, the evidence for its key, and some earlier heads.
///
/// It means nothing until [`Checker::check_head`](crate::Checker::check_head) accepts it.
#[derive(Clone, PartialEq)]
pub struct SignedHead(pub(crate) Box<Parts>);

/// A claim of what one key held under a signed head.
///
/// It means nothing until [`Checker::check`](crate::Checker::check) accepts it.
#[derive(Clone, PartialEq)]
pub struct Receipt {
    pub(crate) nonce: [u8; 32],
    pub(crate) key: Vec<u8>,
    pub(crate) proof: Proof,
    pub(crate) signed: SignedHead,
}

impl SignedHead {
    /// How a store answers a request for a head, if the parts bear it out. Others [decode](Self::decode) one.
    pub fn from_parts(parts: Parts, nonce: &[u8; 32]) -> Result<Self, Refusal> {
        let signed = Self(Box::new(parts));
        signed.check_links(&request_digest(nonce, None))?;
        Ok(signed)
    }

    /// The head, for which nothing vouches yet.
    pub fn unverified_head(&self) -> Head {
        self.0.head
    }

    /// Every check that leads from the report to the heads. The report itself is not judged.
    pub(crate) fn check_links(&self, request: &Digest) -> Result<(), Refusal> {
        let Parts {
            head,
            path,
            signature,
            line,
            earlier,
        } = &*self.0;
        let (origin, report) = (&line.origin, &line.report);
        require(report.host_data == origin.host_data(), Refusal::HostData)?;
        require(head.store_id() == origin.store_id(), Refusal::Owner)?;

        let statement = head.as_ref().statement(&joint_nonce(request, path));
        VerifyingKey::from_bytes(&ReportKeys::from(report.report_data).signing)
            .and_then(|key| key.verify_strict(&statement, &Signature::from_bytes(signature)))
            .map_err(|_| Refusal::Signature)?;

        let later = earlier.iter().chain([head]).skip(1);
        let mut steps = earlier.iter().zip(later);
        require(steps.all(|(a, b)| follows(a, b)), Refusal::History)
    }
}

/// The owner writes a line's first head, so a matching hash alone would let epochs jump.
fn follows(earlier: &Head, later: &Head) -> bool {
    let expected = match later.line() == earlier.line() {
        true => earlier.as_ref().renewed(later.as_ref().root),
        false => earlier.as_ref().reopened(),
    };
    expected == Some(*later.as_ref())
}

impl Receipt {
    /// How a store answers a request for a receipt, if the parts bear it out, and whether the key is
    /// absent. Others [decode](Self::decode) one.
    pub fn from_parts(
        parts: Parts,
        nonce: [u8; 32],
        key: Vec<u8>,
        proof: Proof,
    ) -> Result<(Self, bool), Refusal> {
        let signed = SignedHead(Box::new(parts));
        let receipt = Self {
            nonce,
            key,
            proof,
            signed,
        };
        let is_absent = receipt.check_links()?.is_none();
        Ok((receipt, is_absent))
    }

    /// The key that the receipt claims to be about.
    pub fn unverified_key(&self) -> &[u8] {
        &self.key
    }

    /// The nonce that the receipt claims to answer. Only one that you drew shows it to be recent.
    pub fn unverified_nonce(&self) -> &[u8; 32] {
        &self.nonce
    }

    /// The head, for which nothing vouches yet.
    pub fn unverified_head(&self) -> Head {
        self.signed.unverified_head()
    }

    /// Every check that leads from the report to the value, which it returns.
    pub(crate) fn check_links(&self) -> Result<Option<&[u8]>, Refusal> {
        let request = request_digest(&self.nonce, Some(&self.key));
        self.signed.check_links(&request)?;
        let root = self.unverified_head().root();
        self.proof.verify(&root, &self.key).map_err(Refusal::Proof)
    }
}

impl fmt::Debug for SignedHead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SignedHead")
            .field("head", &self.0.head)
            .field("earlier_heads", &self.0.earlier.len())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipt")
            .field("signed", &self.signed)
            .finish_non_exhaustive()
    }
}
