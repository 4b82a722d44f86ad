//! Checks and takes a server's tier.

use std::sync::Arc;

use kvsev::Store;
use kvsev_tiering::TierInsides;
use kvsev_tiering::{Locator, Owner};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Holdings, Tier};
use crate::errands::Errands;
use crate::error::StartError;
use crate::item::Item;
use crate::stats::Stats;
use crate::tier_file::TierFile;

/// A tier whose file is as it was found.
pub(in crate::cache) struct Unopened {
    config: TierFile,
    file: kvsev_tiering::Tier,
    holdings: Holdings,
}

impl Unopened {
    pub(in crate::cache) fn new(config: &TierFile) -> Result<Self, StartError> {
        Ok(Self {
            file: config.find()?,
            config: config.clone(),
            holdings: Holdings::default(),
        })
    }

    pub(in crate::cache) fn claim(
        &mut self,
        key: &[u8],
        locator: Locator,
    ) -> Result<(), StartError> {
        self.file.claim(&locator).map_err(self.config.blame())?;
        self.holdings.values.insert(key.into(), [locator].into());
        Ok(())
    }

    pub(in crate::cache) fn check(&self, owner: Option<&Owner>) -> Result<(), StartError> {
        self.file.check(owner).map_err(self.config.blame())
    }

    pub(in crate::cache) fn open(
        self,
        store: &Store,
        stats: Arc<Stats>,
        errands: Errands,
    ) -> Result<Arc<Tier>, StartError> {
        let file = self.file.serve(Some(store), Item::locator_in);
        Ok(Arc::new(Tier {
            file: file.map_err(self.config.blame())?,
            item_size: self.config.item_size,
            holdings: Mutex::new(self.holdings),
            has_work: Notify::new(),
            stats,
            errands,
        }))
    }
}
