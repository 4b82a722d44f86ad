//! The launch digest, which a report carries as its measurement.
//!
//! ```
//! use snp_abi::launch::{LaunchDigest, PageType, VMSA_GPA};
//!
//! let (code, registers) = ([0x90; 4096], [0; 4096]);
//! let mut digest = LaunchDigest::new();
//! digest.update(PageType::Normal, 0x1000, &code);
//! digest.update(PageType::Vmsa, VMSA_GPA, &registers);
//! let measurement: [u8; 48] = digest.finish();
//! ```

use core::ops::Range;

use sha2::{Digest, Sha384};
use zerocopy::little_endian::{U16, U64};
use zerocopy::{Immutable, IntoBytes};

use crate::PAGE_SIZE;

/// The address at which KVM has each vCPU's register page measured.
pub const VMSA_GPA: u64 = 0xffff_ffff_f000;

/// GUEST_TSC_SCALE and GUEST_TSC_OFFSET, which the firmware may set, and so measures as zeros.
const VMSA_TSC_FIELDS: Range<usize> = 0x2f0..0x300;

/// How the firmware treats a page that it adds to a guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
#[non_exhaustive]
pub enum PageType {
    /// Code or data, which is measured.
    Normal = 1,
    /// A vCPU's first registers, which are measured.
    Vmsa = 2,
    /// A page that the firmware clears.
    Zero = 3,
    /// The host's data, which is not measured.
    Unmeasured = 4,
    /// A page that the firmware fills with the guest's [keys](crate::secrets::SecretsPage).
    Secrets = 5,
    /// The host's CPUID table, which is checked but not measured.
    Cpuid = 6,
}

impl PageType {
    /// The pieces whose concatenation is hashed for this page, or `None` if only its type and
    /// address are measured.
    pub fn measured_bytes(self, contents: &[u8; PAGE_SIZE]) -> Option<[&[u8]; 3]> {
        match self {
            Self::Normal => Some([contents, &[], &[]]),
            Self::Vmsa => Some([
                &contents[..VMSA_TSC_FIELDS.start],
                &[0; VMSA_TSC_FIELDS.end - VMSA_TSC_FIELDS.start],
                &contents[VMSA_TSC_FIELDS.end..],
            ]),
            Self::Zero | Self::Unmeasured | Self::Secrets | Self::Cpuid => None,
        }
    }
}

/// PAGE_INFO, one link of the chain. Its SHA-384 is the next launch digest.
///
/// [`LaunchDigest`] builds these. The software SP hashes them with another library.
#[derive(Clone, Debug, IntoBytes, Immutable)]
#[repr(C)]
pub struct PageInfo {
    previous: [u8; 48],
    contents: [u8; 48],
    length: U16,
    page_type: u8,
    migration_image: u8,
    vmpl_permissions: [u8; 4],
    gpa: U64,
}

const _: () = assert!(size_of::<PageInfo>() == 0x70);

impl PageInfo {
    /// Describes a page that only VMPL 0 may use, as every page is under KVM.
    ///
    /// `contents` is the SHA-384 of the page's [measured bytes](PageType::measured_bytes), if any.
    pub fn new(
        previous: [u8; 48],
        page_type: PageType,
        gpa: u64,
        contents: Option<[u8; 48]>,
    ) -> Self {
        Self {
            previous,
            contents: contents.unwrap_or([0; 48]),
            length: U16::new(0x70),
            page_type: page_type as u8,
            migration_image: 0,
            vmpl_permissions: [0; 4],
            gpa: U64::new(gpa),
        }
    }
}

/// The running digest of a guest's pages, in the order in which they are launched.
#[derive(Clone, Debug)]
pub struct LaunchDigest([u8; 48]);

impl LaunchDigest {
    /// The digest of a guest with no pages.
    pub const fn new() -> Self {
        Self([0; 48])
    }

    /// Adds the page at `gpa`. Its contents count only for `Normal` and `Vmsa` pages.
    pub fn update(&mut self, page_type: PageType, gpa: u64, contents: &[u8; PAGE_SIZE]) {
        let contents = page_type.measured_bytes(contents).map(|pieces| {
            let hash = pieces.iter().fold(Sha384::new(), Sha384::chain_update);
            hash.finalize().into()
        });
        let link = PageInfo::new(self.0, page_type, gpa, contents);
        self.0 = Sha384::digest(link.as_bytes()).into();
    }

    /// The measurement of the pages so far.
    pub const fn finish(&self) -> [u8; 48] {
        self.0
    }
}

impl Default for LaunchDigest {
    fn default() -> Self {
        Self::new()
    }
}
