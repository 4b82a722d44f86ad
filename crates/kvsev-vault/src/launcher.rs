//! Launches a guest and attests it.

use kvsev_vault_vm::sealed::{self, Secret};
use parking_lot::Mutex;
use snp_attach::Attached;
use snp_mailbox::{HostInfo, Platform};
use snp_verify::Report;

use crate::guest::Guest;
use crate::session::{self, Session};
use crate::{Error, KeyMemory, Protection, StartError};

/// A host, and what each guest from it must prove.
pub(crate) struct Launcher {
    pub(crate) attached: Attached,
    pub(crate) info: HostInfo,
}

impl Launcher {
    /// Launches a guest, verifies its report, and only then tells it the share.
    pub(crate) fn launch(&self, image: &'static [u8], share: &Secret) -> Result<Guest, StartError> {
        let spec = self.attached.spec(image, sealed::host_data(share));
        let guest = self.attached.host().launch(&spec).map_err(Error::from)?;
        let report = session::body_of(guest.greeting()).map_err(Error::from)?;
        let report: Report = session::parse(report)?;
        let measurement =
            snp_mailbox::measure(image).map_err(|why| StartError::Attestation(why.into()))?;
        let verdict = self
            .attached
            .verify(&report, &self.info, measurement, spec.host_data);
        let found = verdict.map_err(StartError::of)?.platform;

        let [public, _]: [[u8; 32]; 2] = zerocopy::transmute!(report.report_data);
        let shared = guest.shared_memory();
        let (session, welcome) = Session::open(guest, &public, share, shared.is_some())?;
        let protection = Protection {
            platform: found,
            key_memory: match (found, welcome.secret_memory) {
                (Platform::Snp, _) => KeyMemory::Encrypted,
                (_, 1) => KeyMemory::Secret,
                _ => KeyMemory::Ordinary,
            },
            in_daemon: self.attached.daemon().is_some(),
            why_no_kvm: self.attached.why_no_kvm().map(Into::into),
            why_no_snp: self.attached.why_no_snp().map(Into::into),
        };
        Ok(Guest {
            session: Mutex::new(session),
            public,
            shared,
            blocks: Default::default(),
            protection,
        })
    }
}
