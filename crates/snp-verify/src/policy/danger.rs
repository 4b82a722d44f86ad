//! The ways to weaken a policy.

use std::time::SystemTime;

use snp_abi::policy::{GuestPolicy, PlatformInfo};

use super::Policy;
use crate::Bulletin;
use crate::pki::{Certificate, Fingerprint, sha256};

/// A root other than AMD's.
#[derive(Clone, Debug)]
pub(crate) struct TestRoot {
    pub(crate) sha256: Fingerprint,
    /// If absent, the evidence must bring it.
    pub(crate) certificate: Option<Certificate>,
}

/// Makes one change that gives up a guarantee. See [`Policy::danger`].
#[derive(Debug)]
#[must_use]
pub struct Danger(pub(super) Policy);

impl Danger {
    /// Does without a measurement, so that any program on any trusted machine passes.
    ///
    /// A measurement that is named, before or afterwards, is still demanded.
    pub fn allow_any_guest(mut self) -> Policy {
        self.0.any_guest = true;
        self.0
    }

    /// Also accepts evidence under this DER root, such as a software SP's. No hardware vouches for it.
    ///
    /// Bytes that are not a certificate match no chain.
    pub fn trust_test_root(mut self, der: impl AsRef<[u8]>) -> Policy {
        let der = der.as_ref();
        self.0.test_roots.push(TestRoot {
            sha256: sha256(der),
            certificate: Certificate::parse(der).ok(),
        });
        self.0
    }

    /// Like [`Self::trust_test_root`], given the SHA-256 of the root's DER. The evidence must include the root.
    pub fn trust_test_root_sha256(mut self, sha256: [u8; 32]) -> Policy {
        self.0.test_roots.push(TestRoot {
            sha256,
            certificate: None,
        });
        self.0
    }

    /// Stops refusing these bits of the guest's policy: `DEBUG`, `MIGRATE_MA`, or ones with no name yet.
    ///
    /// With either of the first two, others can read the guest's secrets.
    pub fn allow_guest_policy(mut self, flags: GuestPolicy) -> Policy {
        self.0.guest_policy.forbidden &= !flags.bits();
        self.0
    }

    /// Accepts firmware that lacks this bulletin's fix, and so is open to its attack.
    pub fn waive(mut self, bulletin: Bulletin) -> Policy {
        if bulletin.is_bad_ram() {
            self.0.platform_info.required &= !PlatformInfo::ALIAS_CHECK_COMPLETE.bits();
        }
        self.0.bulletins.waived.insert(bulletin);
        self.0
    }

    /// Demands only the floors that were published by `day`, as for an old receipt. The alias check
    /// stays.
    ///
    /// The day must be your own knowledge of when you got the evidence. The time of a verification
    /// lifts no floor, since a hostile host can set its guest's clock.
    pub fn bulletins_as_of(mut self, day: SystemTime) -> Policy {
        self.0.bulletins.as_of = Some(day);
        self.0
    }

    /// Reads a report newer than version 6 as version 6, and ignores the fields that it adds.
    pub fn allow_newer_versions(mut self) -> Policy {
        self.0.newer_versions = true;
        self.0
    }
}
