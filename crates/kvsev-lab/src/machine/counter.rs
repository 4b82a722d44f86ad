//! The counter that a store times its leases by. It is scripted, so no outcome rests on timing.
//!
//! It stands still unless a script moves it or the store waits for it. So a writer that does not
//! wait is acknowledged while the old lease still runs.

use std::sync::Arc;
use std::thread::{self, ThreadId};

use kvsev_core::lease::{Now, Ticks};
use parking_lot::Mutex;

/// A commit that does not wait reads the counter this often after its last message.
const READINGS_WITHOUT_A_WAIT: u32 = 3;
/// One of these ends a young epoch's lease. The store sleeps between two, so they must be few.
const SHORTEST_STEP: Ticks = 1 << 21;

#[derive(Clone, Default)]
pub(crate) struct Counter(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    now: Now,
    /// Since the store last did anything else.
    readings: u32,
    waited: Ticks,
    /// A thread whose readings are no wait, however many they are.
    reader: Option<ThreadId>,
}

impl Counter {
    /// What the store sees.
    pub(crate) fn read(&self) -> Now {
        let state = &mut *self.0.lock();
        if state.reader != Some(thread::current().id()) {
            state.readings += 1;
            if state.readings > READINGS_WITHOUT_A_WAIT {
                let step = SHORTEST_STEP.max(state.waited / 4);
                state.waited += step;
                state.now.ticks += step;
            }
        }
        state.now
    }

    /// The store is seen to be busy, and so is not waiting.
    pub(crate) fn end_wait(&self) {
        let state = &mut *self.0.lock();
        (state.readings, state.waited) = (0, 0);
    }

    /// Runs reads, which take no time.
    pub(crate) fn standing_still<T>(&self, reads: impl FnOnce() -> T) -> T {
        self.0.lock().reader = Some(thread::current().id());
        let found = reads();
        self.0.lock().reader = None;
        self.end_wait();
        found
    }

    pub(crate) fn now(&self) -> Now {
        self.0.lock().now
    }

    pub(crate) fn set(&self, now: Now) {
        self.0.lock().now = now;
    }

    pub(crate) fn pass(&self, ticks: Ticks) {
        self.0.lock().now.ticks += ticks;
    }
}
