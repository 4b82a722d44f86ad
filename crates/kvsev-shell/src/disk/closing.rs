//! The directories that this process's dropped stores have yet to let go of.

use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, PoisonError};

static CLOSING: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
static CLOSED: Condvar = Condvar::new();

pub(crate) struct Closing(PathBuf);

pub(crate) fn announce(directory: &Path) -> Closing {
    let mut all = CLOSING.lock().unwrap_or_else(PoisonError::into_inner);
    all.push(directory.into());
    Closing(directory.into())
}

impl Drop for Closing {
    fn drop(&mut self) {
        let mut all = CLOSING.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(at) = all.iter().position(|it| *it == self.0) {
            all.swap_remove(at);
        }
        CLOSED.notify_all();
    }
}

/// A program that drops a store may open it again at once, and must not find it locked.
pub(crate) fn wait_for(directory: &Path) {
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
    let others = CLOSING
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .clone();
    for name in others.iter().filter(|it| real(it) == real(directory)) {
        let all = CLOSING.lock().unwrap_or_else(PoisonError::into_inner);
        drop(CLOSED.wait_while(all, |all| all.contains(name)));
    }
}
