//! What the cache keeps in the store: a record for each item, and one for `flush_all`.
//!
//! An item lies under its own key. Its record is its data, followed by a [`Trailer`].

use kvsev_tiering::Locator;
pub(crate) use kvsev_wire::attested::MAX_KEY_LEN;
use kvsev_wire::attested::Trailer;
use smallvec::SmallVec;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::clock::{NEVER, Time, has_passed};

pub(crate) type Key = SmallVec<[u8; 24]>;

pub(crate) const TRAILER_LEN: usize = size_of::<Trailer>();
const _: () = assert!(TRAILER_LEN == 21);

const STALE: u8 = 1;
const REFILL_CLAIMED: u8 = 2;
const BASE64_KEY: u8 = 4;
const IN_TIER: u8 = 8;

/// A record that this server cannot have written.
#[derive(Debug, PartialEq)]
pub(crate) struct ForeignRecord;

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub(crate) struct Item {
    pub(crate) data: Vec<u8>,
    pub(crate) cas: u64,
    pub(crate) flags: u32,
    pub(crate) expires: Time,
    pub(crate) stored: Time,
    pub(crate) stale: bool,
    /// A client has been told to fetch a new value.
    pub(crate) refill_claimed: bool,
    /// The key came in base64, and is echoed that way.
    pub(crate) base64_key: bool,
    /// In the place of its data stands a [`Locator`].
    pub(crate) in_tier: bool,
}

impl Item {
    pub(crate) fn decode(mut record: Vec<u8>) -> Result<Self, ForeignRecord> {
        let (item, _) = Self::without_data(&record)?;
        record.truncate(record.len() - TRAILER_LEN);
        Ok(Self {
            data: record,
            ..item
        })
    }

    /// A record's other fields, and the length of its data, wherever that lies.
    pub(crate) fn without_data(record: &[u8]) -> Result<(Self, usize), ForeignRecord> {
        let (data, trailer) = Trailer::read_from_suffix(record).map_err(|_| ForeignRecord)?;
        if trailer.marks & !(STALE | REFILL_CLAIMED | BASE64_KEY | IN_TIER) != 0 {
            return Err(ForeignRecord);
        }
        let in_tier = trailer.marks & IN_TIER != 0;
        let len = match in_tier {
            true => Locator::decode(data).ok_or(ForeignRecord)?.value_len(),
            false => data.len(),
        };
        let item = Self {
            data: Vec::new(),
            cas: trailer.cas.get(),
            flags: trailer.flags.get(),
            expires: trailer.expires.get(),
            stored: trailer.stored.get(),
            stale: trailer.marks & STALE != 0,
            refill_claimed: trailer.marks & REFILL_CLAIMED != 0,
            base64_key: trailer.marks & BASE64_KEY != 0,
            in_tier,
        };
        Ok((item, len))
    }

    /// The length of its data, wherever that lies.
    pub(crate) fn data_len(&self) -> usize {
        self.locator().map_or(self.data.len(), |it| it.value_len())
    }

    pub(crate) fn locator(&self) -> Option<Locator> {
        self.in_tier.then(|| Locator::decode(&self.data))?
    }

    pub(crate) fn with_data(&self, data: Vec<u8>) -> Self {
        Self {
            data,
            in_tier: false,
            ..*self
        }
    }

    pub(crate) fn with_locator(&self, locator: &Locator) -> Self {
        Self {
            data: locator.encode(),
            in_tier: true,
            ..*self
        }
    }

    /// The locator of a record whose data lies in the tier.
    pub(crate) fn locator_in(record: &[u8]) -> Option<Locator> {
        let (data, trailer) = Trailer::read_from_suffix(record).ok()?;
        (trailer.marks & IN_TIER != 0).then(|| Locator::decode(data))?
    }

    /// Puts `data` in the place of a record's locator.
    pub(crate) fn put_data(record: &mut Vec<u8>, mut data: Vec<u8>) {
        if let Ok((_, mut trailer)) = Trailer::read_from_suffix(record) {
            trailer.marks &= !IN_TIER;
            data.reserve_exact(TRAILER_LEN);
            data.extend_from_slice(trailer.as_bytes());
            *record = data;
        }
    }

    /// Lends the item's record, which is built in place.
    pub(crate) fn with_record<T>(&mut self, lend: impl FnOnce(&[u8]) -> T) -> T {
        let mark = |set: bool, bit: u8| if set { bit } else { 0 };
        let trailer = Trailer {
            cas: self.cas.into(),
            flags: self.flags.into(),
            expires: self.expires.into(),
            stored: self.stored.into(),
            marks: mark(self.stale, STALE)
                | mark(self.refill_claimed, REFILL_CLAIMED)
                | mark(self.base64_key, BASE64_KEY)
                | mark(self.in_tier, IN_TIER),
        };
        let len = self.data.len();
        self.data.reserve_exact(TRAILER_LEN);
        self.data.extend_from_slice(trailer.as_bytes());
        let result = lend(&self.data);
        self.data.truncate(len);
        result
    }
}

/// The size by which memcached judges an item against `-I`.
pub(crate) fn nominal_size(key_len: usize, flags: u32, data_len: usize) -> usize {
    const OVERHEAD: usize = 59;
    OVERHEAD + key_len + if flags == 0 { 0 } else { size_of::<u32>() } + data_len
}

/// What `flush_all` with a delay has ordered: items stored before a time die at that time.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, Hash)]
#[repr(C)]
pub(crate) struct Cutoff {
    /// A time that had come when `latest` was ordered, so that no later order revives its items.
    earlier: U32,
    latest: U32,
}

impl Cutoff {
    /// No item has the empty key.
    pub(crate) const KEY: &[u8] = b"";

    pub(crate) fn decode(record: Option<Vec<u8>>) -> Result<Self, ForeignRecord> {
        record.map_or(Ok(Self::default()), |record| {
            Self::read_from_bytes(&record).map_err(|_| ForeignRecord)
        })
    }

    /// Replaces an order whose time has not come yet, as memcached does.
    pub(crate) fn reschedule(self, at: Time, now: Time) -> Self {
        Self {
            earlier: self.in_force(now).into(),
            latest: at.into(),
        }
    }

    /// The time of an order that has not come into force yet.
    pub(crate) fn pending(self, now: Time) -> Option<Time> {
        Some(self.latest.get()).filter(|&latest| latest > now)
    }

    fn in_force(self, now: Time) -> Time {
        match self.latest.get() {
            latest if has_passed(latest, now) => latest,
            _ => self.earlier.get(),
        }
    }

    pub(crate) fn is_dead(self, item: &Item, now: Time) -> bool {
        has_passed(item.expires, now) || self.has_flushed(item, now)
    }

    pub(crate) fn has_flushed(self, item: &Item, now: Time) -> bool {
        let cutoff = self.in_force(now);
        cutoff != NEVER && item.stored < cutoff
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_record_has_a_fixed_layout() {
        let mut item = Item {
            data: b"hi".to_vec(),
            cas: 1,
            flags: 2,
            expires: 3,
            stored: 4,
            stale: true,
            refill_claimed: false,
            base64_key: true,
            in_tier: false,
        };
        let record = item.with_record(<[u8]>::to_vec);
        assert_eq!(
            record,
            b"hi\x01\0\0\0\0\0\0\0\x02\0\0\0\x03\0\0\0\x04\0\0\0\x05"
        );
        assert_eq!(Item::decode(record), Ok(item));
        assert_eq!(Item::decode(vec![0; 20]), Err(ForeignRecord));
        assert_eq!(Item::decode(vec![8; 21]), Err(ForeignRecord));
    }

    #[test]
    fn a_later_flush_cancels_one_that_waits_but_revives_nothing() {
        let stored_at = |stored| Item {
            stored,
            ..Item::default()
        };
        let first = Cutoff::default().reschedule(110, 100);
        assert!(!first.has_flushed(&stored_at(105), 109));
        assert!(first.has_flushed(&stored_at(109), 110));
        assert!(!first.has_flushed(&stored_at(110), 110));
        assert!(!first.reschedule(900, 109).has_flushed(&stored_at(105), 120));
        assert!(first.reschedule(900, 111).has_flushed(&stored_at(105), 120));
    }
}
