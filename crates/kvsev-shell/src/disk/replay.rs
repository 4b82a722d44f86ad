//! Rebuilds a store from a snapshot and the records after it.
//!
//! The records after the last mark may or may not have been sealed. They are checked but not
//! applied, so that an anchor can still choose among them.

use kvsev_core::lease::Leases;
use kvsev_core::open::History;
use kvsev_core::write::Change;
use kvsev_tree::Map;

use super::edit::Edit;
use super::files::Listing;
use super::log::Position;
use super::record::Record;
use super::sealed::SealedFile;
use super::snapshot::{self, Stage};
use crate::auth_vms::Ties;
use crate::error::{Error, FileProblem};
use crate::head::{Earlier, Head};

/// A record that has no mark.
pub(crate) struct Unmarked {
    pub(crate) stage: Stage,
    /// The unmarked record that it follows, if it does not follow the sealed head.
    parent: Option<usize>,
    change: Option<Change>,
    pub(super) end: u64,
}

#[derive(Default)]
pub(crate) struct Replay {
    /// It stays empty if the files are only checked.
    pub(crate) map: Map,
    builds_map: bool,
    /// The version in `map`. There is none before a store's first epoch.
    pub(crate) sealed: Option<Stage>,
    pub(crate) earlier: Earlier,
    pub(crate) unmarked: Vec<Unmarked>,
    /// What is wrong with the bytes at the end of the last log, if a crash may have left them.
    pub(crate) torn_tail: Option<Error>,
    pub(crate) snapshot_bytes: u64,
    pub(crate) backlog: u64,
    /// The part of the backlog that the sizes of the records do not show.
    pub(crate) patch_cost: u64,
    /// The keys that [`advance`](Self::advance) has written since this was last emptied. With `None`, any
    /// pair may have changed.
    pub(crate) changed: Option<Vec<Vec<u8>>>,
    /// How far a directory has been read.
    pub(super) listing: Option<Listing>,
    pub(super) at: Position,
    pub(super) last_mark: Option<u64>,
}

impl Replay {
    /// Without `builds_map`, the records after `snapshot` are not hashed to their roots.
    pub(crate) fn of(snapshot: Option<&SealedFile>, builds_map: bool) -> Result<Self, Error> {
        let mut replay = Self {
            builds_map,
            ..Self::default()
        };
        if let Some(file) = snapshot {
            let reader = snapshot::Reader::begin(file)?;
            match builds_map {
                true => replay.map = reader.load()?,
                false => reader.check()?,
            }
            replay.sealed = Some(reader.prologue.stage);
            (replay.earlier, replay.snapshot_bytes) = (reader.prologue.earlier, file.size()?);
        }
        Ok(replay)
    }

    /// The head of the version in the map.
    pub(crate) fn head(&self) -> Option<Head> {
        self.sealed.as_ref().map(|stage| stage.head)
    }

    /// What may be the latest. An unmarked record may have been acknowledged, and have lost only its mark.
    pub(crate) fn stages(&self) -> impl DoubleEndedIterator<Item = &Stage> {
        (self.sealed.iter()).chain(self.unmarked.iter().map(|unmarked| &unmarked.stage))
    }

    /// The longest leases that a holder of one of those may have out.
    pub(crate) fn leases(&self) -> Leases {
        (self.stages().map(|stage| stage.line.leases())).fold(Leases::Off, Leases::max)
    }

    /// Oldest first.
    pub(crate) fn heads(&self) -> impl DoubleEndedIterator<Item = &Head> {
        (self.earlier.0.iter()).chain(self.stages().map(|stage| &stage.head))
    }

    pub(crate) fn history(&self) -> History {
        let unmarked = self
            .unmarked
            .iter()
            .map(|it| (*it.stage.head.as_ref(), it.parent));
        History {
            earlier: self.earlier.0.iter().map(|head| *head.as_ref()).collect(),
            sealed: self.sealed.as_ref().map(|stage| *stage.head.as_ref()),
            unmarked: unmarked.collect(),
        }
    }

    pub(crate) fn ties(&self) -> Ties {
        (self.sealed.as_ref()).map_or_else(Ties::default, |stage| stage.line.ties())
    }

    /// Applies a record that is known to be sealed.
    pub(crate) fn advance(&mut self, head: Head, record: Record<'_>) -> Result<(), FileProblem> {
        if let Record::Renewal { clear_first, list } = &record {
            self.changed.take_if(|_| *clear_first);
            let keys = || list.iter().map(|edit| edit.write.key.to_vec());
            self.changed.iter_mut().for_each(|all| all.extend(keys()));
        }
        self.take(head, record, 0)?;
        self.settle(self.unmarked.len() - 1);
        Ok(())
    }

    pub(super) fn take(
        &mut self,
        head: Head,
        record: Record<'_>,
        end: u64,
    ) -> Result<(), FileProblem> {
        let (epoch, patch_cost) = (head.epoch(), record.patch_cost());
        let out_of_sequence = FileProblem::OutOfSequence { epoch };
        let (line, parent, change) = match record {
            Record::NewLine(line) => {
                let leads_here =
                    |stage: &Stage| stage.head.as_ref().reopened() == Some(*head.as_ref());
                let parent = self.unmarked.iter().rposition(|u| leads_here(&u.stage));
                let first =
                    auth_protocol::Head::first(head.store_id(), *Map::empty_root().as_bytes());
                if parent.is_none()
                    && !self
                        .sealed
                        .as_ref()
                        .map_or(*head.as_ref() == first, leads_here)
                {
                    return Err(out_of_sequence);
                }
                (*line, parent, None)
            }
            Record::Renewal { clear_first, list } => {
                let leads_here = |stage: &&Stage| {
                    stage.head.as_ref().renewed(head.as_ref().root) == Some(*head.as_ref())
                };
                let before = (self.sealed.as_ref().filter(leads_here)).ok_or(out_of_sequence)?;
                let checked = |change: &Change| change.roots()[1] == head.root();
                let change = self.builds_map.then(|| {
                    let (map, root) = (&self.map, before.head.root());
                    let made = Edit::expand(&list, (map, root), |writes| {
                        Change::new(map, root, (clear_first, writes), &[]).ok()
                    });
                    made.filter(checked).ok_or(FileProblem::WrongRoot { epoch })
                });
                (before.line.clone(), None, change.transpose()?)
            }
        };
        self.backlog += patch_cost;
        self.patch_cost += patch_cost;
        self.unmarked.push(Unmarked {
            stage: Stage { head, line },
            parent,
            change,
            end,
        });
        Ok(())
    }

    /// Applies an unmarked record and those that it follows, and forgets the others.
    pub(crate) fn settle(&mut self, index: usize) {
        let ancestry = std::iter::successors(Some(index), |&index| self.unmarked[index].parent);
        for index in Vec::from_iter(ancestry).into_iter().rev() {
            let record = &mut self.unmarked[index];
            if let Some(change) = record.change.take() {
                change.apply(&mut self.map);
            }
            if let Some(passed) = self.sealed.replace(record.stage.clone()) {
                self.earlier.passed(passed.head);
            }
        }
        self.unmarked.clear();
    }
}
