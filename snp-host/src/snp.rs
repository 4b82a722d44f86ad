//! The host whose guests run under SEV-SNP.

use std::fmt;
use std::sync::Arc;

use snp_abi::policy::GuestPolicy;
use snp_mailbox::{Guest, Host, HostError, HostInfo, LaunchSpec, Platform, Pool};

use crate::launch::Blueprint;
use crate::settings::Settings;
use crate::stats::{Counters, Stats};
use crate::vmm::Vmm;
use crate::{SnpLimits, SnpUnavailable};

/// A [`Host`] in this process, whose guests AMD's Secure Processor launches. Clones are the same
/// host. Its settings come from a [`Builder`](crate::Builder).
///
/// This code has run against a model of the kernel, and never on SEV-SNP hardware.
///
/// ```
/// match snp_host::SnpHost::new() {
///     Ok(host) => println!("{host:?}"),
///     Err(why) => println!("no SEV-SNP: {why}"),
/// }
/// ```
///
#[doc = include_str!("snp.md")]
#[derive(Clone)]
pub struct SnpHost {
    vmm: Arc<Vmm>,
    counters: Arc<Counters>,
    certificates: Vec<Vec<u8>>,
}

impl SnpHost {
    /// A host with the default settings.
    pub fn new() -> Result<Self, SnpUnavailable> {
        Self::with(Settings::default())
    }

    pub(crate) fn with(settings: Settings) -> Result<Self, SnpUnavailable> {
        let counters = Arc::default();
        let vmm = Vmm::snp(settings, Arc::clone(&counters))?;
        Ok(Self::on(vmm, counters))
    }

    pub(crate) fn on(vmm: Vmm, counters: Arc<Counters>) -> Self {
        Self {
            vmm: Arc::new(vmm),
            counters,
            certificates: Vec::new(),
        }
    }

    /// Offers clients these DER certificates, of which one should be this chip's VCEK. KVM does not
    /// supply it, so without them each client must find it for itself.
    #[must_use]
    pub fn with_certificates(mut self, certificates: Vec<Vec<u8>>) -> Self {
        self.certificates = certificates;
        self
    }

    /// How many SEV-SNP guests the whole machine can have at once, as its firmware and its kernel are set.
    pub fn asids(&self) -> usize {
        self.limits().asids
    }

    /// What the kernel and the firmware leave to this host.
    pub fn limits(&self) -> SnpLimits {
        self.vmm.snp_limits()
    }

    /// What the host has done so far.
    pub fn stats(&self) -> Stats {
        self.counters.read()
    }
}

impl Host for SnpHost {
    fn info(&self) -> Result<HostInfo, HostError> {
        let allowed = GuestPolicy::from_bits(self.limits().policy_bits);
        Ok(HostInfo::new(Platform::Snp, self.certificates.clone())
            .with_page_swap_disable(allowed.contains(GuestPolicy::PAGE_SWAP_DISABLE)))
    }

    fn launch(&self, spec: &LaunchSpec) -> Result<Box<dyn Guest>, HostError> {
        self.vmm.launch(&Blueprint::new(spec)?)
    }

    fn pool(&self, spec: &LaunchSpec) -> Result<Box<dyn Pool>, HostError> {
        self.vmm.pool(Blueprint::new(spec)?)
    }
}

impl fmt::Debug for SnpHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SnpHost")
            .field("stats", &self.stats())
            .finish_non_exhaustive()
    }
}
