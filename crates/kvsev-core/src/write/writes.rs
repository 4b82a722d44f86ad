//! Writes that are applied together, held as one run of bytes so that one digest covers them.

use alloc::vec::Vec;

use kvsev_tree::{HashedValue, MAX_KEY_LEN, MAX_VALUE_LEN, Write, digest_in_lanes};
use sha2::{Digest, Sha256};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned, little_endian::U32};

use super::{ALTERED, Fault};

/// The most bytes in one batch or transaction. Each write counts its key, its value and 9 more.
pub const MAX_BATCH_LEN: usize = 4 << 30;

const HAS_VALUE: u8 = 1;
const IS_CONDITION: u8 = 2;
const IS_CLEAR: u8 = 4;
/// In the value's place stands its index among the hashed values.
const IS_HASHED: u8 = 8;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Header {
    flags: u8,
    key_len: U32,
    value_len: U32,
}

/// What is over its limit, and its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Oversize {
    Key(usize),
    Value(usize),
    Batch,
}

/// Writes that apply in order, all or none.
#[derive(Clone, Default, derive_more::Debug)]
#[debug("Writes {{ len: {len}, .. }}")]
pub struct Writes {
    bytes: Vec<u8>,
    /// Where the entries begin, after random padding.
    start: usize,
    /// Long values, which the batch's digest covers through their own.
    hashed: Vec<HashedValue>,
    /// What the batch counts towards [`MAX_BATCH_LEN`].
    size: usize,
    len: usize,
    refused: Option<Oversize>,
}

#[derive(Clone, Copy)]
enum Entry<'a> {
    Write(Write<'a>),
    Hashed(&'a [u8], &'a HashedValue),
    /// The state that a key must have for the batch to apply. It can only come first.
    Condition(Write<'a>),
    /// Removes every pair. It can only come first.
    Clear,
}

/// What a write leaves under its key.
pub(super) enum Value<'a> {
    /// `None` is a removal.
    Short(Option<&'a [u8]>),
    Long(&'a HashedValue),
}

impl Writes {
    /// No writes yet. They will lie after this many unused bytes.
    pub fn after(padding: usize) -> Self {
        Self {
            start: padding,
            ..Self::default()
        }
    }

    /// The number of writes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there is no write.
    pub fn is_empty(&self) -> bool {
        self.encoded().is_empty()
    }

    /// Makes the writes apply only if `key` has this value. It comes before any of them.
    pub fn expect(&mut self, key: &[u8], value: Option<&[u8]>) {
        self.push(IS_CONDITION, key, value);
    }

    /// Removes every pair, and so drops the writes so far.
    pub fn clear(&mut self) {
        if self.refused.is_none() {
            *self = Self::after(self.start);
            self.push(IS_CLEAR, &[], None);
        }
    }

    /// Returns the position of the new entry.
    pub fn write(&mut self, key: &[u8], value: Option<&[u8]>) -> usize {
        self.len += 1;
        self.push(0, key, value)
    }

    fn push(&mut self, kind: u8, key: &[u8], value: Option<&[u8]>) -> usize {
        let position = self.encoded().len();
        if self.refused.is_none() {
            self.refused = self.try_push(kind, key, value).err();
        }
        position
    }

    fn try_push(&mut self, kind: u8, key: &[u8], value: Option<&[u8]>) -> Result<(), Oversize> {
        let mut flags = kind | value.map_or(0, |_| HAS_VALUE);
        let mut value = value.unwrap_or_default();
        if key.len() > MAX_KEY_LEN {
            return Err(Oversize::Key(key.len()));
        }
        if value.len() > MAX_VALUE_LEN {
            return Err(Oversize::Value(value.len()));
        }
        let size = self.size + size_of::<Header>() + key.len() + value.len();
        if size > MAX_BATCH_LEN {
            return Err(Oversize::Batch);
        }
        self.size = size;
        let index = self.hashed.len().to_le_bytes();
        if kind == 0 && value.len() >= HashedValue::MIN_LEN {
            self.hashed.push(HashedValue::new(value));
            (flags, value) = (flags | IS_HASHED, &index);
        }
        let added = size_of::<Header>() + key.len() + value.len();
        let length = |bytes: &[u8]| u32::try_from(bytes.len()).map_err(|_| Oversize::Batch);
        let header = Header {
            flags,
            key_len: length(key)?.into(),
            value_len: length(value)?.into(),
        };

        (self.bytes).reserve(self.start.saturating_sub(self.bytes.len()) + added);
        self.bytes.resize(self.bytes.len().max(self.start), 0);
        for part in [header.as_bytes(), key, value] {
            self.bytes.extend_from_slice(part);
        }
        Ok(())
    }

    /// The first limit that the batch went past.
    pub fn check(&self) -> Result<(), Oversize> {
        self.refused.map_or(Ok(()), Err)
    }

    fn encoded(&self) -> &[u8] {
        self.bytes.get(self.start..).unwrap_or_default()
    }

    /// About how many bytes it takes.
    pub fn memory(&self) -> usize {
        self.start + self.size
    }

    /// What a binding covers.
    pub fn digest(&self) -> [u8; 32] {
        let mut hasher = Sha256::new_with_prefix(self.hashed.len().to_le_bytes());
        for value in &self.hashed {
            hasher.update(value.digest());
        }
        hasher.update(digest_in_lanes(self.encoded()));
        hasher.finalize().into()
    }

    /// The long values. The digest covers their own digests, and not their bytes.
    pub fn hashed_values(&self) -> &[HashedValue] {
        &self.hashed
    }

    /// The entry at `position`, and the position of the next. Garbled lengths give `None`.
    fn entry_at(&self, position: usize) -> Option<(Entry<'_>, usize)> {
        let encoded = self.encoded();
        let (header, rest) = Header::read_from_prefix(encoded.get(position..)?).ok()?;
        let (key, rest) = rest.split_at_checked(header.key_len.get() as usize)?;
        let (value, rest) = rest.split_at_checked(header.value_len.get() as usize)?;
        let value = (header.flags & HAS_VALUE != 0).then_some(value);
        let entry = match header.flags & !HAS_VALUE {
            IS_CONDITION => Entry::Condition(Write { key, value }),
            IS_CLEAR => Entry::Clear,
            IS_HASHED => {
                let index = usize::from_le_bytes(value?.try_into().ok()?);
                Entry::Hashed(key, self.hashed.get(index)?)
            }
            _ => Entry::Write(Write { key, value }),
        };
        Some((entry, encoded.len() - rest.len()))
    }

    /// The key of the write at `position`, and its value.
    pub(super) fn write_at(&self, position: usize) -> Result<(&[u8], Value<'_>), Fault> {
        match self.entry_at(position) {
            Some((Entry::Write(Write { key, value }), _)) => Ok((key, Value::Short(value))),
            Some((Entry::Hashed(key, value), _)) => Ok((key, Value::Long(value))),
            _ => Err(ALTERED.into()),
        }
    }

    /// What the entry at `position` writes to `key`. If `keys_only`, any value is empty.
    pub fn value_at(
        &self,
        position: usize,
        key: &[u8],
        keys_only: bool,
    ) -> Result<Option<Vec<u8>>, Fault> {
        match self.write_at(position)? {
            (own, _) if own != key => Err(ALTERED.into()),
            (_, Value::Short(None)) => Ok(None),
            _ if keys_only => Ok(Some(Vec::new())),
            (_, Value::Short(value)) => Ok(value.map(<[u8]>::to_vec)),
            (_, Value::Long(value)) => value.checked_copy().map(Some).ok_or(ALTERED.into()),
        }
    }

    /// What [`expect`](Self::expect) has asked for.
    pub fn condition(&self) -> Option<Write<'_>> {
        match self.entry_at(0)? {
            (Entry::Condition(condition), _) => Some(condition),
            _ => None,
        }
    }

    /// Whether every pair is removed first.
    pub fn clears(&self) -> bool {
        matches!(self.entry_at(0), Some((Entry::Clear, _)))
    }

    /// Each write with its position. It stops early at garbled lengths, which the digest shows.
    pub(super) fn placed(&self) -> impl Iterator<Item = (usize, Write<'_>)> {
        let mut next = 0;
        core::iter::from_fn(move || {
            loop {
                let (entry, after) = self.entry_at(next)?;
                let position = core::mem::replace(&mut next, after);
                match entry {
                    Entry::Write(write) => return Some((position, write)),
                    Entry::Hashed(key, value) => {
                        let value = Some(value.unchecked());
                        return Some((position, Write { key, value }));
                    }
                    Entry::Condition(_) | Entry::Clear => {}
                }
            }
        })
    }

    /// The writes.
    pub fn iter(&self) -> impl Iterator<Item = Write<'_>> {
        self.placed().map(|(_, write)| write)
    }

    /// Its bytes and its long values, for attack simulations.
    #[cfg(feature = "danger-tamper")]
    pub fn danger_regions(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let hashed = self.hashed.iter_mut().flat_map(HashedValue::danger_regions);
        [&mut self.bytes[..]].into_iter().chain(hashed)
    }
}
