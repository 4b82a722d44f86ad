//! A value that one thread sets, and that any threads and futures wait for.

use std::sync::OnceLock;

/// Threads have their own half, since the kernel wakes all of those in one call.
pub(crate) struct Latch<T>(OnceLock<T>, async_lock::OnceCell<()>);

impl<T> Default for Latch<T> {
    fn default() -> Self {
        Self(OnceLock::new(), Default::default())
    }
}

impl<T> Latch<T> {
    pub(crate) fn set(&self, value: T) {
        let _ = (self.0.set(value), self.1.set_blocking(()));
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.0.get()
    }

    pub(crate) fn wait(&self) -> &T {
        self.0.wait()
    }

    pub(crate) async fn until(&self) -> &T {
        self.1.wait().await;
        self.0.wait()
    }
}
