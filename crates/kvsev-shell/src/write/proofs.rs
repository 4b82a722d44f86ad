//! Proofs of what a transaction left. The store keeps only the current version, so the committer
//! makes them right after the seal.

use std::collections::HashSet;

use kvsev_tree::Proof;

use super::round::{Round, Wanted};
use crate::alarm::Alarm;
use crate::error::Error;
use crate::head::Head;

impl Round {
    /// Moves on to the parts that share the next seal, if any are left. None of them may change a
    /// key that an earlier one wants proved.
    pub(super) fn next_seal(&mut self) -> bool {
        let (mut wanted, mut proofs) = (HashSet::new(), self.proofs.iter().peekable());
        let (parts, start) = (self.draft.parts(), self.draft.sealing().end);
        let conflict = (start..parts.len()).find(|&at| {
            while let Some(earlier) = proofs.next_if(|one| one.part < at) {
                wanted.insert(&earlier.key[..]);
            }
            let writes = parts[at].applied().filter(|_| !wanted.is_empty());
            writes.is_some_and(|it| it.clears() || it.iter().any(|w| wanted.contains(w.key)))
        });
        self.draft.seal_up_to(conflict.unwrap_or(usize::MAX));
        !self.draft.sealing().is_empty()
    }

    /// Answers what the parts of the last seal want.
    pub(super) fn deliver_proofs(&mut self, alarm: &Alarm) {
        let end = self.draft.sealing().end;
        let later = (self.proofs).split_off(self.proofs.partition_point(|one| one.part < end));
        for Wanted { part, key, reply } in std::mem::replace(&mut self.proofs, later) {
            let failure = self.draft.parts().get(part).and_then(|it| it.failure());
            let proved = (failure.cloned()).map_or_else(|| alarm.watch(self.prove(&key)), Err);
            // Nobody waits for a dropped future.
            let _ = reply.send(proved);
        }
    }

    fn prove(&mut self, key: &[u8]) -> Result<(Head, Proof), Error> {
        let (reader, confirmed) = self.confirmed()?;
        reader.version().prove(confirmed, key)
    }
}
