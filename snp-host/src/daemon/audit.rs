//! A record of what was refused, which no client can fill a disk with or wait behind.

use std::{
    collections::HashMap,
    fmt::{self, Display},
    io::{self, Write},
    sync::{
        Arc,
        mpsc::{self, Receiver, SyncSender},
    },
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;

const PERIOD: Duration = Duration::from_secs(10);
/// The most records in a period, for one source and in all.
const EACH: usize = 20;
const ALL: usize = 500;

/// How long a daemon that stops waits for a log that takes no more.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

/// Where a daemon records what it refuses, one line each. Clones are the same log.
///
/// The default log records nothing.
#[derive(Clone, Default)]
pub struct AuditLog(Option<Arc<Mutex<Log>>>);

struct Log {
    /// `None` once the log is closing.
    queue: Option<SyncSender<String>>,
    written: Receiver<()>,
    since: Instant,
    counts: HashMap<String, usize>,
    omitted: u64,
}

impl AuditLog {
    /// Writes records to `out`, from a thread of its own.
    pub fn new(mut out: impl Write + Send + 'static) -> io::Result<Self> {
        let (queue, records) = mpsc::sync_channel::<String>(2 * ALL);
        let (writing, written) = mpsc::channel();
        super::spawn("daemon-audit", move || {
            for record in records {
                // A full disk must not stop the guests, and may have room for the next record.
                let _ = out.write_all(record.as_bytes()).and_then(|()| out.flush());
            }
            drop(writing);
        })?;
        Ok(Self(Some(Arc::new(Mutex::new(Log {
            queue: Some(queue),
            written,
            since: Instant::now(),
            counts: HashMap::new(),
            omitted: 0,
        })))))
    }

    pub(super) fn record(&self, source: impl Display, event: &str, detail: impl Display) {
        self.record_all(source, event, &[detail]);
    }

    /// Writes a line for each detail, at the price of one record.
    pub(super) fn record_all(&self, source: impl Display, event: &str, details: &[impl Display]) {
        if let Some(log) = &self.0 {
            let source = source.to_string();
            let mut log = log.lock();
            if log.admits(&source, Instant::now()) {
                log.send(details.iter().map(|it| line(&source, event, it)).collect());
            }
        }
    }

    /// For what the operator does, which is never a flood.
    pub(super) fn record_unrationed(&self, source: impl Display, event: &str, details: &[String]) {
        if let Some(log) = &self.0 {
            let source = source.to_string();
            (log.lock()).send(details.iter().map(|it| line(&source, event, it)).collect());
        }
    }

    /// Writes what is waiting, and ignores all later records.
    pub fn close(&self) {
        if let Some(log) = &self.0 {
            log.lock().close();
        }
    }
}

impl Log {
    fn admits(&mut self, source: &str, now: Instant) -> bool {
        if now.duration_since(self.since) >= PERIOD {
            self.since = now;
            self.counts.clear();
            self.report_omissions();
        }
        let own = self.counts.get(source).copied().unwrap_or(0);
        let admits = own < EACH && self.counts.values().sum::<usize>() < ALL;
        match admits {
            true => _ = self.counts.insert(source.into(), own + 1),
            false => self.omitted += 1,
        }
        admits
    }

    fn send(&mut self, lines: String) {
        if self
            .queue
            .as_ref()
            .is_some_and(|it| it.try_send(lines).is_err())
        {
            self.omitted += 1;
        }
    }

    fn report_omissions(&mut self) {
        let report = line(
            "daemon",
            "omitted",
            format_args!("{} records", self.omitted),
        );
        if self.omitted > 0
            && self
                .queue
                .as_ref()
                .is_some_and(|it| it.try_send(report).is_ok())
        {
            self.omitted = 0;
        }
    }

    fn close(&mut self) {
        self.report_omissions();
        if self.queue.take().is_some() {
            let _ = self.written.recv_timeout(FLUSH_PATIENCE);
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.close();
    }
}

/// The detail is quoted and escaped, so that no text from a peer can forge a record.
fn line(source: &str, event: &str, detail: impl Display) -> String {
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let (seconds, millis, detail) = (time.as_secs(), time.subsec_millis(), detail.to_string());
    format!("time={seconds}.{millis:03} source={source} event={event} detail={detail:?}\n")
}

impl fmt::Debug for AuditLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("AuditLog(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written_by(act: impl FnOnce(&AuditLog)) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        act(&AuditLog::new(file.reopen().unwrap()).unwrap());
        std::fs::read_to_string(file).unwrap()
    }

    #[test]
    fn a_flood_is_counted_and_hides_no_other_source() {
        let text = written_by(|log| {
            (0..1000).for_each(|_| log.record("uid:1", "refused", "again"));
            log.record("uid:2", "refused", "once");
        });
        assert_eq!(text.matches("source=uid:1 ").count(), EACH);
        assert!(text.contains("source=uid:2 event=refused detail=\"once\"\n"));
        assert!(text.ends_with("event=omitted detail=\"980 records\"\n"));
    }

    #[test]
    fn many_sources_share_a_budget_which_the_next_period_renews() {
        let text = written_by(|log| {
            (0..600).for_each(|source| log.record(source, "refused", ""));
            let mut log = log.0.as_ref().unwrap().lock();
            assert!(log.admits("late", Instant::now() + PERIOD));
        });
        assert_eq!(text.lines().count(), ALL + 1);
    }

    #[test]
    fn a_detail_cannot_forge_a_record() {
        let text = written_by(|log| log.record("uid:1", "refused", "é\"\ntime=1"));
        assert!(text.ends_with(" detail=\"é\\\"\\ntime=1\"\n"), "{text}");
    }

    #[test]
    fn a_log_that_takes_nothing_holds_nobody_up() {
        let (_unread, pipe) = io::pipe().unwrap();
        let log = AuditLog::new(pipe).unwrap();
        let (done, is_done) = mpsc::channel();
        std::thread::spawn(move || {
            // More than the pipe and the queue hold together.
            (0..4 * ALL).for_each(|_| log.record_unrationed("uid:0", "ended", &["x".repeat(4096)]));
            log.close();
            done.send(())
        });
        assert_eq!(is_done.recv_timeout(30 * FLUSH_PATIENCE), Ok(()));
    }
}
