//! Turns a job's draft into the transaction's writes.

use zerocopy::IntoBytes;

use super::{Scratch, Turn};
use crate::cache::fault::Fault;
use crate::cache::ledger::cost;
use crate::cache::tier::Refusal;
use crate::held::{Altered, during};
use crate::item::Cutoff;

impl Scratch<'_> {
    /// That of its item as it now is, in the tier or not.
    fn real_cost(&self) -> usize {
        (self.item.as_ref()).map_or(0, |item| cost(self.key, item.data.len()))
    }
}

impl Turn<'_> {
    /// Puts the large values that the commands have made into the tier. Returns whether what stays
    /// in memory fits there.
    pub(super) fn move_to_tier(&mut self) -> Result<bool, Fault> {
        let Some(tier) = &self.cache.tier else {
            return Ok(true);
        };
        let large = (self.draft.copies.iter().enumerate())
            .filter(|(_, copy)| copy.is_changed && !self.terms.is_proved)
            .filter_map(|(at, copy)| Some((at, copy.key, copy.item.as_ref()?)));
        let large = Vec::from_iter(large.filter(|(_, _, item)| tier.wants(item)));
        let located = match large.is_empty() {
            true => Vec::new(),
            false => during(&self.draft, || tier.put(&large))?,
        };
        let mut swaps = Vec::new();
        for (at, located) in located {
            let copy = self.draft.copies.get_mut(at).ok_or(Altered)?;
            match (located, &mut copy.item) {
                (Ok(locator), Some(item)) => *item = item.with_locator(&locator),
                // It leaves the tier as much room as it lacked, so the next overwrite finds that.
                (Err(Refusal::Full), Some(item)) if item.data.len() <= copy.old_len => {
                    swaps.push(at);
                }
                _ => {}
            }
        }
        let (copies, mut fits) = (self.draft.copies.iter().enumerate(), true);
        for (at, copy) in copies.filter(|(_, copy)| copy.is_changed) {
            self.used = (self.used + copy.real_cost()).saturating_sub(copy.cost);
            fits &= copy.real_cost() <= copy.cost.max(copy.old_cost)
                || self.used <= self.limit
                || swaps.contains(&at);
        }
        Ok(fits || self.cache.retention.evicts())
    }

    /// The cut-off's record marks the store as a server's. Were it absent, the first item would prove
    /// so, and damage to that item would stop every hit. A flush cannot put it back, since a full
    /// disk refuses whatever writes. So the next item brings it along.
    pub(super) fn write(&mut self, lacks_mark: bool) {
        let (cache, draft) = (self.cache, &mut self.draft);
        if draft.is_cleared {
            cache.clear(self.tx);
        }
        let stores_item = (draft.copies.iter()).any(|copy| copy.is_changed && copy.item.is_some());
        if draft.is_rescheduled || stores_item && (lacks_mark || draft.is_cleared) {
            (self.tx).insert(Cutoff::KEY, draft.cutoff.unwrap_or_default().as_bytes());
        }
        for copy in draft.copies.iter_mut().filter(|copy| copy.is_changed) {
            match &mut copy.item {
                Some(item) => {
                    cache.expect_death(item.expires);
                    item.with_record(|record| self.tx.insert(copy.key, record));
                }
                None => self.tx.remove(copy.key),
            }
            let mut ledger = cache.ledger.lock();
            copy.slot.inspect(|&slot| ledger.unstrand(slot));
            ledger.note(copy.key, copy.old_cost, copy.real_cost());
            drop(ledger);
            let leaves_tier = copy.was_in_tier && (copy.is_replaced || copy.item.is_none());
            let freed = if leaves_tier { copy.old_len } else { 0 };
            (cache.tier.iter()).for_each(|tier| tier.changed(copy.key, freed));
            // Its memory can serve the next write.
            copy.item = None;
        }
    }
}
