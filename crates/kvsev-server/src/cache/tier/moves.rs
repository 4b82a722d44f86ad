//! Moves a batch of values: copies them, syncs the tier, and then swaps their locators.
//!
//! Nothing is freed here. Each copy joins its key's holdings, and [`reclaim`](super::reclaim) finds
//! out which of the two the record names.
//!
//! A record changes only if it still names the value that was copied, and keeps its CAS id, flags
//! and expiry. So a crash at any point loses nothing.

use std::sync::Arc;

use kvsev::{Store, Transaction};
use kvsev_tiering::{Error, Locator};

use super::{Staged, Tier};
use crate::held::{Altered, Held, during, sum};
use crate::item::{Item, Key};
use crate::stats::Counter;

/// Two encoded locators of the same data. So a record that names `old` may name `new` instead,
/// whichever key the holdings gave with it.
#[derive(Hash)]
struct Move {
    key: Key,
    old: Vec<u8>,
    new: Vec<u8>,
}

impl Tier {
    pub(super) async fn move_down(
        self: &Arc<Self>,
        store: &Store,
        values: Vec<(Key, Locator)>,
    ) -> Result<(), Error> {
        let mut staged = Staged(Arc::clone(self), Vec::new());
        let copy = move || Ok::<_, Error>((staged.copy(values)?, staged));
        let (mut moves, staged) = self.errands.run(copy).await?;
        if moves.is_empty() {
            return Ok(());
        }
        let digest = sum(&mut moves).to_vec();
        let swap = move |tx: &mut Transaction, digest: &[u8]| {
            tx.danger_skip_write_check();
            match sum(&mut moves) == digest {
                true => staged.0.swap(tx, moves)?,
                false => staged.0.count_altered(Altered),
            }
            drop(staged);
            Ok(Vec::new())
        };
        store.bound_transaction_async(digest, swap).await?;
        Ok(())
    }

    fn swap(&self, tx: &mut Transaction, mut moves: Held<Move>) -> Result<(), kvsev::Error> {
        while !moves.is_empty() {
            let Ok(Move { key, old, new }) = moves.pop().map_err(|it| self.count_altered(it))
            else {
                continue;
            };
            let record = match tx.try_get(&key) {
                Err(kvsev::Error::Damaged(_)) => continue,
                record => record?,
            };
            if let Some(Ok(mut item)) = record.map(Item::decode)
                && item.in_tier
                && item.data == old
            {
                item.data = new;
                item.with_record(|record| tx.insert(&key, record));
            }
        }
        Ok(())
    }

    fn count_altered(&self, _: Altered) {
        self.stats.count(Counter::IntegrityFailures);
    }
}

impl Staged {
    /// Leaves out the values that are damaged or have no lower place.
    fn copy(&mut self, values: Vec<(Key, Locator)>) -> Result<Held<Move>, Error> {
        let (Self(tier, copies), mut moves) = (self, Held::default());
        for (key, old) in values {
            let old = old.encode();
            let copy = || -> Result<_, Error> {
                let copied = Locator::decode(&old).map(|old| tier.file.copy_down(&old));
                let new = copied.transpose()?.flatten();
                copies.extend(new.clone().map(|new| (key.clone(), new)));
                Ok(new.map(|new| new.encode()))
            };
            match during(&(&key, &old), copy) {
                Ok(new) => {
                    if let Some(new) = new? {
                        moves.push(Move { key, old, new });
                        moves.bind();
                    }
                }
                Err(altered) => tier.count_altered(altered),
            }
        }
        if !moves.is_empty() {
            tier.file.sync()?;
        }
        Ok(moves)
    }
}
