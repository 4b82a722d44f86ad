//! How a machine is described, and the commands that concern no one guest.

use std::fmt;
use std::sync::Arc;

use snp_abi::policy::{GuestPolicy, PlatformInfo};
use snp_abi::tcb::Tcb;
use zeroize::Zeroizing;

use crate::crypto::{Secret, random};
use crate::platform::{Config, Platform};
use crate::{Context, Memory, Status, timing};

const DEFAULT_ASIDS: u16 = 16_384;
/// What a common BIOS setting leaves for SNP guests.
const HARDWARE_ASIDS: u16 = 99;

/// One machine's Secure Processor. Clones are handles to the same one.
///
/// It owns no thread and no descriptor. It draws keys from the operating system, and panics if that
/// has no random numbers.
#[derive(Clone)]
pub struct SoftSp(Arc<Platform>);

impl SoftSp {
    /// The TCB of a chip whose builder names none.
    pub const DEFAULT_TCB: Tcb = Tcb::new()
        .with_bootloader(12)
        .with_snp(28)
        .with_microcode(88);

    /// A new chip with its own secret and its own test root.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Starts describing a chip.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// The DER certificates behind this chip's reports: the VCEK, an intermediate and the test root.
    pub fn certificates(&self) -> &[Vec<u8>] {
        &self.0.certificates
    }

    /// Whether this SP tells a guest, with authentication, that another is gone.
    pub fn proves_decommission(&self) -> bool {
        self.0.config.proves_decommission
    }

    /// Whether this SP launches a guest whose policy has PAGE_SWAP_DISABLE.
    pub fn can_disable_page_swap(&self) -> bool {
        self.0.config.has_page_swap_disable
    }

    /// Whether this chip can be made again, with its root and its derived keys: whether it was
    /// given a [seed](Builder::seed).
    pub fn has_lasting_keys(&self) -> bool {
        self.0.config.is_seeded
    }

    /// How many guests have started their launch, or been imported, and are not yet decommissioned.
    pub fn guest_count(&self) -> usize {
        self.0.report_ids.lock().len()
    }

    /// The machine's memory, as the host and someone on the memory bus reach it.
    pub fn memory(&self) -> Memory {
        Memory::new(Arc::clone(&self.0))
    }

    /// SNP_GCTX_CREATE: makes an empty context.
    pub fn create_context(&self) -> Context {
        self.0.queue.run(timing::OTHER);
        Context::new(Arc::clone(&self.0))
    }

    /// Creates a context, starts its launch and gives it an ASID, as KVM's SNP_LAUNCH_START does.
    pub fn start_guest(&self, policy: GuestPolicy) -> Result<Context, Status> {
        let mut context = self.create_context();
        context.launch_start(policy, None)?;
        context.activate_any()?;
        Ok(context)
    }

    /// The WBINVD instruction on every core, which must precede [`df_flush`](Self::df_flush).
    pub fn wbinvd(&self) {
        self.0.asids.lock().wbinvd();
    }

    /// SNP_DF_FLUSH: makes the ASIDs of decommissioned guests usable again.
    pub fn df_flush(&self) -> Result<(), Status> {
        self.0.queue.run(timing::OTHER);
        self.0.asids.lock().flush()
    }
}

impl Default for SoftSp {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for SoftSp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Describes a [`SoftSp`].
#[derive(Clone)]
#[must_use]
pub struct Builder {
    seed: Option<Secret<32>>,
    tcb: Tcb,
    provisional_tcb: Option<Tcb>,
    platform_info: PlatformInfo,
    proves_decommission: bool,
    has_page_swap_disable: bool,
    hardware_timing: bool,
    asids: Option<u16>,
}

impl Builder {
    fn new() -> Self {
        Self {
            seed: None,
            tcb: SoftSp::DEFAULT_TCB,
            provisional_tcb: None,
            platform_info: PlatformInfo::SMT_EN | PlatformInfo::ALIAS_CHECK_COMPLETE,
            proves_decommission: true,
            has_page_swap_disable: true,
            hardware_timing: false,
            asids: None,
        }
    }

    /// Makes the same chip every time: its id, its derived keys and its certificates, byte for byte.
    ///
    /// Whoever knows the seed can forge the chip's reports. Guests' own keys and ids stay random.
    pub fn seed(mut self, seed: [u8; 32]) -> Self {
        self.seed = Some(Zeroizing::new(seed));
        self
    }

    /// Sets the committed TCB, which the VCEK certifies and above which no key is derived.
    ///
    /// With one [`seed`](Self::seed), two TCBs make one chip with two firmwares under one root.
    pub fn tcb(mut self, tcb: Tcb) -> Self {
        self.tcb = tcb;
        self
    }

    /// Runs firmware of this TCB without committing to it, so that reports show it as current only.
    pub fn provisional_tcb(mut self, tcb: Tcb) -> Self {
        self.provisional_tcb = Some(tcb);
        self
    }

    /// Sets what reports say of the platform, and what guest policies are checked against.
    ///
    /// By default SMT is on and the alias check is complete.
    pub fn platform_info(mut self, platform_info: PlatformInfo) -> Self {
        self.platform_info = platform_info;
        self
    }

    /// Whether a guest can learn from the SP that another is gone. It can by default.
    ///
    /// With `false`, a [`DecommissionRequest`](snp_abi::message::DecommissionRequest) is refused as
    /// AMD's firmware refuses it, and a guest has only the host's word.
    ///
    /// The host can change the question, so the guest checks an answer with
    /// [`proves_gone`](snp_abi::message::DecommissionResponse::proves_gone).
    pub fn proves_decommission(mut self, proves: bool) -> Self {
        self.proves_decommission = proves;
        self
    }

    /// Whether the firmware knows the policy bit PAGE_SWAP_DISABLE. It does by default.
    ///
    /// With `false` the bit is reserved, as before ABI 1.58, and a launch that sets it is refused.
    /// Nothing else changes, not even the version in reports.
    pub fn page_swap_disable(mut self, is_known: bool) -> Self {
        self.has_page_swap_disable = is_known;
        self
    }

    /// Whether to be as slow and as small as hardware: one command at a time, 1 ms for a page,
    /// 8 ms for a report, and 99 ASIDs unless [`asids`](Self::asids) says otherwise.
    ///
    /// These are others' figures: the page from *SEVeriFast* (ASPLOS 2024), the report from TUM-DSE's
    /// CVM_eval, and the ASIDs from users' logs in AMD's AMDSEV repository. It is off by default.
    pub fn hardware_timing(mut self, on: bool) -> Self {
        self.hardware_timing = on;
        self
    }

    /// How many guests can be active at once. The default is 16,384.
    pub fn asids(mut self, count: u16) -> Self {
        self.asids = Some(count);
        self
    }

    /// Makes the chip and its certificates.
    pub fn build(self) -> SoftSp {
        let default_asids = if self.hardware_timing {
            HARDWARE_ASIDS
        } else {
            DEFAULT_ASIDS
        };
        let config = Config {
            current_tcb: self.provisional_tcb.unwrap_or(self.tcb),
            committed_tcb: self.tcb,
            platform_info: self.platform_info,
            proves_decommission: self.proves_decommission,
            has_page_swap_disable: self.has_page_swap_disable,
            is_seeded: self.seed.is_some(),
            hardware_timing: self.hardware_timing,
            asids: self.asids.unwrap_or(default_asids),
        };
        let seed = self.seed.unwrap_or_else(|| Zeroizing::new(random()));
        SoftSp(Arc::new(Platform::new(&seed, config)))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").finish_non_exhaustive()
    }
}
