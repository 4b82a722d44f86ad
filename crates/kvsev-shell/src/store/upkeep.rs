//! Looking after a store while it serves: scrub, repair, snapshot and backup.

use std::fs::File;
use std::path::Path;
use std::sync::Weak;

use super::Store;
use crate::annex::{self, Annex};
use crate::error::{BadInput, Error, FileError, Finding, Opened};
use crate::head::Head;
use crate::pending::Pending;
use crate::scrub::Scrub;
use crate::upkeep::Upkeep;
use crate::version::Version;
use crate::write::{Caller, Ticket, Work};

/// What [`Store::repair`] did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Repair {
    /// The files were sound, and memory was rebuilt from them.
    RebuiltMemory,
    /// The files had this fault. Memory was sound, and a snapshot of it has replaced them. For a
    /// fault in a tier's header, that has been written anew.
    RewroteFiles(FileError),
}

impl Store {
    /// How a durable store was opened. A store in memory gives `None`.
    pub fn opened(&self) -> Option<Opened> {
        Some(self.upkeep().ok()?.durable.opened)
    }

    /// Checks every pair against a confirmed root, and then any tier's values and a durable store's files.
    ///
    /// That covers every slot, value and entry of the ordered index. The snapshot is hashed to its root, and the log
    /// is authenticated up to the current head.
    ///
    /// Reads and writes go on meanwhile, but a snapshot, a backup, a repair and a scrub's check of the files run one
    /// at a time. Damage raises the alarm once, and is not an error here.
    ///
    /// ```
    /// # let store = kvsev::Store::simulated()?;
    /// store.insert("motd", "hello")?;
    /// let scrub = store.scrub()?;
    /// assert!(scrub.is_clean() && scrub.sound_pairs == 1);
    /// # Ok::<(), kvsev::Error>(())
    /// ```
    pub fn scrub(&self) -> Result<Scrub, Error> {
        let mut scrub = self.after_earlier_writes(None, || self.scrub_memory())?;
        let alarm = &self.0.alarm;
        // A scan would stop at the first damage, and the store needs a repair anyway.
        if scrub.is_clean() {
            self.scrub_annex(&mut scrub)?;
        }
        if !scrub.is_clean() {
            let first = scrub.damaged_keys.first().map(Vec::as_slice);
            alarm.notice(&Finding::Data.at(first).into());
        }
        if let Ok(upkeep) = self.upkeep() {
            let in_files = alarm.watch(upkeep.check_files())?;
            // The tier's comes first, since it may leave only this process with the values.
            let in_tier = self.0.annex.get().and_then(|it| annex::fault_of(&*it));
            scrub.damaged_file = in_tier.or(in_files);
        }
        if let Some(error) = &scrub.damaged_file {
            alarm.ring(&error.clone().into());
        }
        Ok(scrub)
    }

    fn scrub_annex(&self, scrub: &mut Scrub) -> Result<(), Error> {
        let annex = self.0.annex.get();
        annex::check_at_hand(self.annex_id(), annex.as_deref())?;
        annex.map_or(Ok(()), |annex| {
            scrub.add_annex(&*annex, self.iter().danger_mix_versions())
        })
    }

    fn scrub_memory(&self) -> Result<Scrub, Error> {
        let (mut scrub, mut next) = (Scrub::default(), Some(0));
        while let Some(first) = next {
            let step = |it: &Version, under| Ok::<_, Error>(it.pairs.scrub(&under, first));
            let step = self.reader().read(step)?;
            next = step.next;
            scrub.sound_pairs += step.sound_pairs;
            scrub.other_damage += step.other_damage;
            (step.damaged_keys.into_iter()).for_each(|key| scrub.list(key));
        }
        scrub.damaged_keys.sort_unstable();

        let (head, earlier, is_line_intact) = self.reader().read(|it, under| {
            Ok::<_, Error>((it.head(&under)?, it.earlier.clone(), it.terms.is_intact()))
        })?;
        scrub.other_damage += u64::from(!is_line_intact || !earlier.lead_to(&head));
        Ok(scrub)
    }

    /// Rebuilds a durable store's memory from its files, which must hash to the confirmed head. If
    /// it is the files that are damaged, it replaces them by a snapshot of memory.
    ///
    /// Reads and writes go on meanwhile, and the store is in memory twice. If both memory and files
    /// are damaged, the error names the file, and neither is lost. A tier's values have no second copy,
    /// so damage to them is an error too, and so is a tier whose file has gone.
    ///
    /// ```
    /// # let directory = tempfile::tempdir()?;
    /// # let key = kvsev::OwnerKey::generate()?;
    /// # let store = kvsev::Store::builder().simulated().directory(&directory).owner_key(key).create()?;
    /// if !store.scrub()?.is_clean() {
    ///     store.repair()?;
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn repair(&self) -> Result<Repair, Error> {
        let (upkeep, alarm) = (self.upkeep()?, &self.0.alarm);
        let repaired = match upkeep.rebuild_memory() {
            Err(Error::File(fault)) => match upkeep.snapshot() {
                Err(Error::Damaged(_)) => Err(fault.into()),
                outcome => outcome.map(|_| Repair::RewroteFiles(fault)),
            },
            outcome => outcome.map(|()| Repair::RebuiltMemory),
        };
        let (mut repaired, mut scrub) = (alarm.watch(repaired)?, Scrub::default());
        if let Some(annex) = self.0.annex.get()
            && let Some(fault) = annex::fault_of(&*annex)
        {
            annex.mend().map_err(annex::failure)?;
            if repaired == Repair::RebuiltMemory {
                repaired = Repair::RewroteFiles(fault);
            }
        }
        self.scrub_annex(&mut scrub)?;
        match scrub.damaged_keys.first() {
            Some(key) => alarm.watch(Err(Finding::Annex.at(Some(key)).into())),
            None => Ok(repaired),
        }
    }

    /// Writes a snapshot now, removes the files that it replaces, and returns its head.
    ///
    /// A durable store does this by itself as its log grows. Calling it shortens the next opening,
    /// and takes removed pairs out of the files.
    ///
    /// Writes go on meanwhile, and keep in memory what they overwrite, as for a [view](Self::view) with no limit. A
    /// snapshot that would not fit on the disk otherwise keeps only the last 16 of the heads that receipts carry.
    pub fn snapshot(&self) -> Result<Head, Error> {
        self.flush()?;
        self.0.alarm.watch(self.upkeep()?.snapshot())
    }

    /// Writes the current version of a durable store to the new file `path`, and returns its head.
    ///
    /// Reads and writes go on meanwhile. The file is encrypted under the owner key, and appears only
    /// once it has been read back and hashed to that head. It holds the values of the store's tier too.
    /// It replaces no file, and must lie outside the store's directory. Keep the head where whoever controls the disk
    /// cannot change it.
    ///
    /// ```
    /// # use kvsev::{OwnerKey, Store};
    /// # let place = tempfile::tempdir()?;
    /// # let [old, new, file] = ["old", "new", "backup"].map(|name| place.path().join(name));
    /// # let builder = Store::builder().simulated().owner_key(OwnerKey::generate()?);
    /// let store = builder.clone().directory(old).create()?;
    /// store.insert("motd", "hello")?;
    /// let head = store.backup(&file)?;
    ///
    /// let builder = builder.directory(new);
    /// builder.restore(&file)?;
    /// assert_eq!(builder.expect_head(head).build()?.get("motd")?.unwrap(), b"hello");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn backup(&self, path: impl AsRef<Path>) -> Result<Head, Error> {
        let (upkeep, path) = (self.upkeep()?, path.as_ref());
        self.queue().check_may_wait()?;
        self.after_earlier_writes(None, || {
            (upkeep.durable.home).back_up_to(path, |file| upkeep.backup(file, path))
        })
    }

    fn annex_record(&self) -> Option<[u8; 32]> {
        self.reader().version().terms.ties().annex()
    }

    fn record_annex(&self, id: Option<[u8; 32]>) -> Result<(), Error> {
        self.0.alarm.watch(self.upkeep()?.record_annex(id))
    }

    fn upkeep(&self) -> Result<&Upkeep, BadInput> {
        self.0.upkeep.as_ref().ok_or(BadInput::NoDirectory)
    }
}

/// The upkeep that a server or a tier asks of a store.
pub trait StoreInsides {
    /// Writes the backup into an empty file that is open for reading too, and that errors call `name`.
    fn backup_into(&self, file: File, name: &Path) -> Result<Head, Error>;

    /// Moves the pairs to a new map, and so frees the slots of those that were removed. A durable
    /// store does nothing.
    ///
    /// It takes one epoch, which changes the root and no pair. Writes wait meanwhile, and values under
    /// 4 KiB are in memory twice. Longer ones are not read, so one that is damaged stays so. Any other
    /// damage fails the call, which then changes nothing.
    fn repack_async(&self) -> Pending<Result<(), Error>>;

    /// The annex that a durable store's files record.
    fn annex_id(&self) -> Option<[u8; 32]>;

    /// The start of the id of the annex that they record, or that was last [released](Self::release_annex).
    fn annex_stem(&self) -> Option<[u8; 24]>;

    /// The last heads, oldest first, which nothing confirms. They are good for refusing an annex.
    fn remembered_heads(&self) -> Vec<Head>;

    /// Records that the store is whole without its annex. No pair may point into that.
    fn release_annex(&self) -> Result<(), Error>;

    /// Has scrubs and backups cover `annex` while it lives, and records its id in place of any other.
    fn attach(&self, annex: Weak<dyn Annex>) -> Result<(), Error>;
}

impl StoreInsides for Store {
    fn backup_into(&self, file: File, name: &Path) -> Result<Head, Error> {
        self.after_earlier_writes(None, || self.upkeep()?.backup(Box::new(file), name))
    }

    fn repack_async(&self) -> Pending<Result<(), Error>> {
        let settled = (self.queue().submit(Work::Repack, Caller::Polls)).map(Ticket::settled);
        Pending::new(async { settled?.await.map(drop) })
    }

    fn annex_id(&self) -> Option<[u8; 32]> {
        annex::held(self.annex_record())
    }

    fn annex_stem(&self) -> Option<[u8; 24]> {
        annex::stem(self.annex_record())
    }

    fn remembered_heads(&self) -> Vec<Head> {
        let version = self.reader().version();
        let earlier = version.earlier.0.iter().copied();
        earlier.chain([version.believed_head()]).collect()
    }

    fn release_annex(&self) -> Result<(), Error> {
        (self.annex_id()).map_or(Ok(()), |id| self.record_annex(Some(annex::released(id))))
    }

    fn attach(&self, annex: Weak<dyn Annex>) -> Result<(), Error> {
        let id = annex.upgrade().ok_or(Error::Closed)?.id();
        if self.upkeep().is_ok() && id != self.annex_id() {
            self.record_annex(id)?;
        }
        *self.0.annex.0.lock() = Some(annex);
        Ok(())
    }
}
