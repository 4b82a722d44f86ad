//! The host that lives in its client's process.

use std::fmt;
use std::num::NonZero;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use snp_mailbox::{Guest, Host, HostError, HostInfo, Image, ImageError, LaunchSpec};
use snp_mailbox::{Payload, Platform, Pool};
use snp_transport::boot_id;
use soft_sp::SoftSp;

use crate::launch::Blueprint;
use crate::settings::Settings;
use crate::simulated::Simulator;
use crate::stats::{Counters, Stats};
use crate::vmm::Vmm;
use crate::{KvmUnavailable, SnpHost, SnpUnavailable};

/// A [`Host`] in this process, with a software Secure Processor. Clones are the same host.
///
/// The host, its pools and its guests may be dropped in any order. When the last of them has been
/// dropped, no thread, VM or descriptor remains.
///
/// No hardware vouches for its guests, and this process can read their memory.
#[derive(Clone)]
pub struct LocalHost {
    backend: Backend,
    sp: SoftSp,
    counters: Arc<Counters>,
    /// Read at the start, since a confined thread opens no file.
    boot_id: Option<[u8; 16]>,
}

#[derive(Clone)]
enum Backend {
    Kvm(Arc<Vmm>),
    Simulated(Vec<Arc<Simulator>>),
}

/// Settings for a [`LocalHost`] or an [`SnpHost`]. A simulated host uses only [`sp`](Self::sp).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    settings: Settings,
    sp: Option<SoftSp>,
}

impl Builder {
    const SHORTEST_DEADLINE: Duration = Duration::from_millis(20);

    /// The processor time that a guest may spend on its boot, or on one call, before it is ended as
    /// hung. The default is 1 s, and anything under 20 ms counts as 20 ms.
    ///
    /// It is the time of the thread that runs the vCPU, from the latest request. So a slow caller or a
    /// stopped process does not cost a healthy guest its life, and on a busy machine a hang takes
    /// longer than this to report. An SEV-SNP guest [also pays for waiting](SnpHost#guests-that-stall).
    /// A simulated payload has no deadline.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.settings.deadline = deadline.max(Self::SHORTEST_DEADLINE);
        self
    }

    /// The fewest and the most booted guests that each pool aims to hold. The default is `1..=8`.
    /// If the bounds cross, the upper one holds.
    ///
    /// A pool's target starts at the lower bound, and doubles whenever a taker finds it empty. Every
    /// 500 ms it gives up half of the guests that nobody needed. After a failed launch it boots no
    /// more until the next `take`, which fails only if no guest is ready and the new launch fails too.
    ///
    /// ```no_run
    /// use snp_mailbox::{Host, LaunchSpec};
    ///
    /// let host = snp_host::LocalHost::builder().pool(2..=16).kvm()?;
    /// let mut pool = host.pool(&LaunchSpec::new(std::fs::read("notary.img")?))?;
    /// let mut guest = pool.take()?;
    /// guest.send(b"hello")?;
    /// // Work here can overlap a polling guest's.
    /// println!("{} bytes", guest.receive()?.len());
    /// guest.retire()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn pool(mut self, depth: RangeInclusive<usize>) -> Self {
        let (fewest, most) = depth.into_inner();
        self.settings.pool = fewest.min(most)..=most;
        self
    }

    /// Whether a guest may take a core to poll its mailbox while that pays. The default is yes.
    ///
    /// A polled call makes no system call and no allocation. The host does not ask whether a core is
    /// free: it tries polling after a few calls that come back to back, keeps to it while it is
    /// faster than exits were, and tries ever more seldom while it is not. With one CPU it never does.
    pub fn polling(mut self, allowed: bool) -> Self {
        self.settings.polling = allowed;
        self
    }

    /// Whether each guest runs only on a thread of its own, and never on its caller's.
    ///
    /// The default is yes before Linux 6.13, where a vCPU that changes threads waits for an RCU
    /// grace period. A call then also costs two wake-ups of a thread.
    pub fn vcpu_threads(mut self, dedicated: bool) -> Self {
        self.settings.vcpu_threads = Some(dedicated);
        self
    }

    /// The most guests that the host has at once. A store needs two. By default there is no limit on
    /// plain KVM, and under SEV-SNP it is half of the machine's ASIDs.
    ///
    /// Pools boot spares only while half of the places are free. A launch that is waited for waits
    /// in turn, up to the [deadline](Self::deadline), and then fails.
    pub fn max_guests(mut self, guests: NonZero<usize>) -> Self {
        self.settings.max_guests = Some(guests.get());
        self
    }

    /// The most launches that the host starts in a second. Further ones wait for their turn.
    ///
    /// All of a machine's SEV-SNP guests share one Secure Processor, which does one thing at a
    /// time. By default the only limit is [the machine's](crate::SnpLimits::max_launch_rate), and
    /// this does not raise it.
    pub fn max_launch_rate(mut self, per_second: NonZero<u32>) -> Self {
        self.settings.launch_interval = Duration::from_secs(1) / per_second.get();
        self
    }

    /// Builds a host like [`SnpHost::new`].
    pub fn snp(self) -> Result<SnpHost, SnpUnavailable> {
        SnpHost::with(self.settings)
    }

    /// The software Secure Processor of a [`LocalHost`]. The default is a new one, with its own keys.
    pub fn sp(mut self, sp: SoftSp) -> Self {
        self.sp = Some(sp);
        self
    }

    /// Builds a host like [`LocalHost::kvm`].
    pub fn kvm(self) -> Result<LocalHost, KvmUnavailable> {
        let counters = Arc::default();
        let sp = self.sp.unwrap_or_default();
        let vmm = Vmm::plain(sp.clone(), self.settings, Arc::clone(&counters))?;
        Ok(LocalHost {
            backend: Backend::Kvm(Arc::new(vmm)),
            sp,
            counters,
            boot_id: boot_id(Path::new("/")),
        })
    }

    /// Builds a host like [`LocalHost::simulated`].
    pub fn simulated(
        self,
        image: &'static [u8],
        payload: fn() -> Box<dyn Payload + Send>,
    ) -> Result<LocalHost, ImageError> {
        let host = LocalHost {
            backend: Backend::Simulated(Vec::new()),
            sp: self.sp.unwrap_or_default(),
            counters: Arc::default(),
            boot_id: boot_id(Path::new("/")),
        };
        host.also_simulating([image], payload)
    }
}

impl LocalHost {
    /// Starts from the default settings.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// A host that runs each guest in a new KVM VM.
    pub fn kvm() -> Result<Self, KvmUnavailable> {
        Self::builder().kvm()
    }

    /// A host that measures `image`, and runs `payload` as a library in its place. It refuses any
    /// other image, and uses no threads or descriptors. Its pools boot a guest as it is taken.
    pub fn simulated(
        image: &'static [u8],
        payload: fn() -> Box<dyn Payload + Send>,
    ) -> Result<Self, ImageError> {
        Self::builder().simulated(image, payload)
    }

    /// Has a simulated host run `payload` in place of each of these images too. A KVM host runs any
    /// image itself, and stays as it is.
    pub fn also_simulating(
        mut self,
        images: impl IntoIterator<Item = &'static [u8]>,
        payload: fn() -> Box<dyn Payload + Send>,
    ) -> Result<Self, ImageError> {
        if let Backend::Simulated(simulators) = &mut self.backend {
            for image in images {
                Image::parse(image)?;
                let (sp, counters) = (self.sp.clone(), Arc::clone(&self.counters));
                simulators.push(Arc::new(Simulator::new(image, payload, sp, counters)));
            }
        }
        Ok(self)
    }

    /// The Secure Processor that launches this host's guests.
    pub fn sp(&self) -> &SoftSp {
        &self.sp
    }

    /// What the host has done so far.
    pub fn stats(&self) -> Stats {
        self.counters.read()
    }

    fn platform(&self) -> Platform {
        match self.backend {
            Backend::Kvm(_) => Platform::Kvm,
            Backend::Simulated(_) => Platform::Simulated,
        }
    }
}

impl Host for LocalHost {
    fn info(&self) -> Result<HostInfo, HostError> {
        Ok(
            HostInfo::new(self.platform(), self.sp.certificates().to_vec())
                .with_decommission_proof(self.sp.proves_decommission())
                .with_lasting_keys(self.sp.has_lasting_keys())
                .with_page_swap_disable(self.sp.can_disable_page_swap())
                .with_boot_id(self.boot_id),
        )
    }

    fn launch(&self, spec: &LaunchSpec) -> Result<Box<dyn Guest>, HostError> {
        let blueprint = Blueprint::new(spec)?;
        match &self.backend {
            Backend::Kvm(vmm) => vmm.launch(&blueprint),
            Backend::Simulated(all) => Simulator::find(all, spec)?.launch(&blueprint),
        }
    }

    fn pool(&self, spec: &LaunchSpec) -> Result<Box<dyn Pool>, HostError> {
        let blueprint = Blueprint::new(spec)?;
        match &self.backend {
            Backend::Kvm(vmm) => vmm.pool(blueprint),
            Backend::Simulated(all) => Ok(Simulator::find(all, spec)?.pool(blueprint)),
        }
    }
}

impl fmt::Debug for LocalHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalHost")
            .field("platform", &self.platform())
            .field("stats", &self.stats())
            .finish_non_exhaustive()
    }
}
