//! Gives back the slots that a store without files no longer uses.

use kvsev_core::write::{Bulletin, Repack};

use super::round::Round;
use super::sealer::Sealer;
use crate::error::Error;

impl Sealer {
    /// Seals the same pairs in a new map. That comes before any write of `round`.
    pub(super) fn repack(&mut self, round: &mut Round) -> Result<(), Error> {
        // No log record says this, so the files would no longer lead to the root.
        if self.durable.is_some() {
            return Ok(());
        }
        let (reader, under) = round.confirmed()?;
        let mut repack = Repack::default();
        // The lock is taken for each page, since readers queue behind whoever waits to tidy.
        while repack.copy_page(&reader.version().pairs, under)? {}
        let change = repack.finish(&reader.version().pairs, under)?;

        let mut crossing = self.prepare(change, 0)?;
        crossing.bulletin = Some(Bulletin::default());
        let outcome = crossing.advance(&self.reader, |_| Ok(()));
        self.conclude(crossing, None, outcome)
    }
}
