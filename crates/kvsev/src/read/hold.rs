//! One version, kept readable while the store moves on.

use std::sync::Arc;

use kvsev_core::read::{Held, Sight};
use kvsev_merkle::Litter;

use super::Reader;
use crate::error::Error;
use crate::version::Version;

/// Less than this can wait for the next commit to free it.
const WORTH_FREEING: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct Hold {
    pub(crate) held: Held,
    pub(crate) reader: Arc<Reader>,
}

impl Hold {
    pub(crate) fn look<T, E: Into<Error>>(
        &self,
        look: impl FnOnce(Sight<'_>) -> Result<T, E>,
    ) -> Result<T, Error> {
        self.look_in(&self.reader.version(), look)
    }

    pub(crate) async fn look_async<T, E: Into<Error>>(
        &self,
        look: impl FnOnce(Sight<'_>) -> Result<T, E>,
    ) -> Result<T, Error> {
        (self.reader.when_free(|version| self.look_in(version, look))).await
    }

    fn look_in<T, E: Into<Error>>(
        &self,
        version: &Version,
        look: impl FnOnce(Sight<'_>) -> Result<T, E>,
    ) -> Result<T, Error> {
        look(version.pairs.at(&self.held).ok_or(Error::ViewExpired)?).map_err(E::into)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let (reader, mut litter) = (&self.reader, Litter::default());
        if self.held.pin.release()
            && (reader.try_version()).is_some_and(|it| it.pairs.pinned_memory() >= WORTH_FREEING)
            && let Some(mut version) = reader.try_version_mut()
        {
            version.pairs.tidy(&mut litter);
        }
    }
}
