//! The attestation report, versions 2 to 6. Nothing here checks one: that is `snp-verify`'s job.

use core::fmt;
use core::mem::offset_of;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::policy::{GuestPolicy, PlatformInfo};
use crate::tcb::{Product, RawTcb};

/// The size of a report.
pub const REPORT_LEN: usize = 0x4a0;

/// How many leading bytes of a report its signature covers.
pub const SIGNED_LEN: usize = 0x2a0;

/// The only `SIGNATURE_ALGO` that is defined.
pub const ECDSA_P384_SHA384: u32 = 1;

/// `REPORT_ID_MA` of a guest that has no migration agent.
pub const NO_MIGRATION_AGENT: [u8; 32] = [0xff; 32];

/// `ATTESTATION_REPORT`, byte for byte.
#[derive(Clone, Debug, PartialEq, Eq)] //
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Report {
    /// The version of this format.
    pub version: U32,
    /// The guest's security version, from its ID block.
    pub guest_svn: U32,
    /// The policy that the guest was launched with.
    pub policy: GuestPolicy,
    /// From the ID block.
    pub family_id: [u8; 16],
    /// From the ID block.
    pub image_id: [u8; 16],
    /// The privilege level that the request named, 0 to 3. All ones if the host asked.
    pub vmpl: U32,
    /// See [`ECDSA_P384_SHA384`].
    pub signature_algo: U32,
    /// What the machine runs now.
    pub current_tcb: RawTcb,
    /// How the machine is configured.
    pub platform_info: PlatformInfo,
    /// Read through [`Self::author_key_en`], [`Self::mask_chip_key`] and [`Self::signing_key`].
    pub key_info: U32,
    /// Zero.
    pub reserved_4c: [u8; 4],
    /// Chosen by the guest for this report.
    pub report_data: [u8; 64],
    /// The launch digest.
    pub measurement: [u8; 48],
    /// Chosen by the host at launch.
    pub host_data: [u8; 32],
    /// SHA-384 of the key that signed the ID block, or zero.
    pub id_key_digest: [u8; 48],
    /// SHA-384 of the key that signed the ID key, or zero.
    pub author_key_digest: [u8; 48],
    /// Drawn by the firmware at launch. It names this instance of the guest.
    pub report_id: [u8; 32],
    /// The migration agent's `report_id`, or [`NO_MIGRATION_AGENT`].
    pub report_id_ma: [u8; 32],
    /// The TCB that the signing key was derived from. The host may set it lower than the committed one.
    pub reported_tcb: RawTcb,
    /// The CPUID family, from version 3.
    pub cpuid_fam_id: u8,
    /// The CPUID model, from version 3.
    pub cpuid_mod_id: u8,
    /// The CPUID stepping, from version 3.
    pub cpuid_step: u8,
    /// Zero.
    pub reserved_18b: [u8; 21],
    /// Names the chip. Zero if the host masks it.
    pub chip_id: [u8; 64],
    /// The TCB below which the machine can no longer be rolled back.
    pub committed_tcb: RawTcb,
    /// The firmware that runs now.
    pub current_firmware: FirmwareVersion,
    /// The firmware below which the machine can no longer be rolled back.
    pub committed_firmware: FirmwareVersion,
    /// What the machine ran when the guest was launched or imported.
    pub launch_tcb: RawTcb,
    /// The mitigations verified when the guest was launched, from version 5.
    pub launch_mit_vector: U64,
    /// The mitigations verified now, from version 5.
    pub current_mit_vector: U64,
    /// Zero, but for the [extended TCBs](Self::extended_tcbs).
    pub reserved_208: [u8; 152],
    /// Covers [`Self::signed_bytes`].
    pub signature: Signature,
}

impl Report {
    /// The bytes that the signature covers.
    pub fn signed_bytes(&self) -> &[u8] {
        &self.as_bytes()[..SIGNED_LEN]
    }

    /// Whether `author_key_digest` is present.
    pub const fn author_key_en(&self) -> bool {
        self.key_info.get() & 1 != 0
    }

    /// Whether the host has forbidden the use of the chip's own key.
    pub const fn mask_chip_key(&self) -> bool {
        self.key_info.get() & 2 != 0
    }

    /// The kind of key that signed, or `None` if the report is unsigned or names an unknown kind.
    pub const fn signing_key(&self) -> Option<SigningKey> {
        match (self.key_info.get() >> 2) & 0b111 {
            0 => Some(SigningKey::Vcek),
            1 => Some(SigningKey::Vlek),
            _ => None,
        }
    }

    /// The current, launch and committed extended TCBs, from version 6. Their layout is not public.
    pub fn extended_tcbs(&self) -> &[[u8; 32]] {
        self.as_bytes()[0x220..0x280].as_chunks().0
    }

    /// The product that the CPUID fields name. Version 2 has none.
    pub const fn product(&self) -> Option<Product> {
        Product::from_cpuid(self.cpuid_fam_id, self.cpuid_mod_id)
    }

    /// The products that could have made this report, all with one TCB layout.
    ///
    /// Without CPUID fields this is a guess from the length of `chip_id`. Only a certificate settles it.
    pub fn possible_products(&self) -> &'static [Product] {
        let (id, padding) = self.chip_id.split_at(Product::Turin.hardware_id_len());
        let has_short_id = id != [0; 8] && padding == [0; 56];
        match (self.product(), self.cpuid_fam_id) {
            (Some(Product::Milan), _) => &[Product::Milan],
            (Some(Product::Genoa), _) => &[Product::Genoa],
            (Some(Product::Turin), _) => &[Product::Turin],
            (None, 0) if has_short_id => &[Product::Turin],
            (None, 0 | 0x19) => &[Product::Milan, Product::Genoa],
            (None, _) => &[],
        }
    }
}

/// The kind of key that signs a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum SigningKey {
    /// The versioned chip endorsement key, unique to a chip and a TCB.
    Vcek,
    /// The versioned loaded endorsement key, which AMD issues to a cloud provider.
    Vlek,
}

impl fmt::Display for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Vcek => "VCEK",
            Self::Vlek => "VLEK",
        })
    }
}

/// A version of the SNP firmware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)] //
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct FirmwareVersion {
    /// The build number.
    pub build: u8,
    /// The ABI's minor version.
    pub minor: u8,
    /// The ABI's major version.
    pub major: u8,
    /// Zero.
    pub reserved: u8,
}

impl FirmwareVersion {
    /// The version `major.minor.build`.
    pub const fn new(major: u8, minor: u8, build: u8) -> Self {
        Self {
            build,
            minor,
            major,
            reserved: 0,
        }
    }

    /// Whether this is `floor` or a later version.
    pub fn at_least(self, floor: Self) -> bool {
        (self.major, self.minor, self.build) >= (floor.major, floor.minor, floor.build)
    }
}

impl fmt::Display for FirmwareVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.build)
    }
}

/// An ECDSA signature in the firmware's form.
#[derive(Clone, Debug, PartialEq, Eq)] //
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Signature {
    /// Little-endian, padded with zeros.
    pub r: [u8; 72],
    /// Little-endian, padded with zeros.
    pub s: [u8; 72],
    /// Zero.
    pub reserved: [u8; 368],
}

impl Signature {
    const SCALAR_LEN: usize = 48;

    /// Converts from the big-endian `r || s` that cryptographic libraries use.
    pub fn from_p384(fixed: &[u8; 96]) -> Self {
        let (r, s) = fixed.split_at(Self::SCALAR_LEN);
        let widen = |scalar: &[u8]| {
            let mut wide = [0; 72];
            wide[..Self::SCALAR_LEN].copy_from_slice(scalar);
            wide[..Self::SCALAR_LEN].reverse();
            wide
        };
        Self {
            r: widen(r),
            s: widen(s),
            reserved: [0; 368],
        }
    }

    /// Converts to big-endian `r || s`, and drops the padding unchecked.
    pub fn to_p384(&self) -> [u8; 96] {
        let mut fixed = [0; 96];
        fixed[..Self::SCALAR_LEN].copy_from_slice(&self.s[..Self::SCALAR_LEN]);
        fixed[Self::SCALAR_LEN..].copy_from_slice(&self.r[..Self::SCALAR_LEN]);
        fixed.reverse();
        fixed
    }
}

const _: () = {
    assert!(size_of::<Report>() == REPORT_LEN);
    assert!(offset_of!(Report, guest_svn) == 0x004);
    assert!(offset_of!(Report, policy) == 0x008);
    assert!(offset_of!(Report, family_id) == 0x010);
    assert!(offset_of!(Report, image_id) == 0x020);
    assert!(offset_of!(Report, vmpl) == 0x030);
    assert!(offset_of!(Report, signature_algo) == 0x034);
    assert!(offset_of!(Report, current_tcb) == 0x038);
    assert!(offset_of!(Report, platform_info) == 0x040);
    assert!(offset_of!(Report, key_info) == 0x048);
    assert!(offset_of!(Report, report_data) == 0x050);
    assert!(offset_of!(Report, measurement) == 0x090);
    assert!(offset_of!(Report, host_data) == 0x0c0);
    assert!(offset_of!(Report, id_key_digest) == 0x0e0);
    assert!(offset_of!(Report, author_key_digest) == 0x110);
    assert!(offset_of!(Report, report_id) == 0x140);
    assert!(offset_of!(Report, report_id_ma) == 0x160);
    assert!(offset_of!(Report, reported_tcb) == 0x180);
    assert!(offset_of!(Report, cpuid_fam_id) == 0x188);
    assert!(offset_of!(Report, chip_id) == 0x1a0);
    assert!(offset_of!(Report, committed_tcb) == 0x1e0);
    assert!(offset_of!(Report, current_firmware) == 0x1e8);
    assert!(offset_of!(Report, committed_firmware) == 0x1ec);
    assert!(offset_of!(Report, launch_tcb) == 0x1f0);
    assert!(offset_of!(Report, launch_mit_vector) == 0x1f8);
    assert!(offset_of!(Report, current_mit_vector) == 0x200);
    assert!(offset_of!(Report, signature.s) == 0x2e8);
    assert!(offset_of!(Report, signature) == SIGNED_LEN);
};
