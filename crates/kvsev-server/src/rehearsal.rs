//! Finds what would refuse a start before the store is opened, since opening takes it over from any
//! copy that is running.

use kvsev_shell::Contents;
use kvsev_tiering::TierInsides;

use crate::cache::Inventory;
use crate::clock::Clock;
use crate::config::Config;
use crate::endpoint::Endpoint;
use crate::error::StartError;
use crate::listener::try_binding;
use crate::tier_file::TierFile;
use crate::tls::Tls;

impl Config {
    /// Tries all that can refuse a start and needs no store: the settings, the TLS files, the
    /// addresses and the tier's path. It changes nothing.
    pub fn rehearse(&self) -> Result<(), StartError> {
        self.check()?;
        self.tls.clone().map(Tls::load).transpose()?;
        // They are held together, since two of them may clash.
        let mut sockets = Vec::new();
        for endpoint in (self.listen.iter().cloned()).chain(self.metrics.map(Endpoint::Tcp)) {
            sockets
                .push(try_binding(&endpoint).map_err(|error| StartError::Listen(endpoint, error))?);
        }
        let check = |tier: &TierFile| tier.find()?.check_kind().map_err(tier.blame());
        self.tier.iter().try_for_each(check)
    }

    /// Tries all that can refuse a start on a durable store with these pairs: that they are items,
    /// that they fit, and that the tier is theirs. It changes nothing.
    pub fn admit(&self, contents: &Contents<'_>) -> Result<(), StartError> {
        Inventory::admit(contents, self, Clock::start().now())
    }
}
