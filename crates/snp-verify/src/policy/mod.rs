//! What a genuine report must also say to be accepted.

mod danger;
#[cfg(feature = "toml")]
mod file;
mod floor;
#[cfg(feature = "toml")]
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use snp_abi::policy::{GuestPolicy, PlatformInfo};
use snp_abi::report::{NO_MIGRATION_AGENT, SigningKey};
use snp_abi::tcb::Product;

pub use danger::Danger;
pub(crate) use danger::TestRoot;
pub use floor::Floor;

use crate::bulletins::Demands;
use crate::{Check, Profile};

/// What a genuine report must also say to be accepted.
///
/// An `allow_` method adds to a list of alternatives, without which the field is free. Methods
/// that demand a value add to earlier demands and never replace them. So code that is handed a policy
/// can narrow it, and two demands that contradict each other refuse every report.
///
/// No profile names a measurement. Until you add one, or [allow any guest](Danger::allow_any_guest),
/// every report is refused.
///
#[doc = include_str!("file.md")]
#[derive(Clone, Debug)]
#[must_use]
pub struct Policy {
    pub(crate) guest_policy: Bits,
    pub(crate) platform_info: Bits,
    pub(crate) vmpl: Option<u32>,
    pub(crate) products: BTreeSet<Product>,
    pub(crate) signers: BTreeSet<SigningKey>,
    pub(crate) cloud_providers: BTreeSet<String>,
    pub(crate) committed: bool,
    pub(crate) bulletins: Demands,
    pub(crate) floors: Vec<Floor>,
    pub(crate) min_abi: (u8, u8),
    pub(crate) min_guest_svn: u32,
    pub(crate) fields: BTreeMap<Check, Expected>,
    pub(crate) pcrs: BTreeSet<(u8, [u8; 32])>,
    pub(crate) table_entries: BTreeSet<([u8; 16], [u8; 32])>,
    pub(crate) crl_required: bool,
    pub(crate) clock_skew: Duration,
    pub(crate) test_roots: Vec<TestRoot>,
    pub(crate) newer_versions: bool,
    pub(crate) any_guest: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Bits {
    pub(crate) required: u64,
    pub(crate) forbidden: u64,
}

/// The demands on one field of bytes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Expected {
    pub(crate) one_of: BTreeSet<Vec<u8>>,
    pub(crate) exactly: BTreeSet<Vec<u8>>,
}

/// Unlike a new bit of `PLATFORM_INFO`, a new bit of the guest's policy may grant the host a new power.
const UNNAMED_GUEST_POLICY: u64 = u64::MAX << 26;

impl Default for Policy {
    fn default() -> Self {
        Self::standard()
    }
}

impl From<Profile> for Policy {
    fn from(profile: Profile) -> Self {
        match profile {
            Profile::Baseline => Self::baseline(),
            Profile::Standard => Self::standard(),
            Profile::Strict => Self::strict(),
        }
    }
}

impl Policy {
    /// See [`Profile::Baseline`].
    pub fn baseline() -> Self {
        let forbidden =
            (GuestPolicy::DEBUG | GuestPolicy::MIGRATE_MA).bits() | UNNAMED_GUEST_POLICY;
        Self {
            guest_policy: Bits {
                required: 0,
                forbidden,
            },
            platform_info: Bits::default(),
            vmpl: None,
            products: Product::ALL.iter().copied().collect(),
            signers: BTreeSet::new(),
            cloud_providers: BTreeSet::new(),
            committed: false,
            bulletins: Demands {
                profile: Profile::Baseline,
                waived: BTreeSet::new(),
                as_of: None,
            },
            floors: Vec::new(),
            min_abi: (0, 0),
            min_guest_svn: 0,
            fields: BTreeMap::new(),
            pcrs: BTreeSet::new(),
            table_entries: BTreeSet::new(),
            crl_required: false,
            clock_skew: Duration::from_secs(10 * 60),
            test_roots: Vec::new(),
            newer_versions: false,
            any_guest: false,
        }
    }

    /// See [`Profile::Standard`].
    pub fn standard() -> Self {
        let mut policy = Self::baseline()
            .vmpl(0)
            .require_platform_info(PlatformInfo::ALIAS_CHECK_COMPLETE);
        policy.bulletins.profile = Profile::Standard;
        policy
    }

    /// See [`Profile::Strict`].
    pub fn strict() -> Self {
        let mut policy = Self::standard()
            .require_guest_policy(GuestPolicy::CIPHERTEXT_HIDING | GuestPolicy::PAGE_SWAP_DISABLE)
            .require_platform_info(PlatformInfo::CIPHERTEXT_HIDING_EN)
            .require_committed();
        policy.products.remove(&Product::Milan);
        policy.bulletins.profile = Profile::Strict;
        policy
    }

    /// Adds to the allowed launch digests.
    pub fn allow_measurement(self, measurement: [u8; 48]) -> Self {
        self.allow(Check::Measurement, &measurement)
    }

    /// Demands this launch digest. If any are [allowed](Self::allow_measurement), it must also be among them.
    pub fn measurement(self, measurement: [u8; 48]) -> Self {
        self.demand(Check::Measurement, &measurement)
    }

    /// Demands a TPM's quote in which this SHA-256 PCR has this value.
    ///
    /// Under a cloud's paravisor the measurement names only that, and PCRs name the tenant's software.
    pub fn pcr(mut self, index: u8, value: [u8; 32]) -> Self {
        self.pcrs.insert((index, value));
        self
    }

    /// Demands this `HOST_DATA`.
    pub fn host_data(self, host_data: [u8; 32]) -> Self {
        self.demand(Check::HostData, &host_data)
    }

    /// Demands this `REPORT_DATA`. A nonce here is the only thing that shows a report to be fresh.
    pub fn report_data(self, report_data: [u8; 64]) -> Self {
        self.demand(Check::ReportData, &report_data)
    }

    /// Demands this `FAMILY_ID`. It means something only with an allowed ID key or author key.
    pub fn family_id(self, family_id: [u8; 16]) -> Self {
        self.demand(Check::FamilyId, &family_id)
    }

    /// Demands this `IMAGE_ID`. It means something only with an allowed ID key or author key.
    pub fn image_id(self, image_id: [u8; 16]) -> Self {
        self.demand(Check::ImageId, &image_id)
    }

    /// Demands this `REPORT_ID`, and so one instance of a guest.
    pub fn report_id(self, report_id: [u8; 32]) -> Self {
        self.demand(Check::ReportId, &report_id)
    }

    /// Demands this `REPORT_ID_MA`. An agent passes only once [`Danger::allow_guest_policy`] allows `MIGRATE_MA`.
    pub fn report_id_ma(self, report_id_ma: [u8; 32]) -> Self {
        self.demand(Check::ReportIdMa, &report_id_ma)
    }

    /// Demands the guest that the caller had launched with this image and `HOST_DATA`, at VMPL 0,
    /// and that nobody can debug, migrate or have imported it. Such a guest can be told a secret.
    ///
    /// This holds whatever [`Danger::allow_guest_policy`] allowed before.
    pub fn private_guest(self, measurement: [u8; 48], host_data: [u8; 32]) -> Self {
        (self.measurement(measurement).host_data(host_data).vmpl(0))
            // An imported guest can claim any policy, and only this field gives it away.
            .report_id_ma(NO_MIGRATION_AGENT)
            .forbid_guest_policy(GuestPolicy::DEBUG | GuestPolicy::MIGRATE_MA)
    }

    /// Adds to the allowed chips.
    pub fn allow_chip_id(self, chip_id: [u8; 64]) -> Self {
        self.allow(Check::ChipId, &chip_id)
    }

    /// Adds to the allowed ID keys, by their SHA-384 digest.
    pub fn allow_id_key(self, digest: [u8; 48]) -> Self {
        self.allow(Check::IdKey, &digest)
    }

    /// Adds to the allowed author keys, by their SHA-384 digest.
    pub fn allow_author_key(self, digest: [u8; 48]) -> Self {
        self.allow(Check::AuthorKey, &digest)
    }

    /// Adds to the allowed cloud providers, as their VLEKs name them. A VCEK names none.
    pub fn allow_cloud_provider(mut self, name: impl Into<String>) -> Self {
        self.cloud_providers.insert(name.into());
        self
    }

    /// Refuses every product but these. One that is already excluded stays so.
    pub fn only_products(mut self, products: &[Product]) -> Self {
        self.products.retain(|product| products.contains(product));
        self
    }

    /// Demands this kind of signing key.
    pub fn signing_key(mut self, kind: SigningKey) -> Self {
        self.signers.insert(kind);
        self
    }

    /// Sets the privilege level that the report must name, in place of the profile's.
    pub fn vmpl(mut self, vmpl: u32) -> Self {
        self.vmpl = Some(vmpl);
        self
    }

    /// Demands that these bits of the guest's policy be set.
    pub fn require_guest_policy(mut self, flags: GuestPolicy) -> Self {
        self.guest_policy.required |= flags.bits();
        self
    }

    /// Demands that these bits of the guest's policy be clear.
    pub fn forbid_guest_policy(mut self, flags: GuestPolicy) -> Self {
        self.guest_policy.forbidden |= flags.bits();
        self
    }

    /// Demands that these bits of `PLATFORM_INFO` be set.
    pub fn require_platform_info(mut self, flags: PlatformInfo) -> Self {
        self.platform_info.required |= flags.bits();
        self
    }

    /// Demands that these bits of `PLATFORM_INFO` be clear.
    pub fn forbid_platform_info(mut self, flags: PlatformInfo) -> Self {
        self.platform_info.forbidden |= flags.bits();
        self
    }

    /// Demands that the running TCB and firmware be the committed ones.
    pub fn require_committed(mut self) -> Self {
        self.committed = true;
        self
    }

    /// Adds minimum versions. Once there is a floor, a processor that none covers is refused.
    pub fn floor(mut self, floor: Floor) -> Self {
        self.floors.push(floor);
        self
    }

    /// Demands that the guest's policy insist on at least this firmware ABI.
    pub fn min_abi(mut self, major: u8, minor: u8) -> Self {
        self.min_abi = self.min_abi.max((major, minor));
        self
    }

    /// Demands at least this `GUEST_SVN`. It means something only with an allowed ID key or author key.
    pub fn min_guest_svn(mut self, svn: u32) -> Self {
        self.min_guest_svn = self.min_guest_svn.max(svn);
        self
    }

    /// Demands a certificate-table entry with this GUID and this SHA-256. No signature covers the table.
    pub fn table_entry(mut self, guid: [u8; 16], sha256: [u8; 32]) -> Self {
        self.table_entries.insert((guid, sha256));
        self
    }

    /// Refuses to go without a current revocation list. See [`Verifier::with_crl`](crate::Verifier::with_crl).
    pub fn require_crl(mut self) -> Self {
        self.crl_required = true;
        self
    }

    /// Sets how early a certificate or a revocation list may be used: ten minutes by default. Expiry is exact.
    pub fn clock_skew(mut self, skew: Duration) -> Self {
        self.clock_skew = skew;
        self
    }

    /// Opens the changes that give up a guarantee.
    pub fn danger(self) -> Danger {
        Danger(self)
    }

    /// Whether any measurement is allowed or demanded.
    pub fn names_measurement(&self) -> bool {
        self.fields.contains_key(&Check::Measurement)
    }

    /// Whether any [PCR](Self::pcr) is demanded.
    pub fn names_pcrs(&self) -> bool {
        !self.pcrs.is_empty()
    }

    /// Whether it was [told](Danger::allow_any_guest) to do without a measurement.
    pub fn allows_any_guest(&self) -> bool {
        self.any_guest
    }

    /// The guest policy to launch with: `base`, with the bits and the ABI that this policy demands.
    pub fn launch_policy(&self, base: GuestPolicy) -> GuestPolicy {
        let flags = (base.bits() | self.guest_policy.required) & !self.guest_policy.forbidden;
        let (major, minor) = base.abi().max(self.min_abi);
        GuestPolicy::from_bits(flags & !0xffff | u64::from(u16::from_be_bytes([major, minor])))
    }

    /// Whether evidence can pass with no hardware behind it.
    pub fn names_test_root(&self) -> bool {
        !self.test_roots.is_empty()
    }

    fn allow(mut self, field: Check, value: &[u8]) -> Self {
        self.fields
            .entry(field)
            .or_default()
            .one_of
            .insert(value.into());
        self
    }

    fn demand(mut self, field: Check, value: &[u8]) -> Self {
        self.fields
            .entry(field)
            .or_default()
            .exactly
            .insert(value.into());
        self
    }
}
