//! The attack lab's way into a store's memory.

use std::sync::Arc;

use auth_protocol::owner::Epoch;
use kvsev_merkle::Map;
use snp_mailbox::Guest;

use crate::anchor::Anchor;
use crate::builder::Builder;
use crate::disk::Disk;
use crate::store::Store;
use crate::write::Work;

#[doc(hidden)]
impl Builder {
    /// Puts a durable store's files on a disk that a test controls.
    pub fn danger_disk(mut self, disk: Arc<dyn Disk>) -> Self {
        self.durable.disk = Some(disk);
        self
    }

    /// Opens a store with a witness at once, though an earlier holder may still answer.
    pub fn danger_skip_takeover_wait(mut self) -> Self {
        self.durable.skips_takeover_wait = true;
        self
    }
}

#[doc(hidden)]
impl Store {
    /// Hands over the map and the store's own record of its head, while no call is using them.
    pub fn danger_tamper<T>(&self, attack: impl FnOnce(&mut Map, Option<&mut Epoch>) -> T) -> T {
        let version = &mut *self.shared().version.write();
        let epoch = version.anchor.as_mut().ok().map(|anchor| &mut anchor.epoch);
        attack(&mut version.map, epoch)
    }

    /// Puts back the store's whole hold on an earlier Auth VM: its keys, its handle, its
    /// ignorance of any failure since, and a witness's word of a moment ago.
    pub fn danger_replay_anchor(&self, epoch: Epoch, guest: Box<dyn Guest>) {
        let shared = self.shared();
        let mut turn = shared.witness.as_ref().map(|witness| witness.turn());
        if let Some(turn) = &mut turn {
            turn.replay(epoch.head().epoch.get());
        }
        shared.version.write().anchor = Ok(Anchor::new(epoch, guest, shared));
    }

    /// Lets the witness's interval pass at once, and makes the check that is then due.
    pub fn danger_skip_witness_interval(&self) {
        if let Some(witness) = &self.shared().witness {
            // The next call shows what it found.
            let _ = witness.turn().skip_interval(self.shared());
        }
    }

    /// Hands over the bytes of each batch that waits for the next round, and of its long values.
    pub fn danger_tamper_queue<T>(&self, attack: impl FnOnce(Vec<&mut [u8]>) -> T) -> T {
        self.shared().queue.tamper(|jobs| {
            let batches = jobs.iter_mut().filter_map(|job| match &mut job.work {
                Work::Batch(batch) => Some(Vec::from_iter(batch.regions())),
                Work::Transaction(input, _) if !input.is_empty() => Some(vec![&mut input[..]]),
                _ => None,
            });
            attack(batches.flatten().collect())
        })
    }

    /// Takes the last job out of the queue, as a replay of the queue's length would.
    pub fn danger_drop_queued_write(&self) -> bool {
        self.shared().queue.tamper(Vec::pop).is_some()
    }

    /// Takes the last job out of the queue, and returns what puts it at the queue's end again.
    pub fn danger_take_queued_write(&self) -> Option<impl FnOnce() + use<>> {
        let shared = self.shared().clone();
        let job = shared.queue.tamper(Vec::pop)?;
        Some(move || shared.queue.tamper(|jobs| jobs.push(job)))
    }
}
