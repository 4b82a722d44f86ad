//! A second thread for a large write.

use std::panic::resume_unwind;
use std::sync::Mutex;
use std::thread;

/// From this many writes, a second thread saves more than it costs.
pub(super) const SHARED_FROM: usize = 3000;
/// Nothing there recurses, and a stack counts against a process's limit on data.
const STACK: usize = 256 << 10;

/// Runs two parts of the work for `writes` writes. The second runs on another thread if that pays,
/// and if one can be had and begins before the first is done.
pub(super) fn join<A, B: Send>(
    writes: usize,
    first: impl FnOnce() -> A,
    second: impl FnOnce() -> B + Send,
) -> (A, B) {
    if writes < SHARED_FROM {
        return (first(), second());
    }
    let second = Mutex::new(Some(second));
    let take = || second.lock().ok()?.take();
    let run = || take().map(|second| second());
    thread::scope(|scope| {
        let helper = (thread::Builder::new().stack_size(STACK)).spawn_scoped(scope, run);
        let first = first();
        let second = run().or_else(|| helper.ok()?.join().unwrap_or_else(|it| resume_unwind(it)));
        (first, second.expect("one of the threads took it"))
    })
}
