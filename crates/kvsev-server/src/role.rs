//! What `/health` and `/metrics` are about: a primary, or a standby.

use std::fmt;
use std::sync::Arc;

use kvsev::Lag;
use parking_lot::Mutex;

use crate::shared::Shared;

#[derive(Clone)]
pub(crate) enum Role {
    Primary(Arc<Shared>),
    Standby(Arc<Status>),
}

/// The lag, once the store is read, and why the last step failed, if it did.
#[derive(Default)]
pub(crate) struct Status(pub(crate) Mutex<(Option<Lag>, Option<String>)>);

impl Status {
    pub(crate) fn lag(&self) -> Option<Lag> {
        self.0.lock().0.clone()
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (lag, trouble) = &*self.0.lock();
        match lag {
            Some(lag) => write!(f, "standby, {:.1} s behind", lag.time().as_secs_f64())?,
            None => f.write_str("starting, to be a standby")?,
        }
        trouble.iter().try_for_each(|why| write!(f, ": {why}"))
    }
}
