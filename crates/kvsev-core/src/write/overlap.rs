//! How much of a new value a log can leave out, since the version before has it.

use kvsev_tree::Root;

use crate::read::Pairs;

/// Values are compared in whole blocks, so that a record's size does not tell at which byte they part.
pub const OVERLAP_BLOCK: usize = 4 << 10;

impl Pairs {
    /// How many bytes `new` begins with that `key`'s value under `root` begins with too.
    ///
    /// It is 0 if that value is damaged, or if too little is shared to be worth reading it. `root`
    /// is that of the head which the record follows, so nobody need confirm it.
    pub fn overlap(&self, root: Root, key: &[u8], new: &[u8]) -> usize {
        let verified = || {
            worthwhile_overlap(self.hints().find(key)?.value, new)?;
            let old = self.0.get(key).ok()?.confirm(&root).ok()??;
            worthwhile_overlap(&old, new)
        };
        verified().unwrap_or(0)
    }
}

/// Writing and replaying both read all of `old`, so at least half of its blocks must stay.
fn worthwhile_overlap(old: &[u8], new: &[u8]) -> Option<usize> {
    let [old, new] = [old, new].map(|value| value.as_chunks::<OVERLAP_BLOCK>().0);
    let same = old.iter().zip(new).take_while(|(a, b)| a == b).count();
    (same > 0 && 2 * same >= old.len()).then_some(same * OVERLAP_BLOCK)
}
