//! A vault's guests, and where one key lies among them.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::guest::Guest;
use crate::launcher::{Launcher, Recipe};

pub(crate) struct Guests {
    pub(crate) current: Arc<Guest>,
    pub(crate) earlier: Vec<Earlier>,
    pub(crate) launcher: Launcher,
}

/// Another image or guest policy, whose guest holds the keys that were wrapped under it.
pub(crate) struct Earlier {
    pub(crate) recipe: Recipe,
    pub(crate) guest: Mutex<Option<Arc<Guest>>>,
}

/// Names a key, and keeps its vault running.
pub(crate) struct Held {
    pub(crate) guest: Arc<Guest>,
    pub(crate) vault: Arc<Guests>,
    pub(crate) handle: u64,
}
