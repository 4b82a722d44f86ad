//! The lock on the version, which futures wait for without blocking.

use std::ops::{Deref, DerefMut};
use std::sync::{PoisonError, TryLockError};

use crossbeam_utils::sync::{ShardedLockReadGuard, ShardedLockWriteGuard};
use event_listener::Event;

use super::Reader;
use crate::version::Version;

/// The fields are dropped in order, so futures wake after the lock is free.
pub(crate) struct Exclusive<'a> {
    version: ShardedLockWriteGuard<'a, Version>,
    _waking: Waking<'a>,
}

struct Waking<'a>(&'a Event);

impl Drop for Waking<'_> {
    fn drop(&mut self) {
        self.0.notify(usize::MAX);
    }
}

impl Deref for Exclusive<'_> {
    type Target = Version;

    fn deref(&self) -> &Version {
        &self.version
    }
}

impl DerefMut for Exclusive<'_> {
    fn deref_mut(&mut self) -> &mut Version {
        &mut self.version
    }
}

impl Reader {
    /// The version, which nothing confirms. Whoever holds it must not read.
    #[inline]
    pub(crate) fn version(&self) -> ShardedLockReadGuard<'_, Version> {
        self.version.read().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub(crate) fn try_version(&self) -> Option<ShardedLockReadGuard<'_, Version>> {
        match self.version.try_read() {
            Ok(version) => Some(version),
            Err(TryLockError::Poisoned(version)) => Some(version.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// Calls `look` with the [`version`](Self::version), once no commit has that.
    pub(crate) async fn when_free<T>(&self, look: impl FnOnce(&Version) -> T) -> T {
        let mut listener = None;
        loop {
            if let Some(version) = self.try_version() {
                return look(&version);
            }
            match listener.take() {
                None => listener = Some(self.freed.listen()),
                Some(listener) => listener.await,
            }
        }
    }

    pub(crate) fn version_mut(&self) -> Exclusive<'_> {
        let version = self.version.write().unwrap_or_else(PoisonError::into_inner);
        let _waking = Waking(&self.freed);
        Exclusive { version, _waking }
    }
}
