//! What the clones of a store share: its parts, and the threads that run them.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use super::{Acknowledge, Store};
use crate::alarm::{Alarm, Callback};
use crate::anchor::{Founder, Line};
use crate::annex::Attachment;
use crate::bell::Bell;
use crate::durable::Restored;
use crate::error::{Cause, Error, StartError};
use crate::protection::Protection;
use crate::read::Reader;
use crate::stats::Commits;
use crate::upkeep::Upkeep;
use crate::version::Version;
use crate::write::{Committer, Queue, Sealer};

/// How a store behaves once it runs.
#[derive(Clone, Default)]
pub(crate) struct Conduct {
    pub(crate) acknowledge: Acknowledge,
    pub(crate) alarm: Option<Callback>,
    pub(crate) gives_receipts_of_absence: bool,
}

pub(super) struct Handle {
    pub(super) reader: Arc<Reader>,
    pub(super) queue: Arc<Queue>,
    pub(super) alarm: Arc<Alarm>,
    pub(super) upkeep: Option<Upkeep>,
    pub(super) annex: Arc<Attachment>,
    pub(super) commits: Arc<Commits>,
    pub(super) pool_depth: Box<dyn Fn() -> Option<u64> + Send + Sync>,
    pub(super) conduct: Conduct,
    pub(super) protection: Protection,
    witness_bell: Arc<Bell>,
    threads: Mutex<Threads>,
}

#[derive(Default)]
struct Threads {
    snapshotter: Option<JoinHandle<()>>,
    committer: Option<JoinHandle<Committer>>,
    others: Vec<JoinHandle<()>>,
}

fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, StartError> {
    let thread = thread::Builder::new().name(name.into()).spawn(work);
    thread.map_err(|error| Cause::NoThread(error.to_string()).into())
}

/// A closure or a waker may drop the last handle on one of the store's own threads, which then ends
/// by itself.
fn join<T>(thread: JoinHandle<T>) -> Option<T> {
    let is_this_thread = thread.thread().id() == thread::current().id();
    (!is_this_thread).then(|| thread.join().ok())?
}

impl Store {
    pub(crate) fn start(
        founder: Founder,
        line: Line,
        restored: Option<Restored>,
        conduct: Conduct,
    ) -> Result<Self, Error> {
        let (contents, durable) = restored.unzip();
        let (map, earlier) = contents.unwrap_or_default();
        let believed = founder.show(line.epoch, founder.rules(&line.terms), line.earlier_leases);
        let protection = Protection::new(line.attested.platform, &founder);
        let version = Version {
            believed: believed.inspect_err(|_| durable.iter().for_each(|it| it.close()))?,
            pairs: map.into(),
            earlier,
            attested: line.attested,
            terms: line.terms,
            frozen: Mutex::default(),
        };
        let head = version.believed_head();
        let reader = Arc::new(Reader::new(version, line.guest, &founder));
        let alarm = Arc::new(Alarm::new(conduct.alarm.clone()));
        let queue = Arc::new(Queue::new(alarm.clone()));
        let mut handle = Handle {
            annex: (durable.as_ref()).map_or_else(Arc::default, |it| it.annex.clone()),
            upkeep: durable.clone().map(|durable| Upkeep {
                durable,
                reader: reader.clone(),
                queue: queue.clone(),
                alarm: alarm.clone(),
            }),
            reader: reader.clone(),
            queue: queue.clone(),
            alarm: alarm.clone(),
            commits: Arc::default(),
            pool_depth: Box::new(founder.attached.pool_gauge()),
            conduct,
            protection,
            witness_bell: Arc::default(),
            threads: Mutex::default(),
        };

        let (line, commits) = ((founder, line.pool), handle.commits.clone());
        let sealer = Sealer::new(line, reader.clone(), durable, alarm.clone(), commits);
        let (committer, threads) = (Committer { queue, sealer }, handle.threads.get_mut());
        threads.committer = Some(spawn("kvsev-commit", || committer.run())?);
        // It has a thread of its own, so that a witness that hangs keeps no question waiting.
        if let Some(watch) = reader.witness.clone() {
            let (reader, bell) = (reader.clone(), handle.witness_bell.clone());
            threads.others.push(spawn("kvsev-witness", move || {
                while bell.wait(Some(watch.pause())) {
                    let checked = watch.tend(|| reader.version().believed_head());
                    let _ = alarm.watch(checked);
                }
            })?);
        }
        (threads.others).push(spawn("kvsev-read", move || reader.serve())?);
        if let Some(upkeep) = handle.upkeep.clone() {
            // The head that the store was opened at stands for this one too.
            upkeep.durable.head_is_shown(&head);
            upkeep.snapshot_if_due();
            threads.snapshotter = Some(spawn("kvsev-snapshot", move || {
                while upkeep.durable.snapshot_bell.wait(None) {
                    upkeep.snapshot_if_due();
                }
            })?);
        }
        Ok(Self(Arc::new(handle)))
    }
}

impl Handle {
    /// Lets the threads finish their work. The committer that is returned keeps the Auth VM alive.
    pub(super) fn stop(&self) -> Option<Committer> {
        let threads = std::mem::take(&mut *self.threads.lock());
        self.reader.stop();
        self.witness_bell.close();
        // A snapshot that is due is finished, or the log of a short-lived process would grow for ever.
        (self.upkeep.iter()).for_each(|upkeep| upkeep.durable.snapshot_bell.close());
        if self.queue.check_may_wait().is_ok() {
            threads.snapshotter.and_then(join);
        }
        self.queue.close();
        threads.others.into_iter().filter_map(join).count();
        threads.committer.and_then(join)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.stop();
    }
}
