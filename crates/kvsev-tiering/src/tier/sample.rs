//! Tells by its values whether a tier is its index's, where the header cannot: if it is of the first
//! release, or if its stamp is behind.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::entry::Locator;
use crate::error::OpenError;

const MOST: usize = 512;

/// Some of an index's values, evenly spread.
#[derive(Default)]
pub(super) struct Sample {
    values: Vec<Locator>,
    seen: u64,
    halvings: u32,
}

impl Sample {
    pub(super) fn offer(&mut self, locator: &Locator) {
        if self.seen.trailing_zeros() >= self.halvings {
            self.values.push(locator.clone());
        }
        self.seen += 1;
        if self.values.len() == MOST {
            self.values = self.values.drain(..).step_by(2).collect();
            self.halvings += 1;
        }
    }

    /// A little damage does not keep the true owner out.
    pub(super) fn check(&self, file: &File) -> Result<(), OpenError> {
        let lost = self.values.iter().filter(|it| !holds(file, it)).count();
        match lost > (self.values.len() / 64).max(1) {
            true => Err(OpenError::Outdated),
            false => Ok(()),
        }
    }
}

fn holds(file: &File, locator: &Locator) -> bool {
    let mut sealed = Vec::new();
    let is_there = locator.pieces.iter().all(|piece| {
        let start = sealed.len();
        sealed.resize(start + piece.len(), 0);
        (file.read_exact_at(&mut sealed[start..], piece.start())).is_ok()
    });
    is_there && locator.secret.opener().open(&mut sealed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_is_bounded_and_spans_the_whole_index() {
        let mut sample = Sample::default();
        for len in 0..3000 {
            let (secret, pieces) = (zerocopy::transmute!([0_u8; 24]), Default::default());
            sample.offer(&Locator {
                secret,
                len,
                pieces,
            });
        }
        assert!((sample.values.iter().map(|it| it.len)).eq((0..3000).step_by(8)));
    }
}
