//! A payload's image, and the memory that it asks for.

mod pages;

use core::ops::Range;

use snp_abi::PAGE_SIZE;

pub use self::pages::{LaunchPage, measure};
use crate::layout;

/// Why some bytes are not an image that can be launched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ImageError {
    /// The header is missing.
    #[error("this is not a guest image: it does not start with an SNPGUEST header")]
    NotAnImage,
    /// The image follows another boot contract.
    #[error("the image has format version {0}, but only version {v} is known", v = Image::VERSION)]
    Version(u32),
    /// The file was cut short or extended.
    #[error("the image is {found} bytes long, but its header says {declared}")]
    #[non_exhaustive]
    Length {
        /// The length in the header.
        declared: usize,
        /// The length of the file.
        found: usize,
    },
    /// The header contradicts itself.
    #[error("the image's header is malformed: {0}")]
    Malformed(&'static str),
    /// The image, its data and its stack do not fit in [`layout::MAX_MEMORY`].
    #[error("the guest needs {0} bytes of memory, past the limit of {max}", max = layout::MAX_MEMORY)]
    TooLarge(u64),
    /// The image asks for more than [`layout::MAX_SHARED`].
    #[error("the guest asks for {0} bytes of shared memory, past the limit of {max}", max = layout::MAX_SHARED)]
    TooMuchShared(u64),
}

/// An image whose header has been checked.
///
/// The header is [`MAGIC`](Self::MAGIC) and ten little-endian 32-bit words: the version, the image's
/// length, the code's length, the data's offset, the data's length, the stack's length, the stub's
/// length, the shared memory's length, flags and a zero. Constants lie between the code and the
/// data. Data past the end of the image starts as zeros.
#[derive(Clone, Copy)]
pub struct Image<'a> {
    bytes: &'a [u8],
    code_len: usize,
    data_offset: usize,
    data_len: usize,
    stack_len: usize,
    stub_len: usize,
    shared_len: usize,
    wants_cpuid: bool,
}

impl<'a> Image<'a> {
    /// The first bytes of every image.
    pub const MAGIC: [u8; 8] = *b"SNPGUEST";
    /// The version of the boot contract.
    pub const VERSION: u32 = 1;
    /// The length of the header.
    pub const HEADER_LEN: usize = layout::HEADER_LEN;
    /// The flag by which an image asks for a [CPUID page](layout::CPUID).
    pub const WANTS_CPUID: u32 = 1;

    /// Checks an image's header.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, ImageError> {
        let words = bytes.strip_prefix(&Self::MAGIC).unwrap_or_default();
        let words = words.as_chunks().0.first_chunk();
        let words: [u32; 10] = words.ok_or(ImageError::NotAnImage)?.map(u32::from_le_bytes);
        let [version, len, code, data_offset, data, stack, rest @ ..] = words;
        let [stub, shared, flags, reserved] = rest;
        if version != Self::VERSION {
            return Err(ImageError::Version(version));
        }
        let image = Self {
            bytes,
            code_len: code as usize,
            data_offset: data_offset as usize,
            data_len: data as usize,
            stack_len: stack as usize,
            stub_len: stub as usize,
            shared_len: shared as usize,
            wants_cpuid: flags & Self::WANTS_CPUID != 0,
        };
        if len as usize != bytes.len() {
            Err(ImageError::Length {
                declared: len as usize,
                found: bytes.len(),
            })
        } else if image.code_len <= Self::HEADER_LEN || code > len {
            Err(ImageError::Malformed("the code is empty or past the end"))
        } else if image.stub_len >= image.code_len - Self::HEADER_LEN {
            Err(ImageError::Malformed("the stub leaves no room for code"))
        } else if flags & !Self::WANTS_CPUID != 0 || reserved != 0 {
            Err(ImageError::Malformed("it sets reserved bits"))
        } else if !image.shared_len.is_multiple_of(PAGE_SIZE) {
            Err(ImageError::Malformed(
                "the shared memory is not whole pages",
            ))
        } else if image.shared_len > layout::MAX_SHARED {
            Err(ImageError::TooMuchShared(shared.into()))
        } else if stack == 0 || !image.stack_len.is_multiple_of(PAGE_SIZE) {
            Err(ImageError::Malformed("the stack is not one or more pages"))
        } else if data_offset < code || !image.data_offset.is_multiple_of(PAGE_SIZE) {
            Err(ImageError::Malformed(
                "the data shares a page with the code",
            ))
        } else if image.data_offset + image.data_len < bytes.len() {
            Err(ImageError::Malformed("the image goes on past its data"))
        } else if image.memory_len() > layout::MAX_MEMORY {
            Err(ImageError::TooLarge(image.memory_len() as u64))
        } else {
            Ok(image)
        }
    }

    /// The size of the guest's own memory, which starts at address 0 and ends with the stack.
    pub fn memory_len(&self) -> usize {
        self.stack().end
    }

    /// The addresses of the code that runs in ring 0 under SEV-SNP. It ends the image's code.
    pub fn stub(&self) -> Range<usize> {
        let end = layout::IMAGE + self.code_len;
        end - self.stub_len..end
    }

    /// The addresses of the [memory shared with clients](crate::Shared), which may be none.
    pub fn shared(&self) -> Range<usize> {
        whole_pages(layout::SHARED, self.shared_len)
    }

    fn data(&self) -> Range<usize> {
        whole_pages(layout::IMAGE + self.data_offset, self.data_len)
    }

    fn stack(&self) -> Range<usize> {
        let guard = PAGE_SIZE;
        whole_pages(self.data().end + guard, self.stack_len)
    }
}

const fn whole_pages(start: usize, len: usize) -> Range<usize> {
    start..start + len.next_multiple_of(PAGE_SIZE)
}

impl core::fmt::Debug for Image<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Image")
            .field("len", &self.bytes.len())
            .field("memory_len", &self.memory_len())
            .finish_non_exhaustive()
    }
}
