//! Whether the real store has leases, and which of their rules it lacks.

use std::sync::Arc;

use kvsev::{Builder, Store};
use kvsev_core::Check;

use super::store_on;
use crate::host::LabHost;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Leasing {
    /// The store's own choice. The lab's host is a stranger to it, so that must be to have none.
    ByDefault,
    /// The store is told to trust its counter.
    On,
    Without(Check),
    WithoutTakeoverWait,
}

impl Leasing {
    /// Only here does a store read a counter of the CPU's.
    pub(crate) const BEST: Self = match cfg!(all(target_arch = "x86_64", target_os = "linux")) {
        true => Self::On,
        false => Self::ByDefault,
    };

    /// A store on `host`, and on its counter. [`weaken`](Self::weaken) it once it has started.
    pub(crate) fn store_on(self, host: &LabHost) -> Builder {
        let counter = host.counter.clone();
        let builder = store_on(host).danger_counter(Arc::new(move || counter.read()));
        match self {
            Self::ByDefault => builder,
            Self::On | Self::Without(_) => builder.danger_trust_clock(),
            Self::WithoutTakeoverWait => builder.danger_trust_clock().danger_skip_takeover_wait(),
        }
    }

    pub(crate) fn weaken(self, store: Store) -> Store {
        if let Self::Without(check) = self {
            store.danger_tamper(|_, believed| believed.danger_without(check));
        }
        store
    }
}
