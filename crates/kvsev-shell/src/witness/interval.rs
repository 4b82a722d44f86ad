//! How long the witness's last word lets a store read, if its owner has chosen bounded staleness.
//! For any other store, this only paces the checks of an idle one.

use std::time::Duration;

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

/// A time on a clock that runs on while the machine is suspended, as that of `Instant` does not.
/// Meanwhile another copy may take the store over.
#[derive(Clone, Copy)]
pub(super) struct Moment(Duration);

impl Moment {
    pub(super) fn now() -> Self {
        #[cfg(target_os = "linux")]
        let clock = ClockId::Boottime;
        // On a Mac this one counts sleep.
        #[cfg(not(target_os = "linux"))]
        let clock = ClockId::Monotonic;
        Self(clock_gettime(clock).try_into().unwrap_or(Duration::MAX))
    }
}

/// Both fields share one block of encrypted memory, so that no replay gives an old epoch a new end.
#[derive(Clone, Copy, Default)]
#[repr(C, align(16))]
struct Term {
    epoch: u64,
    /// A [`Moment`], in nanoseconds.
    end: u64,
}

pub(super) struct LastWord {
    pub(super) interval: Duration,
    term: Mutex<Term>,
}

impl LastWord {
    pub(super) fn new(interval: Duration) -> Self {
        Self {
            interval,
            term: Mutex::default(),
        }
    }

    /// The term runs from the question, since the answer may have been held back.
    pub(super) fn grant(&self, epoch: u64, asked: Moment) {
        let end = asked.0.saturating_add(self.interval);
        let end = u64::try_from(end.as_nanos()).unwrap_or(u64::MAX);
        *self.term.lock() = Term { epoch, end };
    }

    /// For how much longer `epoch` may be read.
    pub(super) fn left(&self, epoch: u64) -> Duration {
        let term = *self.term.lock();
        let end = if term.epoch == epoch { term.end } else { 0 };
        Duration::from_nanos(end).saturating_sub(Moment::now().0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_covers_one_epoch_from_the_time_of_the_question() {
        let word = LastWord::new(Duration::MAX);
        assert!(word.left(0).is_zero());
        word.grant(7, Moment::now());
        let covered = [6, 7, 8].map(|epoch| !word.left(epoch).is_zero());
        assert_eq!(covered, [false, true, false]);

        let word = LastWord::new(Duration::from_millis(5));
        let asked = Moment::now();
        std::thread::sleep(word.interval);
        word.grant(7, asked);
        assert!(word.left(7).is_zero());
    }

    /// To a process in this time namespace, the machine has been suspended for a century.
    #[test]
    #[ignore = "needs root"]
    fn as_root_the_time_of_a_suspension_counts() {
        const CENTURY: u64 = 3_155_760_000;
        if std::env::var_os("KVSEV_TEST_SUSPENDED").is_some() {
            return assert!(Moment::now().0.as_secs() >= CENTURY);
        }
        let output = std::process::Command::new("unshare")
            .args(["--time", "--fork", "--boottime", &CENTURY.to_string()])
            .arg(std::env::current_exe().unwrap())
            .args(["--ignored", "as_root_the_time_of_a_suspension_counts"])
            .env("KVSEV_TEST_SUSPENDED", "1")
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        assert!(said.contains("ok. 1 passed"), "{output:?}");
    }
}
