//! Lists lasting clients, and frees those that their owner or the operator names.

use std::{sync::Arc, time::Duration};

use snp_mailbox::{
    HostError,
    wire::{LastingClient, LastingName, MAX_KEPT},
};
use snp_transport::Deadline;

use super::{Client, Clients, Key};
use crate::{
    daemon::{Peer, session::Session},
    rules::refused,
};

/// After this long, the rest of a listing goes without its guests' replies.
const PATIENCE: Duration = Duration::from_secs(5);

impl Key {
    fn name(&self) -> LastingName {
        LastingName(std::array::from_fn(|index| self.token_digest[index]))
    }
}

impl Clients {
    /// Those that `peer` may see, in the order of their names, as many as one reply holds.
    pub(super) fn list(&self, peer: Peer, after: Option<LastingName>) -> Vec<LastingClient> {
        let state = self.state.lock();
        let mut found = Vec::from_iter(
            (state.clients.iter())
                .filter(|(key, it)| self.shows(peer, key, it) && Some(key.name()) > after)
                .map(|(key, client)| self.describe(key, client)),
        );
        drop(state);
        found.sort_by_key(|(client, _)| client.name);
        found.truncate(MAX_KEPT);
        self.with_replies(found)
    }

    /// Frees all of these, or none.
    pub(super) fn free(
        &self,
        peer: Peer,
        names: &[LastingName],
    ) -> Result<Vec<LastingClient>, HostError> {
        let mut state = self.state.lock();
        let is_named =
            |key: &Key, it: &Client| self.shows(peer, key, it) && names.contains(&key.name());
        let named = state.clients.iter().filter(|(key, it)| is_named(key, it));
        let found = Vec::from_iter(named.map(|(key, client)| self.describe(key, client)));
        for name in names {
            let mut found = found.iter().map(|(it, _)| it).filter(|it| it.name == *name);
            return Err(refused(match (found.next(), found.next()) {
                // Another peer's client gets the same words.
                (None, _) => format!("{peer} has no lasting client named {name}"),
                (_, Some(_)) => format!("{name} names more than one client"),
                (Some(it), _) if !it.is_in_use => continue,
                (Some(it), _) if it.idle.is_none() => format!("{name} is in use"),
                _ => format!(
                    "{name} may still be in use, until it has had no connection for {} s",
                    self.limits.reap_after.as_secs()
                ),
            }));
        }
        let freed = Vec::from_iter(state.clients.extract_if(|key, it| is_named(key, it)));
        // Asking guests and ending them takes time, which other clients should not wait for.
        drop(state);
        let records = Vec::from_iter(found.iter().map(|(it, _)| {
            let (name, owner, idle) = (it.name, &it.owner, it.idle.unwrap_or_default().as_secs());
            format!("lasting client {name} of {owner}, idle for {idle} s")
        }));
        match self.is_operator(peer) {
            true => self.audit.record_unrationed(peer, "freed", &records),
            false => self.audit.record_all(peer, "freed", &records),
        }
        let found = self.with_replies(found);
        drop(freed);
        Ok(found)
    }

    fn is_operator(&self, peer: Peer) -> bool {
        [0, self.user].map(Peer::User).contains(&peer)
    }

    fn shows(&self, peer: Peer, key: &Key, client: &Client) -> bool {
        key.lasting && (client.owner == peer || self.is_operator(peer))
    }

    fn describe(&self, key: &Key, client: &Client) -> (LastingClient, Arc<Session>) {
        let idle = (client.connections == 0).then(|| client.left.elapsed());
        // Over a network, a client that runs can be without a connection for a while.
        let is_local = matches!(client.owner, Peer::User(_));
        let is_in_use = idle.is_none_or(|idle| !is_local && idle < self.limits.reap_after);
        let mut described = LastingClient::new(key.name(), client.owner.to_string());
        described.guests = client.session.guest_count();
        (described.is_in_use, described.idle) = (is_in_use, idle);
        (described, Arc::clone(&client.session))
    }

    fn with_replies(&self, found: Vec<(LastingClient, Arc<Session>)>) -> Vec<LastingClient> {
        let deadline = Deadline::after(PATIENCE);
        let ask = |(mut client, session): (LastingClient, Arc<Session>)| {
            let inquiry = self.inquiry.as_ref().filter(|_| !deadline.left().is_zero());
            client.reply = inquiry.and_then(|it| session.inquire(&it.request));
            client
        };
        found.into_iter().map(ask).collect()
    }
}
