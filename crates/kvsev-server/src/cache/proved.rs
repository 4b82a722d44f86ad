//! A `get` and a `set` whose answers are proofs, for attested clients.

use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use kvsev::{AsyncStore, Head, Proof, Transaction};
use kvsev_shell::{Looking, TransactionInsides};

use super::Cache;
use super::fault::Fault;
use super::found::data_len;
use super::job::Batch;
use super::ledger::cost;
use super::terms::Terms;
use crate::budget::Share;
use crate::command::{Answer, Command, Failure, Fetch, Mode, Op, Status, Store};
use crate::held::{Altered, Held, across};
use crate::item::{Cutoff, Item, Key, TRAILER_LEN};
use crate::stats::Tally;

type Proved = Result<(Head, Vec<Proof>), &'static str>;

fn record_in<'a>(
    (head, proofs): &'a (Head, Vec<Proof>),
    at: usize,
    key: &[u8],
) -> Option<&'a [u8]> {
    proofs.get(at)?.verify(&head.root(), key).ok()?
}

/// The keys and their proofs have waited, so the proofs must still be of these keys.
fn checked(proved: (Head, Vec<Proof>), keys: &[&[u8]]) -> Result<(Head, Vec<Proof>), Fault> {
    let (root, proofs) = (proved.0.root(), &proved.1);
    let holds = |(proof, key): (&Proof, &&[u8])| proof.verify(&root, key).is_ok();
    match proofs.iter().zip(keys).all(holds) {
        true => Ok(proved),
        false => Err(Altered.into()),
    }
}

impl Cache {
    /// Proves the key's record and the cut-off. Whether the item is alive is the client's to judge.
    pub(crate) async fn prove(self: &Arc<Self>, key: &Key, share: &Arc<Share>) -> Proved {
        let proved = across(key, pin!(self.prove_item(key, share))).await;
        proved.unwrap_or_else(|altered| Err(self.report_altered(altered).message()))
    }

    async fn prove_item(self: &Arc<Self>, key: &Key, share: &Arc<Share>) -> Proved {
        if let Some(mut fate) = self.early.as_ref().and_then(|early| early.fate(key))
            && fate.is_lost().await
        {
            return Err(Failure::LostWrite.message());
        }
        let len = self
            .store
            .hints(|hints| hints.find(key).map_or(0, |it| data_len(it.value)));
        share.add(len).await;
        let mut proved = self.prove_record(key).await?;
        if let Some(len) = self.len_in_tier(key, &proved) {
            self.recall(key, len, share).await?;
            proved = self.prove_record(key).await?;
            if self.len_in_tier(key, &proved).is_some() {
                return Err("the item's data lies in the tier, where no proof covers it");
            }
        }

        let status = match self.note_read(key, None, self.now()) {
            true => Status::Done,
            false => Status::NotFound,
        };
        self.stats.tally(Tally::Get, key, &Ok(status.into()));
        Ok(proved)
    }

    /// Whether the proofs of a `get` show a live item, and so no neighbour and no dead value.
    pub(crate) fn shows_live_item(
        &self,
        key: &[u8],
        proved: &(Head, Vec<Proof>),
    ) -> Result<bool, &'static str> {
        let Some(record) = record_in(proved, 0, key) else {
            return Ok(false);
        };
        // The proof of its absence would show the first item.
        let cutoff = record_in(proved, 1, Cutoff::KEY).ok_or("the record of flush_all is gone")?;
        let trailer = &record[record.len().saturating_sub(TRAILER_LEN)..];
        match (
            Cutoff::decode(Some(cutoff.into())),
            Item::decode(trailer.into()),
        ) {
            (Ok(cutoff), Ok(item)) => Ok(!cutoff.is_dead(&item, self.now())),
            _ => Err("the record is not one that this server wrote"),
        }
    }

    async fn prove_record(&self, key: &Key) -> Proved {
        let (store, keys) = (
            AsyncStore::from(self.store.clone()),
            [key.to_vec(), Cutoff::KEY.to_vec()],
        );
        #[cfg(feature = "danger-tamper")]
        let (keys, ref key) = crate::tamper::alter_proof_keys(keys, key);
        let proved = store.prove_many(&keys).await.map_err(Fault::from);
        let proved = proved.and_then(|proved| checked(proved, &[key, Cutoff::KEY]));
        proved.map_err(|fault| self.report(key, &fault).message())
    }

    fn len_in_tier(&self, key: &Key, proved: &(Head, Vec<Proof>)) -> Option<usize> {
        self.tier.as_ref()?;
        Some(Item::locator_in(record_in(proved, 0, key)?)?.value_len())
    }

    /// Moves an item's data from the tier into the store, or removes the item if it is dead.
    async fn recall(
        self: &Arc<Self>,
        key: &Key,
        len: usize,
        share: &Arc<Share>,
    ) -> Result<(), &'static str> {
        let (op, cost) = (Op::Fetch(Fetch::default().bare()), cost(key, len));
        share.make_room(2 * cost + len).await;
        let ran = self.run_proved(key, op, (cost, share), |_| ()).await;
        let (answer, ()) = ran.map_err(|fault| self.report(key, &fault).message())?;
        answer.map(drop).map_err(Failure::message)
    }

    async fn run_proved<T: Send + 'static>(
        self: &Arc<Self>,
        key: &Key,
        op: Op,
        (cost, share): (usize, &Arc<Share>),
        then: impl FnOnce(&mut Transaction) -> T + Send + 'static,
    ) -> Result<(Answer, T), Fault> {
        let batch = Batch::new(
            Held::from_iter([Command::Item(key.clone(), op)]),
            Vec::new(),
        );
        let (began, mut terms) = (Instant::now(), Terms::first(1));
        terms.is_proved = true;
        let sealing = self.queue(&mut self.gate.lock(), (&batch, terms), share, cost, then);
        let (mut ran, more) = sealing.finish().await?;
        self.stats.observe_seal(began.elapsed());
        match ran.lack {
            0 => Ok((ran.answers.pop()?, more)),
            _ => Ok((Err(Failure::ReplyTooLarge), more)),
        }
    }

    /// Always waits for the seal, since the proof is of the sealed version.
    pub(crate) async fn set_and_prove(
        self: &Arc<Self>,
        key: &Key,
        item: Item,
        share: &Arc<Share>,
    ) -> Proved {
        let proved = across(key, pin!(self.set_item(key, item, share))).await;
        proved.unwrap_or_else(|altered| Err(self.report_altered(altered).message()))
    }

    async fn set_item(self: &Arc<Self>, key: &Key, item: Item, share: &Arc<Share>) -> Proved {
        let (mode, cost, own_key) = (Mode::Set, cost(key, item.data.len()), key.clone());
        let prove = |tx: &mut Transaction| tx.prove_when_sealed(own_key);
        let fail = |fault: Fault| self.report(key, &fault).message();
        let caught_up = across(&item, Box::pin(self.catch_up())).await;
        caught_up.map_err(|altered| fail(altered.into()))?;
        let ran = self.run_proved(key, Op::Store(Store { mode, item }), (cost, share), prove);
        let (answer, proving) = ran.await.map_err(fail)?;
        self.stats.tally(Tally::Set, key, &answer);
        if answer.map_err(Failure::message)?.status != Status::Done {
            return Err("out of memory storing object");
        }
        self.early.iter().for_each(|early| early.overwritten(key));
        let proved = proving.await.map_err(Fault::from);
        let proved = proved.and_then(|(head, proof)| checked((head, vec![proof]), &[key]));
        // A proof of absence would not show the write, and would show its neighbours.
        (proved.map_err(fail).ok())
            .filter(|proved| record_in(proved, 0, key).is_some())
            .ok_or("the write is sealed, but could not be proved")
    }
}
