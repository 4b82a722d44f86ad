//! The attack lab's way into a store's memory.

use std::collections::VecDeque;
use std::sync::Arc;

use kvsev_core::read::Believed;
use kvsev_core::write::Bulletin;
use kvsev_tree::Map;
use snp_mailbox::Guest;

use crate::store::Store;
use crate::write::Work;

impl Store {
    /// Hands over the map and the store's own record of its head and its lease, while no call is using them.
    pub fn danger_tamper<T>(&self, attack: impl FnOnce(&mut Map, &mut Believed) -> T) -> T {
        let version = &mut *self.reader().version_mut();
        attack(version.pairs.danger_map(), &mut version.believed)
    }

    /// Puts back the store's whole hold on an earlier Auth VM: its keys and its lease, its handle,
    /// its ignorance of any failure since, and a witness's word of a moment ago.
    pub fn danger_replay_auth_vm(&self, believed: Believed, guest: Box<dyn Guest>) {
        let reader = self.reader();
        let mut turn = reader.witness.as_ref().map(|witness| witness.turn());
        (turn.iter_mut()).for_each(|turn| turn.replay(believed.head().epoch.get()));
        let mut wire = reader.wire();
        (reader.version_mut().believed, *wire) = (believed, Ok(guest));
    }

    /// Hands over the bytes of each batch that waits for the next round, of its long values, and of
    /// each transaction's input.
    pub fn danger_tamper_queue<T>(&self, attack: impl FnOnce(Vec<&mut [u8]>) -> T) -> T {
        self.queue().tamper(|jobs| {
            let regions = jobs.iter_mut().flat_map(|job| match &mut job.work {
                Work::Batch(batch, _) => batch.writes.danger_regions().collect(),
                Work::Transaction(input, _) if !input.is_empty() => vec![&mut input[..]],
                _ => Vec::new(),
            });
            attack(regions.collect())
        })
    }

    /// Hands over the changes that wait for watchers, oldest first.
    pub fn danger_tamper_changes<T>(
        &self,
        attack: impl FnOnce(&mut VecDeque<Arc<Bulletin>>) -> T,
    ) -> T {
        self.feed().tamper(attack)
    }

    /// Takes the last job out of the queue, and returns what puts it at the queue's end again.
    pub fn danger_take_queued_write(&self) -> Option<impl FnOnce() + use<>> {
        let queue = self.queue().clone();
        let job = queue.tamper(Vec::pop)?;
        Some(move || queue.tamper(|jobs| jobs.push(job)))
    }
}
