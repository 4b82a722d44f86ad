//! What the clones of a store share: its parts, and the threads that run them.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use kvsev_tree::Pinning;
use parking_lot::Mutex;

use super::shutdown::Running;
use super::{Acknowledge, Store};
use crate::alarm::{Alarm, Callback};
use crate::annex::Attachment;
use crate::auth_vms::{Founder, Line};
use crate::durable::Restored;
use crate::entropy;
use crate::error::{Cause, Error, StartError};
use crate::feed::Feed;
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
    pub(crate) view_limit: Option<usize>,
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
    pub(super) feed: Arc<Feed>,
    pub(super) running: Mutex<Option<Running>>,
}

fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, StartError> {
    let thread = thread::Builder::new().name(name.into()).spawn(work);
    thread.map_err(|error| Cause::NoThread(error.to_string()).into())
}

impl Store {
    pub(crate) fn start(
        founder: Founder,
        line: Line,
        restored: Option<Restored>,
        conduct: Conduct,
    ) -> Result<Self, Error> {
        let feed = Arc::new(Feed::new(entropy::secret()?));
        let (contents, durable) = restored.unzip();
        let (mut map, earlier) = contents.unwrap_or_default();
        map.limit_pins(conduct.view_limit);
        let believed = founder.show(line.epoch, founder.rules(&line.terms), line.earlier_leases);
        let protection = Protection::new(&line.attested, &founder);
        let version = Version {
            believed: believed.inspect_err(|_| durable.iter().for_each(|it| it.close()))?,
            pairs: map.into(),
            earlier,
            attested: line.attested,
            terms: line.terms,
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
            feed: feed.clone(),
            running: Mutex::default(),
        };
        let threads = handle.running.get_mut().insert(Running {
            reader: reader.clone(),
            queue: queue.clone(),
            durable: durable.clone(),
            witness_bell: Arc::default(),
            snapshotter: None,
            committer: None,
            others: Vec::new(),
        });

        let (line, outlets) = ((founder, line.pool), (handle.commits.clone(), feed));
        let sealer = Sealer::new(line, reader.clone(), durable, alarm.clone(), outlets);
        let committer = Committer { queue, sealer };
        threads.committer = Some(spawn("kvsev-commit", || committer.run())?);
        // It has a thread of its own, so that a witness that hangs keeps no question waiting.
        if let Some(watch) = reader.witness.clone() {
            let (reader, bell) = (reader.clone(), threads.witness_bell.clone());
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
            threads.snapshotter = Some(spawn("kvsev-snapshot", move || upkeep.run())?);
        }
        Ok(Self(Arc::new(handle)))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Some(running) = self.running.get_mut().take() {
            running.abandon();
        }
    }
}
