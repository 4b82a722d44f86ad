//! A connection's commands in the store's queue, as one transaction.
//!
//! The store binds a job's digest and that of its answers. It cannot vouch for the commands
//! themselves: a job's first read may wait for the host, long after the store's own check.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};

use kvsev::{Pending, Transaction};
use kvsev_shell::TransactionInsides;
use tokio::sync::oneshot;

use super::fault::Fault;
use super::terms::{Ran, Terms};
use super::tier::Staged;
use super::turn::Turn;
use super::{Cache, Gate};
use crate::budget::Share;
use crate::command::Command;
use crate::held::{Altered, Held, sum};

/// Commands that a connection has lent to a job. If it gives up before their turn, they do not run.
pub(super) struct Batch {
    pub(super) commands: Held<Command>,
    pub(super) staged: Vec<Arc<Staged>>,
}

impl Batch {
    pub(super) fn new(mut commands: Held<Command>, staged: Vec<Arc<Staged>>) -> Arc<Self> {
        commands.bind();
        Arc::new(Self { commands, staged })
    }
}

impl Hash for Batch {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.commands.extent().hash(state);
    }
}

/// A job in the store's queue.
pub(super) struct Sealing<T = ()> {
    /// The digest of the answers.
    sealed: Pending<Result<Vec<u8>, kvsev::Error>>,
    ran: oneshot::Receiver<(Ran, T)>,
}

impl<T> Sealing<T> {
    pub(super) async fn finish(mut self) -> Result<(Ran, T), Fault> {
        let digest = self.sealed.await?;
        let (mut ran, more) = self.ran.try_recv().map_err(|_| Altered)?;
        match digest == sum(&mut ran.answers) {
            true => Ok((ran, more)),
            false => Err(Altered.into()),
        }
    }
}

impl Cache {
    /// Queues a job. `then` runs after its commands, and nothing binds what that takes or gives.
    pub(super) fn queue<T: Send + 'static>(
        self: &Arc<Self>,
        gate: &mut Gate,
        (batch, mut terms): (&Arc<Batch>, Terms),
        share: &Arc<Share>,
        growth: usize,
        then: impl FnOnce(&mut Transaction) -> T + Send + 'static,
    ) -> Sealing<T> {
        self.make_room(gate, growth);
        terms.first_number = self.early.is_some().then_some(gate.numbers + 1);
        gate.numbers += terms.count as u64;

        let (cache, share, digest) = (Arc::clone(self), Arc::clone(share), sum(&(&**batch, terms)));
        let (batch, (report, ran)): (Weak<_>, _) = (Arc::downgrade(batch), oneshot::channel());
        let body = move |tx: &mut Transaction, digest: &[u8]| {
            // An answer tells no more than a `get` would, and removals must go on when the disk is full.
            tx.danger_skip_write_check();
            let Some(batch) = batch.upgrade() else {
                return Ok(Vec::new());
            };
            if !(batch.commands.hints().iter().take(terms.count)).all(Command::is_blind) {
                tx.confirm();
            }
            if digest != sum(&(&*batch, terms)) {
                return Ok(Vec::new());
            }
            let mut ran = Turn::run(&cache, tx, (&batch.commands, terms), &share);
            let digest = sum(&mut ran.answers);
            // The connection may have gone.
            let _ = report.send((ran, then(tx)));
            Ok(digest.into())
        };
        let sealed = self.store.bound_transaction_async(digest.into(), body);
        Sealing { sealed, ran }
    }
}
