//! A TLS client that opens with the attested protocol's greeting.
//!
//! Each answer carries its proof, so the server keeps nothing for the client to collect later.

use std::io;
use std::ops::RangeInclusive;
use std::pin::pin;
use std::sync::Arc;

use kvsev::{AsyncStore, Head, Proof};
use kvsev_wire::MAX_EARLIER_HEADS;
use kvsev_wire::attested::{self as wire, GREETING, Reply, Request, Stage};
use tokio::sync::{Semaphore, SemaphorePermit, TryAcquireError};
use tokio::time::timeout;

use super::transfer::READ_SIZE;
use super::{Connection, unless_idle};
use crate::attested::{SEND_DEADLINE, failed};
use crate::budget::Share;
use crate::cache::Fault;
use crate::command::Failure;
use crate::held::{Altered, across};
use crate::item::{Item, Key, MAX_KEY_LEN, nominal_size};
use crate::shared::Shared;

/// What a request holds beside its value.
const REQUEST_OVERHEAD: usize = 1 << 10;
const TOO_LARGE: &str = "object too large for cache";

/// A signed head may carry megabytes of earlier heads, which are hashed and then wait for their
/// reader. So few long ones are under way at once.
static LONG_HISTORIES: Semaphore = Semaphore::const_new(4);
const LONG_HISTORY: RangeInclusive<u64> = 4096..=MAX_EARLIER_HEADS as u64;

type Ration = Result<Option<SemaphorePermit<'static>>, TryAcquireError>;

impl Connection {
    /// Serves whichever protocol the client opens with.
    pub(super) async fn run_any(&mut self) -> io::Result<()> {
        let (ended, last_words) = match self.is_greeted().await {
            Ok(true) => {
                let ended = Box::pin(self.run_attested()).await;
                (ended, framed(&failed(Failure::Integrity.message())))
            }
            Ok(false) => (self.run().await, self.session.parser.last_words()),
            Err(error) => (Err(error), self.session.parser.last_words()),
        };
        self.conclude(ended, last_words).await
    }

    async fn is_greeted(&mut self) -> io::Result<bool> {
        let shared = self.shared.clone();
        let is_undecided = |input: &[u8]| input != GREETING && GREETING.starts_with(input);
        while self.stream.tls().is_some() && is_undecided(self.session.input.rest()) {
            let len = tokio::select! {
                len = unless_idle(&shared, self.read()) => len?,
                () = shared.stopping() => 0,
            };
            if len == 0 {
                break;
            }
        }
        Ok(self.session.input.check(usize::MAX)? == GREETING)
    }

    async fn run_attested(&mut self) -> io::Result<()> {
        let shared = self.shared.clone();
        self.session.input.advance(GREETING.len());
        self.session.writer.fixed(GREETING);
        self.send().await?;
        loop {
            let frame = tokio::select! {
                biased;
                () = shared.stopping() => return Ok(()),
                frame = unless_idle(&shared, self.receive()) => frame?,
            };
            self.presence.begin_request(shared.clock.now());
            let (mut ration, client) = (
                Ok(None),
                Client(&shared, self.stream.tls(), &self.caller.share),
            );
            let answering = async {
                let request = frame.as_deref().map(Request::decode);
                if let Some(Some(Request::SignedHead { since, .. })) = request {
                    let epoch = client.head().await.map_or(0, |head| head.epoch());
                    ration = self::ration(epoch.saturating_sub(since));
                }
                match request {
                    _ if ration.is_err() => Reply::Busy.encode(),
                    Some(Some(request)) => client.answer(request).await,
                    Some(None) => failed("the request is malformed"),
                    None => failed(TOO_LARGE),
                }
            };
            let answering = timeout(shared.config.whole_deadline(), answering);
            let reply = across(&mut self.session, pin!(answering)).await?;
            let reply = reply.unwrap_or_else(|_| {
                let failure = shared.cache.report(b"", &Fault::Overdue);
                match frame.as_deref().and_then(Request::decode) {
                    Some(Request::Set { .. }) => failed(Failure::Indeterminate.message()),
                    _ => failed(failure.message()),
                }
            });
            drop(frame);
            self.session.writer.fixed(&framed(&{ reply }));
            timeout(SEND_DEADLINE, self.send()).await??;
        }
    }

    /// The next request, unless it was too long to keep.
    async fn receive(&mut self) -> io::Result<Option<Vec<u8>>> {
        const LENGTH: usize = size_of::<u32>();
        let limit = self.shared.config.max_item_size + REQUEST_OVERHEAD;
        let length = self.arrived(LENGTH).await?.first_chunk();
        let mut len = length.map_or(0, |&length| u32::from_be_bytes(length)) as usize;
        if len <= limit {
            let frame = self.arrived(LENGTH + len).await?;
            let frame = frame.split_first_chunk::<LENGTH>();
            // The length has waited in this future, and its bytes are bound.
            let frame = frame.filter(|(length, _)| u32::from_be_bytes(**length) as usize == len);
            let frame = frame.ok_or(Altered)?.1.to_vec();
            self.session.input.advance(LENGTH + len);
            self.session.input.compact(READ_SIZE);
            return Ok(Some(frame));
        }
        self.session.input.advance(LENGTH);
        while len > 0 {
            let skipped = self.arrived(len.min(READ_SIZE)).await?.len();
            self.session.input.advance(skipped);
            len -= skipped;
        }
        Ok(None)
    }

    /// The next `len` bytes. Memory is taken as they arrive, and not on the word of a length.
    async fn arrived(&mut self, len: usize) -> io::Result<&[u8]> {
        while self.session.input.rest().len() < len {
            if self.read().await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(self.session.input.check(len)?)
    }
}

/// What answers one client's requests. Each is copied out of its frame before anything waits,
/// except those whose answers the client checks against what it asked.
struct Client<'a>(
    &'a Shared,
    Option<&'a rustls::ServerConnection>,
    &'a Arc<Share>,
);

impl Client<'_> {
    async fn answer(&self, request: Request<'_>) -> Vec<u8> {
        let (cache, config) = (&self.0.cache, &self.0.config);
        match request {
            Request::Get { key } | Request::Set { key, .. }
                if !(1..=MAX_KEY_LEN).contains(&key.len()) =>
            {
                failed("a key has 1 to 250 bytes")
            }
            Request::Get { key } => {
                let key = Key::from_slice(key);
                match cache.prove(&key, self.2).await {
                    Ok(answer) if !config.allow_dump => {
                        match cache.shows_live_item(&key, &answer) {
                            Ok(true) => proved(Ok(answer)),
                            Ok(false) => Reply::UnprovedMiss.encode(),
                            Err(why) => failed(why),
                        }
                    }
                    answer => proved(answer),
                }
            }
            Request::Set {
                key,
                value,
                flags,
                expires,
            } => {
                if nominal_size(key.len(), flags, value.len()) > config.max_item_size {
                    return failed(TOO_LARGE);
                }
                let item = Item {
                    data: value.into(),
                    flags,
                    expires,
                    ..Item::default()
                };
                proved(
                    cache
                        .set_and_prove(&Key::from_slice(key), item, self.2)
                        .await,
                )
            }
            Request::SignedHead { nonce, since } => {
                let signed = cache.store().signed_head_async(nonce, since).await;
                signed.map_or_else(failed, |signed| {
                    Reply::SignedHead(&signed.encode()).encode()
                })
            }
            Request::Evidence => self.evidence().await.unwrap_or_else(failed),
            Request::Provision { .. } => failed("it already has its keys"),
        }
    }

    async fn head(&self) -> io::Result<Head> {
        let head = AsyncStore::from(self.0.cache.store().clone()).head().await;
        head.map_err(io::Error::other)
    }

    async fn evidence(&self) -> io::Result<Vec<u8>> {
        let store_id = self.head().await?.store_id();
        let shared = self.0;
        let stage = match shared.config.allow_dump {
            true => Stage::Serving,
            false => Stage::ServingWithoutDumps,
        };
        let (Some(attester), Some(tls), Some(session)) =
            (&shared.config.attester, &shared.tls, self.1)
        else {
            return Err(io::Error::other("it offers no evidence"));
        };
        // If the certificate was replaced since the handshake, the client refuses and connects again.
        let bound = wire::report_data(stage, &store_id, &tls.certificate(), session)?;
        Ok(attester.reply(stage, store_id, bound).await)
    }
}

/// A request for more heads than the store keeps gets none, and so costs little.
fn ration(heads: u64) -> Ration {
    let is_long = LONG_HISTORY.contains(&heads);
    is_long.then(|| LONG_HISTORIES.try_acquire()).transpose()
}

fn framed(frame: &[u8]) -> Vec<u8> {
    let length = u32::try_from(frame.len()).unwrap_or(u32::MAX);
    [&length.to_be_bytes(), frame].concat()
}

fn proved(answer: Result<(Head, Vec<Proof>), &str>) -> Vec<u8> {
    answer.map_or_else(failed, |(head, proofs)| {
        let proofs = proofs.iter().map(Proof::as_bytes).collect();
        Reply::Proved { head, proofs }.encode()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_few_long_histories_are_under_way_at_once() {
        let (shortest, longest) = LONG_HISTORY.into_inner();
        let under_way = [shortest; 4].map(|heads| ration(heads).unwrap());
        let is_busy = [shortest - 1, shortest, longest, longest + 1].map(|n| ration(n).is_err());
        assert_eq!(is_busy, [false, true, true, false]);
        drop(under_way);
        assert!(ration(shortest).is_ok());
    }
}
