//! LDK's blocking traits, which wait for the asynchronous ones.

use lightning::io;
use lightning::util::persist::{
    KVStore, KVStoreSync, MigratableKVStore, MigratableKVStoreSync, PageToken, PaginatedKVStore,
    PaginatedKVStoreSync, PaginatedListResponse,
};
use pollster::block_on;

use crate::store::LdkStore;

impl KVStoreSync for LdkStore {
    fn read(&self, primary: &str, secondary: &str, key: &str) -> io::Result<Vec<u8>> {
        block_on(KVStore::read(self, primary, secondary, key))
    }

    fn write(&self, primary: &str, secondary: &str, key: &str, value: Vec<u8>) -> io::Result<()> {
        block_on(KVStore::write(self, primary, secondary, key, value))
    }

    fn remove(&self, primary: &str, secondary: &str, key: &str, lazy: bool) -> io::Result<()> {
        block_on(KVStore::remove(self, primary, secondary, key, lazy))
    }

    fn list(&self, primary: &str, secondary: &str) -> io::Result<Vec<String>> {
        block_on(KVStore::list(self, primary, secondary))
    }
}

impl PaginatedKVStoreSync for LdkStore {
    fn list_paginated(
        &self,
        primary: &str,
        secondary: &str,
        token: Option<PageToken>,
    ) -> io::Result<PaginatedListResponse> {
        let page = PaginatedKVStore::list_paginated(self, primary, secondary, token);
        block_on(page)
    }
}

impl MigratableKVStoreSync for LdkStore {
    fn list_all_keys(&self) -> io::Result<Vec<(String, String, String)>> {
        block_on(MigratableKVStore::list_all_keys(self))
    }
}
