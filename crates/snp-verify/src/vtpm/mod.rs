//! Azure's evidence: the report of a paravisor, which vouches for the key of the TPM that it runs.

use snp_abi::report::Report;

#[cfg(feature = "vtpm")]
mod parse;

/// The evidence of a guest under a paravisor, parsed but not yet believed.
///
/// Azure's confidential VMs run under a paravisor, which holds the SEV-SNP report and gives the guest
/// a TPM. The measurement names only that paravisor, and any tenant can run it. **Demand
/// [PCRs](crate::Policy::pcr) to identify a tenant's software.** The event log is not read, so compute
/// the values that you expect, or take them from a VM that you trust.
///
/// A guest that signs any `REPORT_DATA` would also sign forged claims. So a quote's nonce counts only
/// if the policy names a PCR, the report has one of Azure's ID keys, or its root is a test root.
///
/// A part that a signature should cover and that does not parse fails its check.
#[derive(Clone, Debug)]
pub struct Vtpm {
    report: Report,
    /// Of the runtime claims.
    pub(crate) claims_digest: Vec<u8>,
    /// The modulus and the exponent of the claims' attestation key.
    pub(crate) key: Option<(Vec<u8>, Vec<u8>)>,
    pub(crate) message: Vec<u8>,
    pub(crate) signature: Vec<u8>,
    pub(crate) quote: Option<Quote>,
    pub(crate) pcrs: Vec<[u8; 32]>,
}

/// What a TPM says of its SHA-256 PCRs.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "vtpm"), allow(dead_code))]
pub(crate) struct Quote {
    /// Padded with zeros.
    pub(crate) nonce: [u8; 64],
    pub(crate) selected: Vec<u8>,
    pub(crate) digest: Vec<u8>,
}

impl Vtpm {
    /// The paravisor's report, for which nothing vouches yet.
    pub fn unverified_report(&self) -> &Report {
        &self.report
    }

    /// The quote's nonce, padded with zeros. Nothing vouches for it yet.
    pub fn unverified_nonce(&self) -> Option<&[u8; 64]> {
        self.quote.as_ref().map(|quote| &quote.nonce)
    }

    /// The index and the value of each PCR that the quote selects. Nothing vouches for them yet.
    pub fn unverified_pcrs(&self) -> impl Iterator<Item = (u8, &[u8; 32])> {
        let selected = self.quote.iter().flat_map(|quote| &quote.selected);
        selected.copied().zip(&self.pcrs)
    }
}
