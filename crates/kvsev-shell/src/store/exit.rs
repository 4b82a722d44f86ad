//! Holds the process's exit back until the stores that it has dropped have sealed their queues.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use crate::alarm::Alarm;
use crate::write::RoundEnd;

/// The exit may come from the very thread that is to seal them.
const LONGEST_WAIT: Duration = Duration::from_secs(300);

static UNSEALED: Mutex<Vec<RoundEnd>> = Mutex::new(Vec::new());
/// The process that will wait. A forked child has the list, and none of the threads.
static WAITER: OnceLock<Option<u32>> = OnceLock::new();

/// Whether any round is left.
fn prune(add: Option<RoundEnd>) -> bool {
    let mut rounds = UNSEALED.lock().unwrap_or_else(PoisonError::into_inner);
    let new = add.filter(|new| !rounds.iter().any(|it| Arc::ptr_eq(it, new)));
    rounds.extend(new);
    rounds.retain(|round| round.get().is_none());
    !rounds.is_empty()
}

extern "C" fn wait() {
    // An alarm callback that exits may be on the committer's thread.
    if Alarm::is_ringing() {
        return;
    }
    let began = Instant::now();
    while WAITER.get() == Some(&Some(std::process::id()))
        && prune(None)
        && began.elapsed() < LONGEST_WAIT
    {
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Returns whether the exit will wait for `round`.
pub(super) fn await_at_exit(round: RoundEnd) -> bool {
    prune(Some(round));
    *WAITER.get_or_init(|| snp_attach::at_exit(wait).then(std::process::id))
        == Some(std::process::id())
}
