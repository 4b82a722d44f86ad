//! What an Auth VM's report must show, and what its refusal means to a store.

use std::sync::{Arc, LazyLock};

use auth_protocol::LineOrigin;
use kvsev_wire::issue::LineEvidence;
use snp_abi::policy::GuestPolicy;
use snp_abi::report::Report;
use snp_attach::{Attached, Error};
use snp_mailbox::{HostError, HostInfo, LaunchSpec, Platform};

use crate::error::StartError;

static MEASUREMENT: LazyLock<[u8; 48]> = LazyLock::new(|| {
    snp_mailbox::measure(auth_vm_kernel::IMAGE).expect("the image that is built in is valid")
});

/// The launch digest of this release's Auth VM. A store trusts no other image.
pub fn auth_vm_measurement() -> [u8; 48] {
    *MEASUREMENT
}

/// What the report of a line's first Auth VM has shown.
#[derive(Clone)]
pub(crate) struct Attested {
    pub(crate) platform: Platform,
    pub(crate) warnings: Arc<[String]>,
    pub(crate) evidence: Arc<LineEvidence>,
    pub(crate) software_sp_pin: Option<[u8; 32]>,
    pub(super) host: HostInfo,
}

impl Attested {
    pub(crate) fn is_page_swap_disabled(&self) -> bool {
        (self.evidence.report.policy).contains(GuestPolicy::PAGE_SWAP_DISABLE)
    }
}

/// A launch in the line that began with the `first` report.
///
/// The guest policy enters the line's key, so it stays, whatever the host has learnt to do since.
pub(super) fn spec_in_line(first: &Report, origin: &LineOrigin) -> LaunchSpec {
    LaunchSpec::new(auth_vm_kernel::IMAGE)
        .with_policy(first.policy.bits())
        .with_host_data(origin.host_data())
}

/// Judges the report of a guest that was asked for with `spec`.
pub(super) fn verify(
    attached: &Attached,
    report: &Report,
    host: &HostInfo,
    origin: &LineOrigin,
    spec: &LaunchSpec,
) -> Result<Attested, StartError> {
    let verdict = attached.verify(report, host, auth_vm_measurement(), spec);
    let verdict = verdict.map_err(StartError::of)?;
    Ok(Attested {
        platform: verdict.platform,
        warnings: verdict.warnings.into(),
        evidence: Arc::new(LineEvidence {
            origin: *origin,
            report: report.clone(),
            certificates: verdict.certificates,
        }),
        software_sp_pin: verdict.software_sp,
        host: host.clone(),
    })
}

impl StartError {
    pub(crate) fn of(error: Error) -> Self {
        match error {
            Error::NotEmbedded => {
                Self::NeedsHost("kvsev was built without its `embedded-host` feature")
            }
            Error::InsideGuest => Self::NeedsHostOrWitness,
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
