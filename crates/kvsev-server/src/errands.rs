//! Threads for work that blocks. They start with the server: one that the system refused later would
//! fail a request.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, mpsc};
use std::thread;

use parking_lot::Mutex;
use tokio::sync::oneshot;

type Errand = Box<dyn FnOnce() + Send>;

/// Its threads end when the last clone has gone.
#[derive(Clone)]
pub(crate) struct Errands(mpsc::Sender<Errand>);

impl Errands {
    pub(crate) fn start(threads: usize) -> io::Result<Self> {
        let (sender, errands) = mpsc::channel::<Errand>();
        let errands = Arc::new(Mutex::new(errands));
        for _ in 0..threads {
            let errands = Arc::clone(&errands);
            let all = std::iter::from_fn(move || errands.lock().recv().ok());
            let thread = thread::Builder::new().name("kvsev-errand".into());
            thread.spawn(|| all.for_each(|errand| errand()))?;
        }
        Ok(Self(sender))
    }

    /// A worker's other connections go on meanwhile. Dropping the future drops work that has not begun.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let (done, outcome) = oneshot::channel();
        let kept = Arc::new(Mutex::new(Some(work)));
        let work = Arc::downgrade(&kept);
        let errand = move || {
            if let Some(work) = work.upgrade().and_then(|work| work.lock().take()) {
                let _ = done.send(catch_unwind(AssertUnwindSafe(work)));
            }
        };
        // The threads outlive `self`, and run every errand.
        let _ = self.0.send(Box::new(errand));
        match outcome.await {
            Ok(outcome) => outcome.unwrap_or_else(|panic| resume_unwind(panic)),
            Err(_) => std::future::pending().await,
        }
    }
}
