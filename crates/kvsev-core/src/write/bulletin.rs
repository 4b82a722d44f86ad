//! What one epoch has changed, as it waits in memory for watchers.
//!
//! The writes are sorted, and each has a tag that binds its rank. So a watcher checks those under its
//! prefix and one on either side, and knows that none is missing.

use alloc::vec::Vec;

use zerocopy::IntoBytes;

use super::writes::Value;
use super::{ALTERED, Fault, Writes};
use crate::key::{Key, Tag};

/// The first word of each kind of note.
const REMOVAL: u64 = 0;
const SHORT: u64 = 1;
const LONG: u64 = 2;
const EPOCH: u64 = 3;

/// The key of one store's bulletins, and of nothing else.
#[derive(Clone, derive_more::Debug)]
#[debug("BulletinKey")]
pub struct BulletinKey(Key);

impl BulletinKey {
    /// `secret` is random.
    pub fn new(secret: [u8; 16]) -> Self {
        Self(Key::new(secret))
    }

    fn of_write(&self, nonce: &[u8; 16], rank: usize, key: &[u8], kind: u64, value: &[u8]) -> Tag {
        let words = [kind, rank as u64, key.len() as u64];
        self.0.tag_parts(&[words.as_bytes(), nonce, key, value])
    }

    fn of_epoch(&self, nonce: &[u8; 16], epoch: u64, writes: usize, clears: bool) -> Tag {
        let words = [EPOCH, epoch, writes as u64, clears.into()];
        self.0.tag_parts(&[words.as_bytes(), nonce])
    }
}

/// The net writes of one epoch. By default there are none.
#[derive(Default, derive_more::Debug)]
#[debug("Bulletin {{ epoch: {epoch}, .. }}")]
pub struct Bulletin {
    batches: Vec<Writes>,
    /// Each key's last write, in the order of the keys: its batch, its position there, and its tag.
    index: Vec<(usize, usize, Tag)>,
    clears: bool,
    /// Keeps out the writes of a commit that aimed at the same epoch, and failed.
    nonce: [u8; 16],
    epoch: u64,
    tag: Tag,
}

/// Keys with their new values, in order. `None` is a removal.
pub type Changed = Vec<(Vec<u8>, Option<Vec<u8>>)>;

/// A key's first bytes, which settle most comparisons.
fn leading(key: &[u8]) -> u64 {
    u64::from_be_bytes(core::array::from_fn(|at| key.get(at).copied().unwrap_or(0)))
}

fn tagged_part<'a>(value: &Value<'a>) -> (u64, &'a [u8]) {
    match *value {
        Value::Short(None) => (REMOVAL, &[]),
        Value::Short(Some(bytes)) => (SHORT, bytes),
        Value::Long(value) => (LONG, value.digest()),
    }
}

impl Bulletin {
    pub(super) fn new(
        secret: &BulletinKey,
        nonce: [u8; 16],
        batches: Vec<Writes>,
    ) -> Result<Self, Fault> {
        let cleared_by = batches.iter().rposition(Writes::clears);
        let mut writes = Vec::new();
        for (batch, all) in batches.iter().enumerate().skip(cleared_by.unwrap_or(0)) {
            writes.extend(
                all.placed()
                    .map(|(at, write)| ((leading(write.key), write.key), batch, at)),
            );
        }
        writes.sort_unstable();
        let last_writes = writes.chunk_by(|a, b| a.0 == b.0).filter_map(<[_]>::last);
        let index = last_writes.enumerate().map(|(rank, &(_, batch, at))| {
            let (key, value) = batches[batch].write_at(at)?;
            let (kind, value) = tagged_part(&value);
            Ok((batch, at, secret.of_write(&nonce, rank, key, kind, value)))
        });
        Ok(Self {
            index: index.collect::<Result<_, Fault>>()?,
            clears: cleared_by.is_some(),
            batches,
            nonce,
            ..Self::default()
        })
    }

    pub(super) fn unreadable() -> Self {
        Self {
            index: alloc::vec![Default::default()],
            ..Self::default()
        }
    }

    pub(super) fn batches(&self) -> &[Writes] {
        &self.batches
    }

    /// Vouches that these are the writes of `epoch`, which has been shown.
    pub fn publish(&mut self, secret: &BulletinKey, epoch: u64) {
        let tag = secret.of_epoch(&self.nonce, epoch, self.index.len(), self.clears);
        (self.epoch, self.tag) = (epoch, tag);
    }

    /// The epoch that it claims to be of.
    pub fn epoch_hint(&self) -> u64 {
        self.epoch
    }

    /// About how many bytes it takes.
    pub fn memory(&self) -> usize {
        let batches = (self.batches.iter()).map(|it| size_of_val(it) + it.memory());
        size_of::<Self>() + size_of_val(&self.index[..]) + batches.sum::<usize>()
    }

    fn write(&self, rank: usize) -> Result<(&[u8], Value<'_>, Tag), Fault> {
        let &(batch, at, tag) = self.index.get(rank).ok_or(ALTERED)?;
        let (key, value) = self.batches.get(batch).ok_or(ALTERED)?.write_at(at)?;
        Ok((key, value, tag))
    }

    /// Whether `epoch` cleared the map, and what it then changed under `prefix`.
    pub fn read(
        &self,
        secret: &BulletinKey,
        epoch: u64,
        prefix: &[u8],
    ) -> Result<(bool, Changed), Fault> {
        let (nonce, count, clears) = (self.nonce, self.index.len(), self.clears);
        if secret.of_epoch(&nonce, epoch, count, clears) != self.tag {
            return Err(ALTERED.into());
        }
        let first = self.index.partition_point(|&(batch, at, _)| {
            let write = self.batches.get(batch).and_then(|it| it.write_at(at).ok());
            write.is_some_and(|(key, _)| key < prefix)
        });
        let mut changed = Vec::new();
        for rank in first.saturating_sub(1)..count {
            let (key, value, tag) = self.write(rank)?;
            let (kind, part) = tagged_part(&value);
            let (key, part) = (key.to_vec(), part.to_vec());
            let is_placed = (rank < first) == (&key[..] < prefix);
            if !is_placed || secret.of_write(&nonce, rank, &key, kind, &part) != tag {
                return Err(ALTERED.into());
            }
            let value = match value {
                _ if rank < first => continue,
                _ if !key.starts_with(prefix) => break,
                Value::Long(long) => Some(long.copy_with_digest(&part).ok_or(ALTERED)?),
                Value::Short(_) => (kind == SHORT).then_some(part),
            };
            changed.push((key, value));
        }
        Ok((clears, changed))
    }

    /// Its writes and their tags, for attack simulations.
    #[cfg(feature = "danger-tamper")]
    pub fn danger_regions(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let tags = self.index.iter_mut().map(|(_, _, tag)| &mut tag[..]);
        let batches = self.batches.iter_mut().flat_map(Writes::danger_regions);
        batches
            .chain(tags)
            .chain([&mut self.nonce[..], &mut self.tag])
    }
}
