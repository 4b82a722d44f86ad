//! Signatures that need not be checked again.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Authority;
use super::signed::{Fingerprint, Signed};

/// Remembers which issuer signed which object. That depends on no policy and no clock.
#[derive(Debug, Default)]
pub(crate) struct SignatureCache(Mutex<HashSet<(Fingerprint, Fingerprint)>>);

impl SignatureCache {
    const CAPACITY: usize = 16_384;

    pub(crate) fn signed(&self, issuer: &Authority, object: &Signed) -> bool {
        let link = (issuer.fingerprint, object.fingerprint);
        if self.links().contains(&link) {
            return true;
        }
        if !object.is_signed_by(&issuer.key) {
            return false;
        }
        let mut links = self.links();
        if links.len() >= Self::CAPACITY {
            links.clear();
        }
        links.insert(link);
        true
    }

    fn links(&self) -> MutexGuard<'_, HashSet<(Fingerprint, Fingerprint)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
