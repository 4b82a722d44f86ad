//! Items, as the server's records spell them.

use std::time::{Duration, SystemTime};

use kvsev_wire::attested::Trailer;
use zerocopy::FromBytes;
use zerocopy::little_endian::U32;

/// The store's key for what `flush_all` has ordered. No item has it.
pub(crate) const FLUSH_KEY: &[u8] = b"";

const NEVER: u32 = 0;
/// The marks that leave a record's data as the item's value. Another says that it lies in a tier.
const PLAIN_MARKS: u8 = 7;

/// A value, with what memcached's clients see beside it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Item {
    /// The value.
    pub value: Vec<u8>,
    /// memcached's flags, which mean what clients agree on.
    pub flags: u32,
    /// When the item expires, to the second.
    pub expires: Option<SystemTime>,
}

/// What a key holds, and what shows that.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lookup {
    /// The item, as its proof shows it.
    Found(Item),
    /// A proof shows that the key is absent, or that its item has expired or been flushed.
    ProvedMiss,
    /// Only the attested server's word says so. It runs with `-X`, and a proof would show other items.
    ///
    /// The signed heads around it are still checked, so a rollback or a fork is an alarm. From a
    /// server whose evidence does not say `-X`, it is
    /// [`Alarm::WrongAnswer`](crate::Alarm::WrongAnswer).
    UnprovedMiss,
}

impl Item {
    /// An item with no flags, which never expires.
    pub fn new(value: impl Into<Vec<u8>>) -> Self {
        Self {
            value: value.into(),
            flags: 0,
            expires: None,
        }
    }

    pub(crate) fn expiry(&self) -> u32 {
        self.expires.map_or(NEVER, |time| seconds(time).max(1))
    }
}

fn seconds(time: SystemTime) -> u32 {
    let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH);
    u32::try_from(since_1970.unwrap_or_default().as_secs()).unwrap_or(u32::MAX)
}

/// What the store holds under an item's key.
pub(crate) struct Record<'a> {
    value: &'a [u8],
    trailer: Trailer,
}

impl<'a> Record<'a> {
    pub(crate) fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (value, trailer) = Trailer::read_from_suffix(bytes).ok()?;
        (trailer.marks & !PLAIN_MARKS == 0).then_some(Self { value, trailer })
    }

    pub(crate) fn holds(&self, item: &Item) -> bool {
        let Trailer { flags, expires, .. } = self.trailer;
        self.value == item.value && flags == item.flags && expires == item.expiry()
    }

    /// The item, unless it has expired or has been flushed by `now`.
    ///
    /// `flushes` are two times: at each, the items that were stored before it die.
    pub(crate) fn alive(&self, flushes: [U32; 2], now: SystemTime) -> Option<Item> {
        let has_come = |time: U32| time != NEVER && time <= seconds(now);
        let Trailer {
            expires, stored, ..
        } = self.trailer;
        let flushed = flushes.iter().any(|&at| has_come(at) && stored < at);
        (!flushed && !has_come(expires)).then(|| Item {
            value: self.value.into(),
            flags: self.trailer.flags.get(),
            expires: (expires != NEVER)
                .then(|| SystemTime::UNIX_EPOCH + Duration::from_secs(expires.get().into())),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A proof of such a record would pass a locator off as the value.
    #[test]
    fn a_record_whose_data_lies_in_a_tier_holds_no_item() {
        assert!(Record::decode(&[7; 62]).is_some());
        assert!(Record::decode(&[8; 62]).is_none());
    }
}
