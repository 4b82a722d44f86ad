//! New credentials for a running daemon, whose front can open no file.

use std::io;

use super::{Credentials, Daemon, Keeper, Peer};

impl Daemon {
    /// Reads the file of [`Backing::credentials`](super::Backing::credentials) for all later
    /// handshakes. Guests and open connections stay, and so do the old credentials if the new are
    /// unusable. The audit log gets the outcome.
    ///
    /// As at a start, the certificate's dates are left for clients to check. Clients open new
    /// connections at any time, so under a new authority each needs a new file too.
    pub fn reload_credentials(&self, keeper: &Keeper) {
        let read = |file| Credentials::from_file(file).map_err(io::Error::other);
        let (event, detail) = match keeper.open_credentials().and_then(read) {
            Ok(credentials) => {
                let key = Peer::with_key(credentials.public_key());
                self.gate.tls.replace_credentials(credentials);
                ("reloaded", format!("new connections are shown {key}"))
            }
            Err(why) => (
                "not-reloaded",
                format!("the old credentials stay in use: {why}"),
            ),
        };
        let audit = &self.gate.clients.audit;
        audit.record_unrationed("daemon", event, &[detail]);
    }
}
