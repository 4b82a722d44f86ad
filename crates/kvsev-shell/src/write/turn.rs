//! Queues a transaction's closure, runs it when its turn comes, and gives its caller the result.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread;

use kvsev_core::write::Verdict;
use pollster::block_on;

use super::queue::{Body, Caller, Queue, Work};
use super::round::Round;
use super::transaction::Transaction;
use crate::error::{Error, Finding};

type Returned<T, E> = thread::Result<Result<T, E>>;

/// What the closure returned counts only if its round stands: it may have read an unsealed write.
fn conclude<T, E: From<Error>>(
    returned: Option<Returned<T, E>>,
    verdict: Result<Verdict, Error>,
) -> Result<(T, Vec<u8>), E> {
    let returned = returned.map(|returned| returned.unwrap_or_else(|panic| resume_unwind(panic)));
    match (returned, verdict?) {
        (Some(returned), Verdict::Done(output)) => Ok((returned?, output)),
        _ => Err(Error::from(Finding::WaitingRequest).into()),
    }
}

impl Queue {
    /// Runs the caller's closure. An error or a panic aborts its writes.
    fn run<T, E>(
        &self,
        mut transaction: Transaction,
        body: impl FnOnce(&mut Transaction) -> Result<T, E>,
    ) -> (Round, Returned<T, E>) {
        let (returned, has_called_store) =
            self.guarding(|| catch_unwind(AssertUnwindSafe(|| body(&mut transaction))));
        let is_aborted = !matches!(returned, Ok(Ok(_)));
        (transaction.finish(is_aborted, has_called_store), returned)
    }

    /// The committer lends its turn to the calling thread, so that the closure can borrow.
    pub(crate) fn transact<T, E: From<Error>>(
        &self,
        body: impl FnOnce(&mut Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        let (lend, borrow) = oneshot::channel();
        let (give_back, take_back) = oneshot::channel();
        let caller = thread::current().id();
        let turn: Body = Box::new(move |transaction, _, queue| {
            queue.set_turn_holder(Some(caller));
            let returned = (lend.send(transaction).ok()).and_then(|()| block_on(take_back).ok());
            queue.set_turn_holder(None);
            returned
        });
        let ticket = self.submit(Work::Transaction(Vec::new(), turn), Caller::Blocks)?;

        let returned = block_on(borrow).ok().map(|transaction| {
            let (round, returned) = self.run(transaction, body);
            // If the committer has gone, the ticket says so.
            let _ = give_back.send(round);
            returned
        });
        conclude(returned, ticket.wait()).map(|(returned, _)| returned)
    }

    /// The closure runs on the committer's thread. Its result comes with the transaction's output.
    pub(crate) fn transact_async<T, E, F>(
        &self,
        input: Vec<u8>,
        body: F,
    ) -> impl Future<Output = Result<(T, Vec<u8>), E>> + Send + use<T, E, F>
    where
        T: Send + 'static,
        E: From<Error> + Send + 'static,
        F: FnOnce(&mut Transaction, &[u8]) -> Result<T, E> + Send + 'static,
    {
        let (report, returned) = oneshot::channel();
        let turn: Body = Box::new(move |transaction, input, queue| {
            let (round, returned) = queue.run(transaction, |tx| body(tx, input));
            // A dropped future does not cancel its transaction.
            let _ = report.send(returned);
            Some(round)
        });
        let ticket = self.submit(Work::Transaction(input, turn), Caller::Polls);
        let settled = ticket.map(|ticket| ticket.settled());
        async move {
            let verdict = settled?.await;
            conclude(returned.try_recv().ok(), verdict)
        }
    }
}
