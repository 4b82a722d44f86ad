//! What an index holds for a key, and how a [`kvsev::Store`] spells it.

use smallvec::SmallVec;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::secret::{Secret, TAG_LEN};

/// Values of up to this many bytes stay in the index.
pub const MAX_INLINE_LEN: usize = 16;

/// Every offset and length in the tier is a multiple of this.
pub(crate) const GRANULE: u64 = 16;

/// An entry's first byte. Another format takes another number.
const INLINE: u8 = 1;
const LOCATED: u8 = 2;

/// A run of bytes in the tier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)] //
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct Extent {
    offset: U64,
    len: U32,
}

impl Extent {
    pub(crate) fn new(offset: u64, len: u64) -> Self {
        let len = u32::try_from(len).unwrap_or(u32::MAX).into();
        let offset = offset.into();
        Self { offset, len }
    }

    pub(crate) fn start(self) -> u64 {
        self.offset.get()
    }

    pub(crate) fn end(self) -> u64 {
        self.start().saturating_add(self.len.get().into())
    }

    pub(crate) fn len(self) -> usize {
        self.len.get() as usize
    }
}

/// A value lies in one piece, unless no hole was large enough.
pub(crate) type Pieces = SmallVec<[Extent; 1]>;

/// The bytes that a value takes in the tier. Its padding is encrypted, so the tag covers them all.
pub(crate) fn sealed_len(value_len: usize) -> usize {
    value_len.next_multiple_of(TAG_LEN) + TAG_LEN
}

/// Where a value lies, and the secret that opens it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Locator {
    pub(crate) secret: Secret,
    pub(crate) len: u32,
    pub(crate) pieces: Pieces,
}

impl Locator {
    /// The length of the value.
    pub fn value_len(&self) -> usize {
        self.len as usize
    }

    /// Its stored form, which holds the secret.
    pub fn encode(&self) -> Vec<u8> {
        let (secret, len) = (self.secret.as_bytes(), self.len.to_le_bytes());
        [&[LOCATED], secret, &len, self.pieces.as_bytes()].concat()
    }

    /// `None` unless [`encode`](Self::encode) can have given `bytes`.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (secret, rest) = Secret::read_from_prefix(bytes.strip_prefix(&[LOCATED])?).ok()?;
        let (len, rest) = U32::read_from_prefix(rest).ok()?;
        let pieces = Pieces::from_slice(<[Extent]>::ref_from_bytes(rest).ok()?);
        let is_aligned =
            |it: &Extent| it.start().is_multiple_of(GRANULE) && it.end().is_multiple_of(GRANULE);
        let len = len.get();
        let is_sound = len as usize <= kvsev::MAX_VALUE_LEN
            && pieces.iter().all(is_aligned)
            && pieces.iter().map(|it| it.len()).sum::<usize>() == sealed_len(len as usize);
        is_sound.then_some(Self {
            secret,
            len,
            pieces,
        })
    }

    /// The offset after its last byte.
    pub(crate) fn end(&self) -> u64 {
        self.pieces.iter().map(|it| it.end()).max().unwrap_or(0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    Inline(SmallVec<[u8; MAX_INLINE_LEN]>),
    Located(Locator),
}

impl Entry {
    pub(crate) fn locator(&self) -> Option<&Locator> {
        match self {
            Self::Inline(_) => None,
            Self::Located(locator) => Some(locator),
        }
    }

    pub(crate) fn into_locator(self) -> Option<Locator> {
        match self {
            Self::Inline(_) => None,
            Self::Located(locator) => Some(locator),
        }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        match self {
            Self::Inline(value) => [&[INLINE], &value[..]].concat(),
            Self::Located(locator) => locator.encode(),
        }
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        match bytes {
            [INLINE, value @ ..] if value.len() <= MAX_INLINE_LEN => {
                Some(Self::Inline(value.into()))
            }
            _ => Locator::decode(bytes).map(Self::Located),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOCATOR: &[u8] = b"\x02sixteen byte keyan nonce\x11\0\0\0\
        \x40\0\0\0\0\0\0\0\x20\0\0\0\0\x01\0\0\0\0\0\0\x10\0\0\0";

    #[test]
    fn entries_have_a_fixed_layout() {
        let located = Entry::Located(Locator {
            secret: zerocopy::transmute!(*b"sixteen byte keyan nonce"),
            len: 17,
            pieces: [Extent::new(64, 32), Extent::new(256, 16)][..].into(),
        });
        let inline = Entry::Inline(b"hi"[..].into());
        for (entry, bytes) in [(located, LOCATOR), (inline, b"\x01hi")] {
            assert_eq!(entry.encode(), bytes);
            assert_eq!(Entry::decode(bytes), Some(entry));
        }
    }

    #[test]
    fn a_locator_whose_pieces_do_not_add_up_is_refused() {
        for len in 0..LOCATOR.len() {
            assert_eq!(Entry::decode(&LOCATOR[..len]), None);
        }
        for (at, byte) in [(0, 3), (25, 0x21), (28, 0xff), (29, 0x41), (37, 0x30)] {
            let mut bytes = LOCATOR.to_vec();
            bytes[at] = byte;
            assert_eq!(Entry::decode(&bytes), None, "{at}");
        }
    }
}
