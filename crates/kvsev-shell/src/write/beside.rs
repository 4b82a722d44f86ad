//! A second thread for a large round.

use std::panic::resume_unwind;
use std::thread;

/// Runs `side` while `work` runs, if that `pays` and a thread can be had. Otherwise it gives `None`.
pub(super) fn beside<S: Send, W>(
    pays: bool,
    side: impl FnOnce() -> S + Send,
    work: impl FnOnce() -> W,
) -> (Option<S>, W) {
    if !pays {
        return (None, work());
    }
    thread::scope(|scope| {
        let running = thread::Builder::new().spawn_scoped(scope, side).ok();
        let outcome = work();
        let joined = running.map(|it| it.join().unwrap_or_else(|panic| resume_unwind(panic)));
        (joined, outcome)
    })
}
