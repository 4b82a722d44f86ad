//! What a receipt is judged against.

use std::time::SystemTime;

use kvsev_wire::issue::request_digest;
use snp_verify::{Crl, Evidence, GuestPolicy, Policy, Verifier};
use zerocopy::IntoBytes;

use crate::error::{Refusal, require};
use crate::{Head, Receipt, SignedHead, VerifiedHead, VerifiedReceipt, release_measurements};

/// Checks the receipts of one store. Threads may share it, and later checks are faster.
#[derive(Debug)]
#[must_use]
pub struct Checker {
    store_id: [u8; 32],
    policy: Policy,
    verifier: Verifier,
    seen: Option<Head>,
}

fn for_auth_vm(mut policy: Policy) -> Policy {
    if !policy.names_measurement() {
        let releases = release_measurements().iter().copied();
        policy = releases.fold(policy, Policy::allow_measurement);
    }
    policy
        .vmpl(0)
        .forbid_guest_policy(GuestPolicy::DEBUG | GuestPolicy::MIGRATE_MA)
}

impl Checker {
    /// Accepts this store alone, under [`Policy::standard`] and a released Auth VM.
    ///
    /// Anyone can run a store, so the id must come from its owner, and never from the receipt.
    pub fn new(store_id: [u8; 32]) -> Self {
        Self {
            store_id,
            policy: for_auth_vm(Policy::standard()),
            verifier: Verifier::new(),
            seen: None,
        }
    }

    /// Sets what the Auth VM's report must show.
    ///
    /// A policy that names no measurement gets the [`release_measurements`], even if it allows any
    /// guest. Every policy is made to demand VMPL 0, no debugging and no migration agent.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.policy = for_auth_vm(policy);
        self
    }

    /// Adds a revocation list, as [`Verifier::with_crl`] does.
    pub fn with_crl(mut self, crl: Crl) -> Self {
        self.verifier = self.verifier.with_crl(crl);
        self
    }

    /// Refuses whatever is not shown to continue `head`. See [`VerifiedHead::check_continues`].
    pub fn seen(mut self, head: Head) -> Self {
        self.seen = Some(head);
        self
    }

    /// Checks that `receipt` answers a request for `key` with `nonce`. Dates are judged at `now`.
    ///
    /// For an old receipt, pass the day on which you got it, which leaves out later bulletins.
    pub fn check<'a>(
        &self,
        receipt: &'a Receipt,
        key: &[u8],
        nonce: &[u8; 32],
        now: SystemTime,
    ) -> Result<VerifiedReceipt<'a>, Refusal> {
        require(receipt.key == key, Refusal::Key)?;
        require(receipt.nonce == *nonce, Refusal::Nonce)?;
        Ok(VerifiedReceipt {
            key: &receipt.key,
            value: receipt.check_links()?,
            signed: self.judge(&receipt.signed, now)?,
        })
    }

    /// Checks that `signed` answers a request with `nonce`. Dates are judged at `now`.
    pub fn check_head<'a>(
        &self,
        signed: &'a SignedHead,
        nonce: &[u8; 32],
        now: SystemTime,
    ) -> Result<VerifiedHead<'a>, Refusal> {
        signed.check_links(&request_digest(nonce, None))?;
        self.judge(signed, now)
    }

    /// Whether a head whose links hold is one to believe.
    fn judge<'a>(
        &self,
        SignedHead(parts): &'a SignedHead,
        now: SystemTime,
    ) -> Result<VerifiedHead<'a>, Refusal> {
        let (expected, found) = (self.store_id, parts.head.store_id());
        require(expected == found, Refusal::Store { expected, found })?;
        let evidence = Evidence::new(parts.line.report.as_bytes(), &parts.line.certificates)
            .map_err(Refusal::Certificates)?;
        let report = self.verifier.verify(&evidence, &self.policy, now);
        let verified = VerifiedHead {
            head: parts.head,
            earlier: &parts.earlier,
            report: report.map_err(Refusal::Attestation)?,
        };
        if let Some(seen) = &self.seen {
            verified.check_continues(seen)?;
        }
        Ok(verified)
    }
}
