//! Frees ended guests, which takes the kernel longer than a caller should wait.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, mpsc};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::worker::{Worker, give_way};

/// Launches wait while this many ended guests have not been freed.
const BACKLOG: usize = 8;

/// One thread: a second would only contend with it in the kernel.
pub(super) struct Reaper {
    shared: Arc<Shared>,
    _thread: Worker,
}

/// A way to the reaper's thread, which no seccomp filter confines.
pub(super) struct Errands(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    work: Condvar,
    room: Condvar,
}

#[derive(Default)]
struct State {
    remains: VecDeque<Box<dyn FnOnce() + Send>>,
    stopping: bool,
}

impl Reaper {
    pub(super) fn start() -> io::Result<Self> {
        let shared = Arc::<Shared>::default();
        let theirs = Arc::clone(&shared);
        let thread = Worker::spawn("snp-reaper", move || theirs.reap())?;
        Ok(Self {
            shared,
            _thread: thread,
        })
    }

    /// Drops `remains` in the background. It never waits.
    pub(super) fn free(&self, remains: impl Send + 'static) {
        self.shared.push(move || drop(remains));
    }

    /// The reaper must outlive their use.
    pub(super) fn errands(&self) -> Errands {
        Errands(Arc::clone(&self.shared))
    }

    pub(super) fn wait_for_room(&self) {
        let mut state = self.shared.state.lock();
        self.shared
            .room
            .wait_while(&mut state, |state| state.remains.len() >= BACKLOG);
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        self.shared.state.lock().stopping = true;
        self.shared.work.notify_one();
    }
}

impl Errands {
    /// Waits for the reaper to do `work`.
    pub(super) fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let (done, outcome) = mpsc::sync_channel(1);
        self.0.push(move || drop(done.send(work())));
        outcome.recv().ok()
    }
}

impl Shared {
    fn push(&self, work: impl FnOnce() + Send + 'static) {
        self.state.lock().remains.push_back(Box::new(work));
        self.work.notify_one();
    }

    fn reap(&self) {
        let mut state = self.state.lock();
        loop {
            if let Some(remains) = state.remains.pop_front() {
                self.room.notify_all();
                give_way();
                MutexGuard::unlocked(&mut state, remains);
            } else if state.stopping {
                return;
            } else {
                self.work.wait(&mut state);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{self, Receiver};
    use std::time::Duration;

    use super::*;

    /// Takes as long to free as its sender lives.
    struct Slow(Receiver<()>);

    impl Drop for Slow {
        fn drop(&mut self) {
            let _ = self.0.recv_timeout(Duration::from_secs(30));
        }
    }

    #[test]
    fn a_backlog_holds_up_launches_but_not_retirements() {
        let reaper = Reaper::start().unwrap();
        let counted = Arc::new(());
        let (release, held) = mpsc::channel();
        reaper.free(Slow(held));
        (0..10 * BACKLOG).for_each(|_| reaper.free(Arc::clone(&counted)));

        std::thread::scope(|scope| {
            let launch = scope.spawn(|| reaper.wait_for_room());
            std::thread::sleep(Duration::from_millis(50));
            let waited = !launch.is_finished();
            drop(release);
            assert!(waited);
        });
        drop(reaper);
        assert_eq!(Arc::strong_count(&counted), 1);
    }
}
