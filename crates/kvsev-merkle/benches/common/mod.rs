//! Timing that holds up on a busy machine: thread CPU time, and medians of alternating rounds.

use rustix::time::{ClockId, clock_gettime};

/// `full`, or in the dev profile `tiny`, which only shows that the benchmark runs.
pub(crate) const fn sized(full: usize, tiny: usize) -> usize {
    if cfg!(debug_assertions) { tiny } else { full }
}

pub(crate) fn warn_if_tiny() {
    if cfg!(debug_assertions) {
        println!(
            "This is a debug build at a tiny size, so it measures nothing. Use `cargo bench`."
        );
    }
}

/// The CPU time that `work` takes, in nanoseconds for each of its `operations`.
pub(crate) fn cpu_ns_each(operations: usize, work: impl FnOnce()) -> f64 {
    let start = thread_cpu_ns();
    work();
    (thread_cpu_ns() - start) / operations as f64
}

pub(crate) fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn thread_cpu_ns() -> f64 {
    let now = clock_gettime(ClockId::ThreadCPUTime);
    now.tv_sec as f64 * 1e9 + now.tv_nsec as f64
}
