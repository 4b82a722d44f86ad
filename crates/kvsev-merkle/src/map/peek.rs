//! A look at stored bytes that nothing checks.

use super::Map;

impl Map {
    /// What the value of `key` seems to be, if it has an allocation of its own. This is good for a
    /// hint, and for nothing else.
    #[doc(hidden)]
    pub fn peek_long_value(&self, key: &[u8]) -> Option<&[u8]> {
        let size = self.header().ok()?.counts.size;
        let mut slots = self.hashes.candidates(self.hashes.hash(key), size);
        let slot = slots.find(|&slot| self.records.peek_key(slot) == Some(key))?;
        Some(self.records.large_value(self.records.entry(slot)?)?)
    }
}
