//! One version, kept readable while the store moves on.

use std::sync::Arc;
use std::thread;

use kvsev_core::read::{Held, Sight};
use kvsev_tree::Litter;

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

    pub(crate) fn look_in<T, E: Into<Error>>(
        &self,
        version: &Version,
        look: impl FnOnce(Sight<'_>) -> Result<T, E>,
    ) -> Result<T, Error> {
        look(version.pairs.at(&self.held).ok_or(Error::ViewExpired)?).map_err(E::into)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let is_large = |version: &Version| {
            version
                .pairs
                .at(&self.held)
                .is_some_and(|it| it.own_memory() >= WORTH_FREEING)
        };
        if self.reader.try_version().is_some_and(|it| is_large(&it)) && self.held.pin.release() {
            let reader = self.reader.clone();
            // The caller may be an executor. Without a thread, the next commit does it.
            let _ = thread::Builder::new()
                .name("kvsev-tidy".into())
                .spawn(move || {
                    let mut litter = Litter::default();
                    reader.version_mut().pairs.tidy(&mut litter);
                });
        }
    }
}
