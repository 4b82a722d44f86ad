//! The upkeep that nobody asks for: snapshots that are due, and the audits of a bucket.

use std::time::Duration;

use super::Upkeep;
use crate::error::Error;
use crate::objects::{Objects, is_outage};

const TICK: Duration = Duration::from_secs(1);

impl Upkeep {
    /// Runs until the store closes. It fails if only this process has what a bucket has lost.
    pub(crate) fn run(&self) -> Result<(), Error> {
        let bucket = self.durable.home.bucket();
        while self.durable.snapshot_bell.wait(bucket.map(|_| TICK)) {
            let epoch = self.reader.version().believed_head().epoch();
            bucket.inspect(|objects| objects.retry(epoch));
            if let Some(objects) = bucket.filter(|it| self.durable.audit.lock().is_due(it, epoch)) {
                self.audit(objects, false);
                // A listing was late, or a removal failed. If it is so again, a later try follows.
                let _ = self.begin().and_then(|_upkeep| self.trim_bucket());
            }
            self.snapshot_if_due();
        }
        bucket.inspect(|objects| self.audit(objects, true));
        let has_loss = self.durable.audit.lock().has_loss;
        match has_loss.then(|| self.snapshot()) {
            Some(Err(error)) if !self.has_successor() => Err(error),
            _ => Ok(()),
        }
    }

    /// Nobody waits for this snapshot, so its failure rings the alarm.
    pub(crate) fn snapshot_if_due(&self) {
        let live = self.reader.version().live();
        if self.durable.is_snapshot_due(live) {
            match self.snapshot() {
                Err(error @ Error::File(_)) if !self.has_successor() => self.alarm.ring(&error),
                outcome => _ = self.alarm.watch(outcome),
            }
        }
    }

    /// A bucket's next primary removes this one's objects by right.
    fn has_successor(&self) -> bool {
        self.durable.home.bucket().is_some()
            && matches!(
                self.alarm.watch(self.reader.head()),
                Err(Error::Superseded(_))
            )
    }

    /// The caller has [begun](Self::begin).
    pub(super) fn trim_bucket(&self) -> Result<(), Error> {
        let objects = self.durable.home.bucket().filter(|it| it.needs_trimming());
        objects.map_or(Ok(()), |objects| objects.trim(&self.reader.head()?))
    }

    /// If the bucket has lost an object, this rings the alarm and makes a snapshot due.
    fn audit(&self, objects: &Objects, is_last: bool) {
        let Ok(upkeep) = self.begin() else { return };
        let (since, version) = (
            self.durable.audit.lock().since(is_last),
            self.reader.version(),
        );
        let head = version.believed_head();
        let count = usize::try_from(head.epoch().saturating_sub(since)).unwrap_or(usize::MAX);
        let heads = Vec::from_iter(version.earlier.last(count).chain([head]));
        drop(version);
        let audited = self.durable.audit_bucket(objects, since, &heads);
        drop(upkeep);
        if let Some(loss) = audited
            .err()
            .filter(|it| !is_outage(it) && !self.has_successor())
        {
            self.durable.make_snapshot_due();
            self.alarm.ring(&loss);
        }
    }
}
