//! The connection of an owner who has handed over the keys, and waits to hear how the start ends.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use kvsev_wire::attested::Reply;
use tokio::io::AsyncWrite;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;

use super::{failed, send};

/// A large store takes long to open, so the owner hears this often that the start goes on.
const SIGN_OF_LIFE: Duration = Duration::from_millis(250);

type Outcome = Result<(), String>;

#[derive(Debug)]
pub(super) struct Owner(Option<(oneshot::Sender<Outcome>, JoinHandle<()>)>);

impl Owner {
    /// `runtime` is the one that drives `stream`.
    pub(super) fn hold(
        runtime: Runtime,
        mut stream: impl AsyncWrite + Unpin + Send + 'static,
    ) -> Self {
        let (sender, mut outcome) = oneshot::channel::<Outcome>();
        let inform = async move {
            loop {
                match tokio::time::timeout(SIGN_OF_LIFE, &mut outcome).await {
                    Err(_) => send(&mut stream, &Reply::Starting.encode()).await?,
                    Ok(Ok(Ok(()))) => return send(&mut stream, &Reply::Provisioned.encode()).await,
                    Ok(Ok(Err(why))) => return send(&mut stream, &failed(why)).await,
                    Ok(Err(_)) => return Ok(()),
                }
            }
        };
        let thread = thread::Builder::new().spawn(move || {
            if let Err(error) = runtime.block_on(inform) {
                tracing::warn!(%error, "the owner was not told how the start ended");
            }
        });
        // With no thread the connection closes, which the owner takes for a failure.
        Self(thread.ok().map(|thread| (sender, thread)))
    }

    /// Returns once the outcome has been sent, since a process that has failed ends next.
    pub(super) fn tell(&mut self, outcome: Outcome) {
        if let Some((sender, thread)) = self.0.take() {
            let _the_owner_may_have_left = (sender.send(outcome), thread.join());
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.tell(Err("it did not start".into()));
    }
}
