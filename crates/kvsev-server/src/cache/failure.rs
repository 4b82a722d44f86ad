//! Counts and logs what the store could not do.

use std::fmt::Display;

use parking_lot::Mutex;

use super::Cache;
use super::fault::Fault;
use crate::clock::Time;
use crate::command::Failure;
use crate::held::Altered;
use crate::stats::Counter;

/// A client that keeps asking for a damaged key must not fill the disk.
const LINES_A_SECOND: u32 = 20;

#[derive(Default)]
pub(super) struct FailureLog(Mutex<Window>);

#[derive(Default)]
struct Window {
    second: Time,
    lines: u32,
    unlogged: u64,
}

impl FailureLog {
    fn write(&self, key: &[u8], error: &dyn Display, now: Time) {
        let mut window = self.0.lock();
        if window.second != now {
            (window.second, window.lines) = (now, 0);
        }
        if window.lines == LINES_A_SECOND {
            window.unlogged += 1;
            return;
        }
        window.lines += 1;
        let unlogged = Some(std::mem::take(&mut window.unlogged)).filter(|&count| count > 0);
        drop(window);
        // A key may be a secret, so it is logged only where every command's key is.
        let key = tracing::enabled!(tracing::Level::TRACE)
            .then(|| tracing::field::display(format!("\"{}\"", key.escape_ascii())));
        tracing::error!(key, unlogged, "{error}");
    }
}

impl Cache {
    pub(crate) fn report_altered(&self, altered: Altered) -> Failure {
        self.report(b"", &altered.into())
    }

    /// Every fault passes through here on its way to a client.
    pub(crate) fn report(&self, key: &[u8], fault: &Fault) -> Failure {
        self.failures.write(key, fault, self.now());
        if fault.is_damage() {
            self.stats.count(Counter::IntegrityFailures);
            return Failure::Integrity;
        }
        self.stats.count(Counter::StoreFailures);
        match fault {
            Fault::Store(kvsev::Error::Indeterminate(_)) => Failure::Indeterminate,
            _ => Failure::Unavailable,
        }
    }
}
