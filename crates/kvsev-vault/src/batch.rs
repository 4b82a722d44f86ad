//! How calls reach a guest: in a shared block, or through the sealed channel.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use kvsev_vault_vm::block::{BLOCK_LEN, BLOCKS, Place};
use snp_mailbox::Shared;

use crate::guest::Guest;
use crate::session::Session;
use crate::{Call, Error, Output};

impl Guest {
    /// Appends each call's outcome.
    pub(crate) fn run_all(
        &self,
        mut calls: &mut [Call<'_>],
        outcomes: &mut Vec<Result<Output, Error>>,
    ) {
        while !calls.is_empty() {
            let places = fill_block(calls);
            let (now, later) = calls.split_at_mut(places.len().max(1));
            let done = outcomes.len() + now.len();
            if let Err(error) = self.run(now, &places, outcomes) {
                outcomes.resize(done, Err(error));
            }
            calls = later;
        }
    }

    /// Runs one block. With no places, the first call is too long for any.
    fn run(
        &self,
        calls: &mut [Call<'_>],
        places: &[Place],
        outcomes: &mut Vec<Result<Output, Error>>,
    ) -> Result<(), Error> {
        let len = places.last().ok_or(Error::TooLong)?.end;
        let shared = (self.shared.as_ref()).filter(|_| !calls.iter().any(Call::signs));
        let mut run_in =
            |block: Shared<'_>, enter: &dyn Fn(&mut Session, usize) -> Result<(), Error>| {
                let mut wanted = 0;
                for (call, &place) in calls.iter().zip(places) {
                    call.post(block, place)?;
                    wanted = call.output_end(place);
                }
                enter(&mut self.session.lock(), wanted)?;
                let calls = calls.iter_mut().zip(places);
                outcomes.extend(calls.map(|(call, &place)| Ok(call.collect(block, place)?)));
                Ok(())
            };
        let Some(shared) = shared else {
            let words: Vec<_> = (0..len / 8).map(|_| AtomicU64::new(0)).collect();
            let block = Shared::new(&words);
            return run_in(block, &|session, wanted| session.carry(block, wanted));
        };
        let index = this_threads_block();
        let words = shared.get().words().get(index * BLOCK_LEN / 8..);
        let block = Shared::new(words.ok_or(Error::Tampered)?);
        let _turn = self.blocks[index].lock();
        run_in(block, &|session, _| session.ring(index, len))
    }
}

/// The places of as many of the first calls as fit in a block.
fn fill_block(calls: &[Call<'_>]) -> Vec<Place> {
    let places = calls.iter().scan(0, |start, call| {
        let place = call.place(*start).filter(|it| it.end <= BLOCK_LEN)?;
        *start = place.end;
        Some(place)
    });
    places.collect()
}

/// Threads are dealt blocks in turn. Two that have the same one take turns with it.
fn this_threads_block() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static BLOCK: usize = THREADS.fetch_add(1, Relaxed) % BLOCKS);
    BLOCK.with(|&block| block)
}
