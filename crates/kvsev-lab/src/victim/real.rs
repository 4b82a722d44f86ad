//! The real store as a victim.

use std::sync::Arc;

use kvsev::{Builder, Error, Store};
use kvsev_tree::Map;

use super::{Depth, Meddling, Objection, Victim};
use crate::copy::MemoryCopy;
use crate::host::LabHost;
use crate::machine::VmId;

pub(crate) fn store_on(host: &LabHost) -> Builder {
    let builder = Store::builder().host(Arc::new(host.clone()));
    builder.pin_software_sp(host.pin())
}

pub(super) struct RealStore {
    store: Store,
    host: LabHost,
    /// With the Auth VM that the store's handle named then.
    recording: Option<(MemoryCopy, VmId)>,
}

impl RealStore {
    pub(super) fn new(store: Store, host: &LabHost) -> Self {
        Self {
            store,
            host: host.clone(),
            recording: None,
        }
    }

    /// Queues a write while a transaction holds up the committer, and attacks it there.
    fn write_and<T>(
        &self,
        (key, value): (&str, &str),
        attack: impl FnOnce(&Store) -> T,
    ) -> Result<(Result<(), Error>, T), Error> {
        let store = &self.store;
        let (write, loot) = store.transaction(|tx| {
            tx.danger_skip_write_check();
            // The closure's own thread would be refused.
            let write = std::thread::scope(|it| it.spawn(|| store.insert_async(key, value)).join());
            Ok::<_, Error>((write.map_err(|_| Error::Closed)?, attack(store)))
        })?;
        Ok((pollster::block_on(write), loot))
    }
}

impl Victim for RealStore {
    fn write(&mut self, key: &str, value: &str, by: Option<Meddling<'_>>) -> Result<(), Objection> {
        let store = self.store.clone();
        let written = match by {
            None => store.insert(key, value),
            Some(Meddling::Bytes(attack)) => {
                let attack = |batches: Vec<&mut [u8]>| batches.into_iter().for_each(attack);
                let attack = |store: &Store| store.danger_tamper_queue(attack);
                self.write_and((key, value), attack)?.0
            }
            Some(Meddling::Dropped) => {
                self.write_and((key, value), |store| drop(store.danger_take_queued_write()))?
                    .0
            }
            Some(Meddling::Replayed(earlier)) => {
                // The whole job is replayed, with the binding that was right for it then.
                let (_, put_back) =
                    self.write_and((key, earlier), Store::danger_take_queued_write)?;
                let swap = |store: &Store| {
                    drop(store.danger_take_queued_write());
                    put_back.map(|put_back| put_back())
                };
                self.write_and((key, value), swap)?.0
            }
            Some(Meddling::TreeReplayedMidway) => store.transaction(|transaction| {
                transaction.get(key)?;
                self.replay(Depth::Tree);
                transaction.insert(key, value);
                Ok(())
            }),
        };
        Ok(written?)
    }

    fn read(&mut self, key: &str) -> Result<Option<Vec<u8>>, Objection> {
        Ok(self.host.counter.standing_still(|| self.store.get(key))?)
    }

    fn real(&self) -> Option<&Store> {
        Some(&self.store)
    }

    fn expose_map(&mut self, attack: &mut dyn FnMut(&mut Map)) {
        self.store.danger_tamper(|map, _| attack(map));
    }

    fn record(&mut self) {
        let vm = self.host.machine().current;
        self.recording = Some((MemoryCopy::take(&self.store), vm));
    }

    fn replay(&mut self, depth: Depth) {
        if let Some((copy, _)) = &self.recording {
            (self.store).danger_tamper(|map, _| copy.map.replay(map, depth));
        }
        if depth == Depth::Everything {
            self.revert_head();
        }
    }

    fn revert_head(&mut self) {
        if let Some((copy, vm)) = &self.recording {
            let handle = Box::new(self.host.handle(*vm));
            let replay = || {
                self.store
                    .danger_replay_auth_vm(copy.believed.clone(), handle)
            };
            self.host.overwriting_a_handle(replay);
        }
    }
}
