//! What a transaction must get through although it writes nothing.
//!
//! If it succeeded where a write would fail, its success alone would tell which branch it took. So
//! the disk and the witness each do a write's work, and the host must have given a successor.
//! No epoch begins, so kept heads stay good.

use kvsev_core::lease::Leases;

use super::sealer::Sealer;
use crate::entropy;
use crate::error::Error;

/// Every transaction needs the disk to take this many bytes, however few it writes.
pub(super) const ALLOWANCE: usize = 16 << 10;

impl Sealer {
    pub(super) fn rehearse(&mut self) -> Result<(), Error> {
        self.await_successor();
        if let Some(Err(cause)) = &self.successor {
            return Err(self.explain_no_successor(cause.clone()));
        }
        // A store whose memory was rolled back would write over later records.
        let head = self.reader.head()?;
        if let Some(durable) = &self.durable {
            durable.log(|journal| journal.rehearse(&head, ALLOWANCE, true))?;
        }
        let Some(witness) = &self.reader.witness else {
            return Ok(());
        };
        let rules = self.reader.version().believed.rules();
        let mark = (rules.map_or(Leases::Remote, |it| it.leases)).stamp(entropy::fresh()?);
        witness.turn().rehearse(head, mark)
    }
}
