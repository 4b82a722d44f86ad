//! The record of one verification.

use std::fmt;

use crate::{Bulletin, Shortfall};

macro_rules! checks {
    ($($(#[$doc:meta])* $check:ident = $name:literal,)*) => {
        /// One thing that is checked. Those before [`Check::Debug`] are of authenticity; the rest are of policy.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Check {
            $($(#[$doc])* $check,)*
        }

        impl Check {
            /// Every check, in the order of a checklist.
            pub const ALL: &[Self] = &[$(Self::$check),*];

            /// A stable name, for output.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$check => $name,)*
                }
            }
        }
    };
}

checks! {
    /// The report's version is one that this crate knows.
    Version = "version",
    /// The leaf leads through an intermediate to a trusted root.
    ///
    /// The leaf is the VCEK or the VLEK. AMD's three roots and six intermediates are pinned by public
    /// key. A newer intermediate works if the evidence brings it and a pinned root signed it. No
    /// certificate in the evidence becomes a root.
    Chain = "chain",
    /// The certificates have the versions, names, keys and roles that they should.
    ///
    /// Each is X.509 v3 with no unknown critical extension, and the leaf has a P-384 key and AMD's
    /// name. An ASK issues a VCEK, and an ASVK a VLEK.
    Certificates = "certificates",
    /// No intermediate is on the root's revocation list, or is one that AMD is known to have revoked.
    ///
    /// That covers any intermediate that came with the evidence, and a list that has run out still
    /// revokes. Genoa's ASK 020001 is refused with no list. All leaves have serial number 0, so AMD
    /// cannot revoke one chip.
    Revocation = "revocation",
    /// The root signed its revocation list, and the list is current.
    ///
    /// It applies if any list is given, or the policy [requires one](crate::Policy::require_crl). A
    /// list that is forged in the root's name fails it.
    Crl = "crl",
    /// Every certificate is within its dates.
    Validity = "validity",
    /// The report names ECDSA P-384 with SHA-384.
    SignatureAlgorithm = "signature-algorithm",
    /// The leaf's key signed the report's bytes.
    ///
    /// Anyone can turn an ECDSA signature (r, s) into its valid twin (r, n − s). Both pass, since
    /// AMD's firmware emits high and low values of s. So tell reports apart by their signed bytes,
    /// and never by the whole file.
    Signature = "signature",
    /// Reserved fields and the signature's padding have their fixed values.
    Reserved = "reserved",
    /// The report names the kind of key that the leaf is.
    SigningKey = "signing-key",
    /// The root, the leaf and the report's CPUID agree on the product. The stepping is ignored.
    Product = "product",
    /// The leaf was issued for the reported TCB.
    CertifiedTcb = "certified-tcb",
    /// The leaf was issued for this chip: `CHIP_ID`, or on Turin its first 8 bytes. A VLEK names no
    /// chip, and nor does a report whose host masks the id.
    CertifiedChip = "certified-chip",
    /// The running TCB and firmware are no older than those committed and reported.
    TcbOrder = "tcb-order",
    /// `REPORT_DATA` is the digest of a paravisor's runtime claims, and the report is from VMPL 0
    /// whatever the policy.
    VtpmClaims = "vtpm-claims",
    /// The claims' attestation key (`HCLAkPub`) signed the quote, which a TPM made of its SHA-256 bank.
    VtpmQuote = "vtpm-quote",
    /// The PCRs are those that the quote covers.
    VtpmPcrs = "vtpm-pcrs",
    /// The host cannot debug the guest.
    Debug = "debug",
    /// The guest cannot have a migration agent.
    MigrationAgent = "migration-agent",
    /// The other bits of the guest's policy. Every profile refuses a bit above 25, since an unknown
    /// one might empower the host.
    GuestPolicy = "guest-policy",
    /// The lowest firmware ABI that the guest's policy accepts.
    MinAbi = "min-abi",
    /// The firmware found no aliased memory. Firmware from before the BadRAM fix does not say.
    AliasCheck = "alias-check",
    /// The other bits of `PLATFORM_INFO`. Unknown ones are ignored.
    PlatformInfo = "platform-info",
    /// The guest, not the host, asked for the report, and for the right privilege level.
    Vmpl = "vmpl",
    /// The product is an allowed one.
    AllowedProduct = "allowed-product",
    /// The key is of the demanded kind.
    AllowedSigner = "allowed-signer",
    /// The VLEK belongs to an allowed cloud provider.
    CloudProvider = "cloud-provider",
    /// The running TCB and firmware are committed, so the host cannot roll them back.
    Committed = "committed",
    /// The firmware has the fixes that the profile demands, of those in AMD's security bulletins.
    Bulletins = "bulletins",
    /// The reported, committed and current TCBs reach their floor.
    MinTcb = "min-tcb",
    /// The TCB at launch reaches its floor.
    MinLaunchTcb = "min-launch-tcb",
    /// The committed and current firmware reach their floor.
    MinFirmware = "min-firmware",
    /// The demanded mitigations were in place at launch, and are now.
    Mitigations = "mitigations",
    /// `GUEST_SVN` reaches its floor.
    MinGuestSvn = "min-guest-svn",
    /// `MEASUREMENT`. It fails if the policy names none, unless that allows any guest.
    Measurement = "measurement",
    /// The quoted PCRs have the demanded values. Evidence without a quote fails.
    Pcrs = "pcrs",
    /// `HOST_DATA`.
    HostData = "host-data",
    /// `REPORT_DATA`, or the nonce of a TPM's quote.
    ReportData = "report-data",
    /// `FAMILY_ID`.
    FamilyId = "family-id",
    /// `IMAGE_ID`.
    ImageId = "image-id",
    /// `REPORT_ID`.
    ReportId = "report-id",
    /// `REPORT_ID_MA`, which must name no migration agent unless the policy allows one. Only this
    /// field shows a guest whose context the host edited and then imported.
    ReportIdMa = "report-id-ma",
    /// `CHIP_ID`.
    ChipId = "chip-id",
    /// `ID_KEY_DIGEST`.
    IdKey = "id-key",
    /// `AUTHOR_KEY_DIGEST`.
    AuthorKey = "author-key",
    /// The certificate table has the demanded extra entries.
    TableEntries = "table-entries",
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// How a check ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// What was found is what was expected.
    Passed,
    /// It is not.
    Failed,
    /// The policy demands nothing here, or the check does not apply to this evidence.
    Skipped,
}

/// One check's result. Its texts are printable ASCII, whatever the certificates hold.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// Which check this is.
    pub check: Check,
    /// How it ended.
    pub outcome: Outcome,
    /// What would pass, or why the check was skipped.
    pub expected: String,
    /// What the evidence holds.
    pub found: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}: expected {}, found {}",
            self.check, self.expected, self.found
        )
    }
}

/// A finding for every [`Check`]. If the chain or the signature failed, the rest describe unproven bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checklist {
    pub(crate) findings: Vec<Finding>,
    pub(crate) test_root: Option<[u8; 32]>,
    pub(crate) shortfalls: Vec<Shortfall>,
    pub(crate) waivers: Vec<Bulletin>,
    pub(crate) warnings: Vec<String>,
}

impl Checklist {
    /// The findings, in the order of [`Check::ALL`].
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// The findings that failed.
    pub fn failures(&self) -> impl Iterator<Item = &Finding> {
        self.findings
            .iter()
            .filter(|finding| finding.outcome == Outcome::Failed)
    }

    /// The SHA-256 of the test root that the chain ended in, if it ended in one.
    pub fn test_root(&self) -> Option<[u8; 32]> {
        self.test_root
    }

    /// The bulletins whose floors the firmware falls short of, demanded or not.
    pub fn shortfalls(&self) -> &[Shortfall] {
        &self.shortfalls
    }

    /// The bulletins that the policy [waives](crate::Danger::waive).
    pub fn waivers(&self) -> &[Bulletin] {
        &self.waivers
    }

    /// Sentences for whoever relies on the verdict: fixes that are missing and not demanded,
    /// waivers, and weaknesses that no check can close.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl fmt::Display for Checklist {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Finding {
            check,
            outcome,
            expected,
            found,
        } in &self.findings
        {
            let mark = match outcome {
                Outcome::Passed => "ok",
                Outcome::Failed => "FAILED",
                Outcome::Skipped => {
                    writeln!(f, "{:<7}{check:<20} {found} (not checked: {expected})", "-")?;
                    continue;
                }
            };
            writeln!(f, "{mark:<7}{check:<20} expected {expected}")?;
            writeln!(f, "{:<27} found    {found}", "")?;
        }
        if !self.warnings.is_empty() {
            writeln!(f, "\n{}", self.warnings.join("\n"))?;
        }
        if self.test_root.is_some() {
            writeln!(
                f,
                "\nNo hardware vouches for this evidence: its chain ends in a test root, not in AMD's."
            )?;
        }
        Ok(())
    }
}
