//! Wakes a thread of the store's. Rings that come together count as one.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub(crate) struct Bell {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    is_rung: bool,
    is_closed: bool,
}

impl Bell {
    /// Returns whether the thread will hear it.
    pub(crate) fn ring(&self) -> bool {
        let mut state = self.state.lock();
        let is_heard = !state.is_closed;
        state.is_rung |= is_heard;
        drop(state);
        self.changed.notify_one();
        is_heard
    }

    pub(crate) fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_one();
    }

    /// Waits for a ring or the timeout. It returns false once the last ring has been heard.
    pub(crate) fn wait(&self, timeout: Option<Duration>) -> bool {
        let mut state = self.state.lock();
        let is_quiet = |state: &mut State| !state.is_rung && !state.is_closed;
        match timeout {
            Some(timeout) => _ = self.changed.wait_while_for(&mut state, is_quiet, timeout),
            None => self.changed.wait_while(&mut state, is_quiet),
        }
        std::mem::take(&mut state.is_rung) || !state.is_closed
    }
}
