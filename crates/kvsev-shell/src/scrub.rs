//! What a scrub reports.

use crate::annex::{self, Annex};
use crate::error::{Error, FileError};

/// A scrub lists keys up to about this many bytes.
const LISTED_BYTES: usize = 64 << 20;

/// What [`Store::scrub`](crate::Store::scrub) found.
#[derive(Clone, Default, PartialEq, Eq, derive_more::Debug)]
#[non_exhaustive]
pub struct Scrub {
    /// How many pairs were sound.
    pub sound_pairs: u64,
    /// The keys that cannot be read, in order. Past 64 MiB of them, the rest count as other damage.
    #[debug("{}", damaged_keys.len())]
    pub damaged_keys: Vec<Vec<u8>>,
    /// How many places in memory are damaged that no key names: a key that is garbled itself, a
    /// free slot, an entry of the ordered index, the kept heads.
    pub other_damage: u64,
    /// The first fault in a durable store's files, or its tier's if that would not be found again.
    pub damaged_file: Option<FileError>,
    #[debug(skip)]
    listed_bytes: usize,
}

impl Scrub {
    /// Whether nothing is damaged.
    pub fn is_clean(&self) -> bool {
        self.damaged_keys.is_empty() && self.other_damage == 0 && self.damaged_file.is_none()
    }

    pub(crate) fn list(&mut self, key: Vec<u8>) {
        self.listed_bytes += key.len() + size_of::<Vec<u8>>();
        match self.listed_bytes <= LISTED_BYTES {
            true => self.damaged_keys.push(key),
            false => self.other_damage += 1,
        }
    }

    /// Lists the keys whose values `annex` does not have.
    pub(crate) fn add_annex(
        &mut self,
        annex: &dyn Annex,
        pairs: impl Iterator<Item = Result<(Vec<u8>, Vec<u8>), Error>>,
    ) -> Result<(), Error> {
        let _held = annex.hold();
        for pair in pairs {
            let (key, value) = pair?;
            match annex.read(&value) {
                Ok(_) => {}
                Err(error) if annex.id().is_none() => return Err(annex::failure(error)),
                Err(_) => {
                    self.sound_pairs = self.sound_pairs.saturating_sub(1);
                    self.list(key);
                }
            }
        }
        self.damaged_keys.sort_unstable();
        Ok(())
    }
}
