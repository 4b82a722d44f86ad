//! A value that one thread sets, and that any threads and futures wait for.

use std::sync::OnceLock;

use event_listener::Event;

/// Threads have their own half, since the kernel wakes all of those in one call.
pub(crate) struct Latch<T>(OnceLock<T>, Event);

impl<T> Default for Latch<T> {
    fn default() -> Self {
        Self(OnceLock::new(), Event::new())
    }
}

impl<T> Latch<T> {
    pub(crate) fn set(&self, value: T) {
        let _ = (self.0.set(value), self.1.notify(usize::MAX));
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.0.get()
    }

    pub(crate) fn wait(&self) -> &T {
        self.0.wait()
    }

    pub(crate) async fn until(&self) -> &T {
        if self.get().is_none()
            && let listener = self.1.listen()
            && self.get().is_none()
        {
            listener.await;
        }
        self.0.wait()
    }
}
