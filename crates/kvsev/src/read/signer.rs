//! Has the Auth VM sign its head. One signature serves all requests that wait.
//!
//! A request and its answer rest in memory. So each caller mixes a fresh value of its own into what
//! is signed, puts the receipt together itself, and checks it before it hands it out.

use std::sync::Arc;

use auth_protocol::owner::Epoch;
use kvsev_merkle::Proof;
use kvsev_receipt::issue::{self, Digest, Parts};

use super::Reader;
use crate::entropy;
use crate::error::Error;
use crate::head::Head;
use crate::lineage::Reach;
use crate::scatter::Scattered;

/// Keeps a flood of requests from holding off a renewal.
const MOST_AT_ONCE: usize = 1024;

/// What a caller wants signed.
pub(crate) struct Order<'a> {
    pub(crate) nonce: &'a [u8; 32],
    /// The key to prove under the signed head, if any.
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) reach: Reach,
}

pub(super) struct Request {
    digest: Digest,
    key: Option<Vec<u8>>,
    reach: Reach,
    reply: oneshot::Sender<Result<Reply, Error>>,
}

struct Reply {
    /// Without its earlier heads, which are the last `count` of the group's one copy.
    parts: Parts,
    window: Arc<[Head]>,
    count: usize,
    proof: Option<Proof>,
}

/// An answer that its caller has still to check.
pub(crate) type Unchecked = (Parts, Option<Proof>);

/// A request on its way.
pub(crate) struct Placed {
    fresh: Scattered<Digest>,
    reply: oneshot::Receiver<Result<Reply, Error>>,
}

impl Placed {
    pub(crate) fn wait(self) -> Result<Unchecked, Error> {
        let reply = self.reply.recv().map_err(|_| Error::Closed)??;
        Ok(reply.behind(*self.fresh))
    }

    pub(crate) async fn answered(self) -> Result<Unchecked, Error> {
        let reply = self.reply.await.map_err(|_| Error::Closed)??;
        Ok(reply.behind(*self.fresh))
    }
}

impl Reply {
    /// The signature then holds only if it was made after `fresh` was drawn.
    fn behind(mut self, fresh: Digest) -> Unchecked {
        self.parts.path.insert(0, fresh);
        self.parts.earlier = self.window[self.window.len().saturating_sub(self.count)..].into();
        (self.parts, self.proof)
    }
}

impl Reader {
    pub(crate) fn place(&self, order: Order<'_>) -> Result<Placed, Error> {
        let fresh = Scattered::new(entropy::fresh()?);
        let (sender, reply) = oneshot::channel();
        let request = Request {
            digest: issue::join(&issue::request_digest(order.nonce, order.key), &fresh),
            key: order.key.map(<[u8]>::to_vec),
            reach: order.reach,
            reply: sender,
        };
        self.orders.lock().push(request);
        let is_heard = self.bell.ring();
        is_heard
            .then_some(Placed { fresh, reply })
            .ok_or(Error::Closed)
    }

    pub(super) fn serve_orders(&self) {
        let orders = std::mem::take(&mut *self.orders.lock());
        let mut orders = orders.into_iter();
        while orders.len() > 0 {
            let group = Vec::from_iter(orders.by_ref().take(MOST_AT_ONCE));
            let replies = (self.sign(&group))
                .unwrap_or_else(|error| group.iter().map(|_| Err(error.clone())).collect());
            for (request, reply) in group.into_iter().zip(replies) {
                // Nobody waits for a dropped future.
                let _ = request.reply.send(reply);
            }
            self.serve_waiting();
        }
    }

    /// Damage to the map fails only the requests that meet it.
    fn sign(&self, group: &[Request]) -> Result<Vec<Result<Reply, Error>>, Error> {
        let (nonce, paths) = issue::share(&Vec::from_iter(group.iter().map(|it| it.digest)));
        let mut line = self.line();
        let confirmed = line.confirm()?;
        let request = self.version().believed.sign_request(&nonce);
        let signature = line.call(|guest| Ok(Epoch::parse_signature(guest.call(&request)?)?))?;

        let version = self.version();
        drop(line);
        let (head, lineage) = (version.head(&confirmed)?, &version.lineage);
        let count = |request: &Request| lineage.count(request.reach, &head);
        let window = lineage.last(group.iter().map(count).max().unwrap_or(0));
        let reply = |(request, path): (&Request, _)| {
            let prove = |key: &Vec<u8>| version.pairs.prove(&confirmed, key);
            Ok(Reply {
                proof: request.key.as_ref().map(prove).transpose()?,
                parts: Parts {
                    head,
                    path,
                    signature,
                    line: Arc::clone(&lineage.evidence),
                    earlier: Vec::new(),
                },
                window: Arc::clone(&window),
                count: count(request),
            })
        };
        Ok(group.iter().zip(paths).map(reply).collect())
    }
}
