//! What an Auth VM's report must show, and what its refusal means to a store.

use std::sync::LazyLock;

use auth_protocol::LineOrigin;
use kvsev_receipt::issue::LineEvidence;
use snp_abi::report::Report;
use snp_attach::{Attached, Error};
use snp_mailbox::{HostError, HostInfo, Platform};

use crate::error::StartError;
use crate::lineage::Lineage;

static MEASUREMENT: LazyLock<[u8; 48]> = LazyLock::new(|| {
    snp_mailbox::measure(auth_vm_kernel::IMAGE).expect("the image that is built in is valid")
});

/// The launch digest of this release's Auth VM. A store trusts no other image.
pub fn auth_vm_measurement() -> [u8; 48] {
    *MEASUREMENT
}

/// Verifies the report, and returns the platform that it is worth and what receipts need of it.
pub(super) fn verify(
    attached: &Attached,
    report: &Report,
    host: &HostInfo,
    origin: &LineOrigin,
) -> Result<(Platform, Lineage), StartError> {
    let verdict = attached.verify(report, host, auth_vm_measurement(), origin.host_data());
    let verdict = verdict.map_err(StartError::of)?;
    let evidence = LineEvidence {
        origin: *origin,
        report: report.clone(),
        certificates: verdict.certificates,
    };
    Ok((
        verdict.platform,
        Lineage::new(evidence, verdict.software_sp),
    ))
}

impl StartError {
    pub(crate) fn of(error: Error) -> Self {
        match error {
            Error::NotEmbedded => {
                Self::NeedsHost("kvsev was built without its `embedded-host` feature")
            }
            Error::InsideGuest => Self::NeedsHost("an SEV-SNP guest cannot launch VMs"),
            Error::Embedding(why) => Self::Failed(HostError::Launch(why.to_string()).into()),
            Error::Connect(why) => Self::Connect(why.into()),
            Error::Attestation(why) => Self::Attestation(why.into()),
            Error::NoDecommissionProof => Self::NoDecommissionProof,
            Error::TooWeak {
                required,
                found,
                why,
            } => Self::TooWeak {
                required,
                found,
                why,
            },
        }
    }
}
