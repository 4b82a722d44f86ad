//! A durable store's part in a seal: the record that comes first.

use kvsev_core::commit::Commit;
use kvsev_core::write::{Change, Writes};
use kvsev_tree::HashedValue;

use super::beside::beside;
use super::rehearsal::ALLOWANCE;
use super::round::Round;
use crate::disk::{Begun, Edit, Record};
use crate::error::{Error, Finding};
use crate::head::Head;

/// A draft's writes on their way into the log.
pub(super) struct Entry {
    begun: Begun,
    /// The confirmed head that they follow.
    base: Head,
    may_patch: bool,
}

impl Round {
    /// The draft's next version, and for a durable store all of its record but the head.
    ///
    /// The batches are logged, hashed, checked against their callers' digests, and at last compared
    /// with the log as it reads back. So the record holds the bytes that went under the root.
    pub(super) fn prepare_change(&mut self) -> Result<(Option<Change>, Option<Entry>), Error> {
        let base = self.reader.version().believed_head();
        let prepare = |it: &mut Self| it.draft.prepare(&it.reader.version().pairs, base.root());
        // Each pass that does not return has failed at least one more job.
        while let Some(durable) = self.durable.clone()
            && let jobs @ 1.. = self.draft.applied().count()
        {
            // A store whose memory was rolled back would write over a directory's later records.
            if durable.home.bucket().is_none() && self.reader.head()? != base {
                return Err(Finding::Confirmation.into());
            }
            if self.draft.insists() {
                durable.log(|journal| journal.rehearse(&base, ALLOWANCE, false))?;
            }
            let may_patch = durable.takes_patches();
            let record = self.record(&base, may_patch);
            let begun = durable.log(move |journal| journal.begin(&record))?;
            // Without a thread, the record's last sync does it all.
            let sync = || durable.log(|journal| journal.sync_begun());
            let (synced, change) = beside(begun.is_large, sync, || -> Result<_, Error> {
                let change = prepare(self)?;
                // A batch's digest covers a long value's own, and not its bytes.
                let mut long_values = self.draft.applied().flat_map(Writes::hashed_values);
                let is_intact = long_values.all(HashedValue::is_intact);
                (is_intact.then_some(change)).ok_or(Finding::WaitingRequest.into())
            });
            let change = synced.transpose().and(change)?;
            if self.draft.applied().count() == jobs {
                return Ok((
                    change,
                    Some(Entry {
                        begun,
                        base,
                        may_patch,
                    }),
                ));
            }
        }
        Ok((prepare(self)?, None))
    }

    /// Makes the writes last, before any anchor hears of them.
    pub(super) fn finish_entry(&self, entry: Option<Entry>, commit: &Commit) -> Result<(), Error> {
        let Some(durable) = &self.durable else {
            return Ok(());
        };
        let entry = entry.filter(|entry| entry.base.as_ref() == commit.before());
        let Entry {
            begun,
            base,
            may_patch,
        } = entry.ok_or(Finding::WaitingRequest)?;
        let (after, record) = (Head::from(*commit.after()), self.record(&base, may_patch));
        durable.log(|journal| journal.finish(begun, &after, &record))
    }

    /// Each call works out the patches anew, so that the read-back checks them too.
    fn record(&self, base: &Head, may_patch: bool) -> Record<'_> {
        let (clear_first, writes) = self.draft.net_writes();
        let list = Edit::shortest(&writes, |key, new| match may_patch && !clear_first {
            true => self.reader.version().pairs.overlap(base.root(), key, new),
            false => 0,
        });
        Record::Renewal { clear_first, list }
    }
}
