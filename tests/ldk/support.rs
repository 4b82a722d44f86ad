use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::{fs, thread};

use kvsev::{Builder, Head, OwnerKey, Store, Testimony, Witness, WitnessError, WitnessRecord};
use kvsev_ldk::LdkStore;
use lightning::io;
use lightning::util::persist::{KVStore, PaginatedKVStoreSync};

pub(crate) fn simulated() -> (Store, LdkStore) {
    let store = Store::simulated().unwrap();
    (store.clone(), LdkStore::new(store))
}

pub(crate) fn durable(directory: &Path) -> Builder {
    let builder = Store::builder().simulated().directory(directory);
    builder.owner_key(OwnerKey::from_bytes(&[7; 32]))
}

/// Creates `key0` and those after it in the namespace `n`, and returns them with the newest first.
pub(crate) fn fill(ldk: &LdkStore, count: usize, value: &[u8]) -> Vec<String> {
    let keys = Vec::from_iter((0..count).map(|n| format!("key{n}")));
    let writes = keys.iter().map(|key| ldk.write("n", "", key, value.into()));
    for write in Vec::from_iter(writes) {
        pollster::block_on(write).unwrap();
    }
    keys.into_iter().rev().collect()
}

pub(crate) fn all_pages(ldk: &LdkStore, primary: &str) -> io::Result<Vec<String>> {
    let mut page = ldk.list_paginated(primary, "", None)?;
    let mut keys = page.keys;
    while page.next_page_token.is_some() {
        page = ldk.list_paginated(primary, "", page.next_page_token)?;
        keys.extend(page.keys);
    }
    Ok(keys)
}

#[track_caller]
pub(crate) fn cause<E: std::error::Error + 'static>(error: &io::Error) -> &E {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    cause.unwrap_or_else(|| panic!("{error}"))
}

/// Runs `act` while the store seals nothing.
pub(crate) fn while_held<T>(store: &Store, act: impl FnOnce() -> T) -> T {
    let ((entered, has_entered), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    thread::scope(|scope| {
        scope.spawn(move || {
            let hold = |_: &mut _| {
                entered.send(()).unwrap();
                released.recv().unwrap_err();
                Ok::<_, kvsev::Error>(())
            };
            store.transaction(hold).unwrap();
        });
        has_entered.recv().unwrap();
        let _release_even_on_panic = release;
        act()
    })
}

/// Flips a bit of the first stored record that contains `text`.
pub(crate) fn garble(store: &Store, text: &str) {
    store.danger_tamper(|map, _| {
        let found = map.danger_regions().into_iter().any(|(_, region)| {
            let at = (region.windows(text.len())).position(|it| it == text.as_bytes());
            at.map(|at| region[at] ^= 1).is_some()
        });
        assert!(found, "{text} is not stored");
    });
}

/// A witness that outlives a process.
pub(crate) struct FileWitness {
    file: PathBuf,
    /// It takes swaps, and its replies to them are lost.
    pub(crate) is_mute: AtomicBool,
}

impl FileWitness {
    pub(crate) fn new(folder: &Path) -> Arc<Self> {
        let (file, is_mute) = (folder.join("witness"), AtomicBool::new(false));
        Arc::new(Self { file, is_mute })
    }

    fn record(&self) -> Option<WitnessRecord> {
        let bytes = fs::read(&self.file).ok()?;
        let (mark, head) = bytes.split_first_chunk().unwrap();
        let head = str::from_utf8(head).unwrap().parse().unwrap();
        Some(WitnessRecord::new(head, *mark))
    }

    fn reply(&self, challenge: [u8; 16]) -> Result<Testimony, WitnessError> {
        match self.is_mute.load(Ordering::SeqCst) {
            true => Err(WitnessError::NoAnswer("it is mute".into())),
            false => Ok(Testimony::new(self.record(), challenge)),
        }
    }
}

impl Witness for FileWitness {
    fn read(&self, challenge: [u8; 16]) -> Result<Testimony, WitnessError> {
        Ok(Testimony::new(self.record(), challenge))
    }

    fn swap(
        &self,
        expected: Option<&Head>,
        new: &WitnessRecord,
        challenge: [u8; 16],
    ) -> Result<Testimony, WitnessError> {
        if self.record().map(|record| record.head).as_ref() == expected {
            let next = self.file.with_extension("next");
            fs::write(&next, [&new.mark, new.head.to_string().as_bytes()].concat()).unwrap();
            fs::rename(next, &self.file).unwrap();
        }
        self.reply(challenge)
    }
}
