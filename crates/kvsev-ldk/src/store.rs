//! The adapter, and LDK's asynchronous traits.

use kvsev::Store;
use lightning::io;
use lightning::util::persist::{
    KVStore, MigratableKVStore, PageToken, PaginatedKVStore, PaginatedListResponse,
};

use crate::error::Error;
use crate::layout::{Entry, Namespace, check_name};
use crate::{reads, writes};

/// The part of a [`Store`] that one node uses.
///
/// A write, and a removal that is not lazy, is done once it is sealed, whatever the store's
/// [`Acknowledge`](kvsev::Acknowledge). The futures need no particular runtime.
///
/// Writes and removals take effect in the order of their calls, even if their futures are polled in
/// another or dropped, and those that wait together share a renewal. The store's alarm callback
/// must leave them to another thread, as it must any write. A lazy removal is queued and returns at
/// once: a read may still find the key, and a crash or a failure may leave it. On a full disk,
/// removals go through.
///
/// A page has up to [`PAGE_KEYS`](crate::PAGE_KEYS) keys, with the newest first. An overwrite keeps
/// a key's place, and a key that is removed and written again is new. A token never expires, and
/// outlives its key and the process. Each page is read from the latest version, at a cost that does
/// not grow with the namespace. No listing reads a value.
#[derive(Clone, Debug)]
pub struct LdkStore {
    store: Store,
    prefix: String,
}

impl LdkStore {
    /// Takes the keys of `store` that begin with `ldk/`.
    pub fn new(store: Store) -> Self {
        Self {
            prefix: "ldk".into(),
            store,
        }
    }

    /// Takes the keys of `store` that begin with `prefix` and a `/`. LDK's rules for keys apply to it.
    ///
    /// So one store can hold a second node, or other data.
    pub fn with_prefix(store: Store, prefix: &str) -> Result<Self, Error> {
        check_name(prefix)?;
        Ok(Self {
            prefix: prefix.into(),
            ..Self::new(store)
        })
    }

    fn namespace(&self, primary: &str, secondary: &str) -> Result<Namespace, Error> {
        Namespace::new(&self.prefix, primary, secondary)
    }

    fn entry(&self, primary: &str, secondary: &str, key: &str) -> Result<Entry, Error> {
        self.namespace(primary, secondary)?.entry(key)
    }
}

impl KVStore for LdkStore {
    fn read(
        &self,
        primary: &str,
        secondary: &str,
        key: &str,
    ) -> impl Future<Output = io::Result<Vec<u8>>> + Send + 'static {
        let (store, entry) = (self.store.clone(), self.entry(primary, secondary, key));
        async { reads::read(store, entry?).await }
    }

    fn write(
        &self,
        primary: &str,
        secondary: &str,
        key: &str,
        value: Vec<u8>,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let entry = self.entry(primary, secondary, key);
        let queued = entry.map(|entry| writes::queue(&self.store, &entry, Some(&value), false));
        async { queued?.await }
    }

    fn remove(
        &self,
        primary: &str,
        secondary: &str,
        key: &str,
        lazy: bool,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let entry = self.entry(primary, secondary, key);
        let queued = entry.map(|entry| writes::queue(&self.store, &entry, None, lazy));
        async { queued?.await }
    }

    fn list(
        &self,
        primary: &str,
        secondary: &str,
    ) -> impl Future<Output = io::Result<Vec<String>>> + Send + 'static {
        let (store, namespace) = (self.store.clone(), self.namespace(primary, secondary));
        async { reads::list(store, namespace?).await }
    }
}

impl PaginatedKVStore for LdkStore {
    fn list_paginated(
        &self,
        primary: &str,
        secondary: &str,
        token: Option<PageToken>,
    ) -> impl Future<Output = io::Result<PaginatedListResponse>> + Send + 'static {
        let (store, namespace) = (self.store.clone(), self.namespace(primary, secondary));
        async { reads::page(store, namespace?, token).await }
    }
}

impl MigratableKVStore for LdkStore {
    fn list_all_keys(
        &self,
    ) -> impl Future<Output = io::Result<Vec<(String, String, String)>>> + Send + 'static {
        reads::list_all(self.store.clone(), self.prefix.clone())
    }
}
