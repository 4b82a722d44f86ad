//! Has the Auth VM sign its head. One signature serves all requests that wait.
//!
//! A request and its answer rest in memory. So each caller mixes a fresh value of its own into what
//! is signed, puts the receipt together itself, and checks it before it hands it out.

use std::sync::Arc;

use auth_protocol::owner::Epoch;
use kvsev_tree::Proof;
use kvsev_wire::issue::{self, Digest, Parts};

use super::Reader;
use crate::entropy;
use crate::error::Error;
use crate::head::Earlier;
use crate::scatter::Scattered;

/// Keeps a flood of requests from holding off a renewal.
const MOST_AT_ONCE: usize = 1024;

pub(super) struct Order {
    digest: Digest,
    /// The key to prove under the signed head, if any.
    key: Option<Vec<u8>>,
    since: Option<u64>,
    reply: oneshot::Sender<Result<Reply, Error>>,
}

/// The parts lack their earlier heads, of which a group has one copy.
type Reply = (Parts, Option<Proof>, Arc<Earlier>);

impl Reader {
    /// An answer that its caller has still to check. Its earlier heads reach back to `since`.
    pub(crate) async fn signed(
        &self,
        nonce: &[u8; 32],
        key: Option<&[u8]>,
        since: Option<u64>,
    ) -> Result<(Parts, Option<Proof>), Error> {
        let (fresh, (reply, replied)) = (Scattered::new(entropy::fresh()?), oneshot::channel());
        let order = Order {
            digest: issue::join(&issue::request_digest(nonce, key), &fresh),
            key: key.map(<[u8]>::to_vec),
            since,
            reply,
        };
        self.orders.lock().push(order);
        self.bell.ring().then_some(()).ok_or(Error::Closed)?;
        let (mut parts, proof, window) = replied.await.map_err(|_| Error::Closed)??;
        // The signature then holds only if it was made after `fresh` was drawn.
        parts.path.insert(0, *fresh);
        parts.earlier = window.last(window.count(since, &parts.head)).collect();
        Ok((parts, proof))
    }

    pub(super) fn serve_orders(&self) {
        let mut orders = std::mem::take(&mut *self.orders.lock()).into_iter();
        while orders.len() > 0 {
            let group = Vec::from_iter(orders.by_ref().take(MOST_AT_ONCE));
            let replies = (self.sign(&group)).unwrap_or_else(|error| vec![Err(error); group.len()]);
            for (order, reply) in group.into_iter().zip(replies) {
                // Nobody waits for a dropped future.
                let _ = order.reply.send(reply);
            }
            self.serve_waiting();
        }
    }

    /// Damage to the map fails only the requests that meet it.
    fn sign(&self, group: &[Order]) -> Result<Vec<Result<Reply, Error>>, Error> {
        let (nonce, paths) = issue::share(&Vec::from_iter(group.iter().map(|it| it.digest)));
        let mut line = self.line();
        let confirmed = line.confirm()?;
        let request = self.version().believed.sign_request(&nonce);
        let signature = line.call(|guest| Ok(Epoch::parse_signature(guest.call(&request)?)?))?;

        let version = self.version();
        drop(line);
        let (head, earlier) = (version.head(&confirmed)?, &version.earlier);
        let wanted = group.iter().map(|order| earlier.count(order.since, &head));
        let window = Arc::new(Earlier(earlier.last(wanted.max().unwrap_or(0)).collect()));
        let reply = |(order, path): (&Order, _)| {
            let prove = |key: &Vec<u8>| version.pairs.prove(&confirmed, key);
            let proof = order.key.as_ref().map(prove).transpose()?;
            let parts = Parts {
                head,
                path,
                signature,
                line: Arc::clone(&version.attested.evidence),
                earlier: Vec::new(),
            };
            Ok((parts, proof, Arc::clone(&window)))
        };
        Ok(group.iter().zip(paths).map(reply).collect())
    }
}
