//! SNP_LAUNCH_START, SNP_LAUNCH_UPDATE and SNP_LAUNCH_FINISH.

use snp_abi::PAGE_SIZE;
use snp_abi::id_block::{IdAuth, IdBlock};
use snp_abi::launch::{PageInfo, PageType};
use snp_abi::policy::{GuestPolicy, PlatformInfo};
use snp_abi::secrets::SecretsPage;
use zerocopy::IntoBytes;

use super::id_block::Owner;
use super::{Context, Guest, GuestState, Identity};
use crate::chip::{CPUID_EAX, FIRMWARE};
use crate::crypto::{random, sha384};
use crate::platform::Config;
use crate::{Status, require, timing};

const SECRETS_PAGE_VERSION: u32 = 3;
const MAX_CPUID_FUNCTIONS: u32 = 64;
/// Policy bits from this one up are reserved.
const POLICY_BITS: u32 = 26;

/// A page whose contents have been hashed, so that launch after launch need not hash them again.
#[derive(Clone, Debug)]
pub struct HashedPage {
    page_type: PageType,
    gpa: u64,
    digest: [u8; 48],
}

impl HashedPage {
    /// Hashes a `Normal` or `Vmsa` page. Other types give `None`, since their contents are not
    /// measured.
    pub fn new(page_type: PageType, gpa: u64, contents: &[u8; PAGE_SIZE]) -> Option<Self> {
        let digest = sha384(&page_type.measured_bytes(contents)?);
        Some(Self {
            page_type,
            gpa,
            digest,
        })
    }
}

impl Context {
    /// SNP_LAUNCH_START: checks the policy against the platform, and draws the guest's keys and id.
    ///
    /// An `agent` is another guest on this SP, which will be able to export this one.
    pub fn launch_start(
        &mut self,
        policy: GuestPolicy,
        agent: Option<&Self>,
    ) -> Result<(), Status> {
        let platform = self.platform();
        platform.queue.run(timing::OTHER);
        require(self.state()? == GuestState::Init, Status::InvalidGuestState)?;
        let agent = agent
            .map(|agent| self.check_agent(policy, agent))
            .transpose()?;
        require(allows(policy, &platform.config), Status::PolicyFailure)?;

        let identity = Identity {
            policy,
            measurement: [0; 48],
            host_data: [0; 32],
            owner: Owner::NOBODY,
            report_id: random(),
            agent,
            launch_tcb: platform.config.current_tcb,
            vmpck: std::array::from_fn(|_| random().into()),
            vmrk: random().into(),
        };
        self.install(Guest::new(identity));
        Ok(())
    }

    /// Returns the REPORT_ID of `agent`, if it may serve a guest with this policy.
    fn check_agent(&self, policy: GuestPolicy, agent: &Self) -> Result<[u8; 32], Status> {
        require(
            std::sync::Arc::ptr_eq(self.platform(), agent.platform()),
            Status::InvalidGuest,
        )?;
        let agent = &agent.guest()?.identity;
        let single_socket = |policy: GuestPolicy| policy.contains(GuestPolicy::SINGLE_SOCKET);
        let allowed = policy.contains(GuestPolicy::MIGRATE_MA)
            && agent.agent.is_none()
            && (!single_socket(policy) || single_socket(agent.policy));
        require(allowed, Status::PolicyFailure)?;
        Ok(agent.report_id)
    }

    /// SNP_LAUNCH_UPDATE, for a VMM that keeps the guest's memory itself.
    ///
    /// Measures the page at `gpa`, and leaves in `page` what the guest must find there. `Zero` and
    /// `Secrets` pages are overwritten, so the caller sees the guest's keys.
    pub fn launch_update(
        &mut self,
        page_type: PageType,
        gpa: u64,
        page: &mut [u8; PAGE_SIZE],
    ) -> Result<(), Status> {
        self.platform().queue.run(timing::PAGE);
        self.measure(page_type, gpa, page)
    }

    /// [`launch_update`](Self::launch_update) of a page that was hashed before.
    pub fn launch_update_hashed(&mut self, page: &HashedPage) -> Result<(), Status> {
        self.platform().queue.run(timing::PAGE);
        self.extend(page.page_type, page.gpa, Some(page.digest), |_| Ok(()))
    }

    /// Does the work of `launch_update`, for a caller that has `&mut self` and has had its turn.
    pub(crate) fn measure(
        &self,
        page_type: PageType,
        gpa: u64,
        page: &mut [u8; PAGE_SIZE],
    ) -> Result<(), Status> {
        let digest = HashedPage::new(page_type, gpa, page).map(|page| page.digest);
        self.extend(page_type, gpa, digest, |identity| {
            match page_type {
                PageType::Zero => *page = [0; PAGE_SIZE],
                PageType::Secrets => write_secrets(identity, page),
                PageType::Cpuid => check_cpuid_header(page)?,
                _ => {}
            }
            Ok(())
        })
    }

    /// Adds a link to the launch digest, unless the guest's state or `prepare` refuses.
    fn extend(
        &self,
        page_type: PageType,
        gpa: u64,
        digest: Option<[u8; 48]>,
        prepare: impl FnOnce(&Identity) -> Result<(), Status>,
    ) -> Result<(), Status> {
        let mut guest = self.guest_in(GuestState::Launch)?;
        guest.active_asid()?;
        require(gpa.is_multiple_of(PAGE_SIZE as u64), Status::InvalidAddress)?;
        prepare(&guest.identity)?;
        let link = PageInfo::new(guest.identity.measurement, page_type, gpa, digest);
        guest.identity.measurement = sha384(&[link.as_bytes()]);
        Ok(())
    }

    /// SNP_LAUNCH_FINISH: fixes the measurement and HOST_DATA, and lets the guest run.
    pub fn launch_finish(&mut self, host_data: [u8; 32]) -> Result<(), Status> {
        self.finish(host_data, |_| Ok(Owner::NOBODY))
    }

    /// SNP_LAUNCH_FINISH with an ID block, which must be signed and must describe this launch.
    ///
    /// With `author_key`, the ID key must in turn be signed by the author key in `auth`.
    pub fn launch_finish_signed(
        &mut self,
        host_data: [u8; 32],
        block: &IdBlock,
        auth: &IdAuth,
        author_key: bool,
    ) -> Result<(), Status> {
        self.finish(host_data, |launched| {
            Owner::verify(launched, block, auth, author_key)
        })
    }

    fn finish(
        &mut self,
        host_data: [u8; 32],
        find_owner: impl FnOnce(&Identity) -> Result<Owner, Status>,
    ) -> Result<(), Status> {
        self.platform().queue.run(timing::OTHER);
        let launched = {
            let guest = self.guest_in(GuestState::Launch)?;
            guest.active_asid()?;
            guest.identity.clone()
        };
        let owner = find_owner(&launched)?;
        let mut guest = self.guest()?;
        guest.identity.owner = owner;
        guest.identity.host_data = host_data;
        guest.running = true;
        Ok(())
    }
}

/// Whether a guest with this policy may run on this platform.
fn allows(policy: GuestPolicy, config: &Config) -> bool {
    let platform = config.platform_info;
    let demands = [
        (GuestPolicy::RAPL_DIS, PlatformInfo::RAPL_DIS),
        (
            GuestPolicy::CIPHERTEXT_HIDING,
            PlatformInfo::CIPHERTEXT_HIDING_EN,
        ),
    ];
    policy.contains(GuestPolicy::MUST_BE_ONE)
        && policy.bits() >> POLICY_BITS == 0
        && (config.has_page_swap_disable || !policy.contains(GuestPolicy::PAGE_SWAP_DISABLE))
        && policy.abi() <= (FIRMWARE.major, FIRMWARE.minor)
        && (policy.contains(GuestPolicy::SMT) || !platform.contains(PlatformInfo::SMT_EN))
        && demands
            .iter()
            .all(|&(demand, offer)| !policy.contains(demand) || platform.contains(offer))
}

fn write_secrets(identity: &Identity, page: &mut [u8; PAGE_SIZE]) {
    *page = [0; PAGE_SIZE];
    let secrets: &mut SecretsPage = zerocopy::transmute_mut!(page);
    secrets.version.set(SECRETS_PAGE_VERSION);
    secrets.fms.set(CPUID_EAX);
    secrets.vmpck = identity.vmpck.each_ref().map(|key| **key);
}

/// The table starts with a count and twelve reserved bytes. Its entries are not checked.
fn check_cpuid_header(page: &[u8; PAGE_SIZE]) -> Result<(), Status> {
    let count = u32::from_le_bytes([page[0], page[1], page[2], page[3]]);
    require(
        count <= MAX_CPUID_FUNCTIONS && page[4..16] == [0; 12],
        Status::InvalidParam,
    )
}
