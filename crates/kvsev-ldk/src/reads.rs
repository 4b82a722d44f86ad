//! Reads and listings. A listing scans the index or the order, and so meets no value.

use std::cmp::Reverse;
use std::ops::Bound;

use kvsev::{AsyncStore, Store};
use lightning::io::{self, ErrorKind};
use lightning::util::persist::{PageToken, PaginatedListResponse};

use crate::error::{Error, from_store};
use crate::layout::{Entry, Namespace, Place, whole_index};

/// The most keys in a page of a paginated listing.
pub const PAGE_KEYS: usize = 100;

pub(crate) async fn read(store: Store, entry: Entry) -> io::Result<Vec<u8>> {
    let value = store.get_async(entry.value_key()).await;
    value.map_err(from_store)?.ok_or(ErrorKind::NotFound.into())
}

/// Decodes each pair of the index whose key begins with `start`.
async fn scan_index<T>(
    store: Store,
    start: String,
    keep: fn(Entry, Place) -> T,
) -> io::Result<Vec<T>> {
    let (mut scan, mut found) = (AsyncStore::from(store).scan_prefix(start), Vec::new());
    while let Some(pair) = scan.next().await {
        let (key, place) = pair.map_err(from_store)?;
        let decoded = Entry::from_index_key(&key).zip(Place::decode(&place));
        let (entry, place) = decoded.ok_or(Error::ForeignPair)?;
        found.push(keep(entry, place));
    }
    Ok(found)
}

pub(crate) async fn list(store: Store, namespace: Namespace) -> io::Result<Vec<String>> {
    scan_index(store, namespace.index(), |entry, _| entry.key).await
}

/// The oldest come first, so that a migration keeps the order of creation.
pub(crate) async fn list_all(
    store: Store,
    prefix: String,
) -> io::Result<Vec<(String, String, String)>> {
    let names = |Entry { namespace, key }, place| {
        (
            Reverse(place),
            (namespace.primary, namespace.secondary, key),
        )
    };
    let mut found = scan_index(store, whole_index(&prefix), names).await?;
    found.sort_unstable_by_key(|&(place, _)| place);
    Ok(found.into_iter().map(|(_, names)| names).collect())
}

/// A token is the place of its page's last key. No other key ever gets that place.
pub(crate) async fn page(
    store: Store,
    namespace: Namespace,
    token: Option<PageToken>,
) -> io::Result<PaginatedListResponse> {
    let order = namespace.order();
    let start = match token.map(|token| Place::decode(token.as_str().as_bytes())) {
        Some(place) => Bound::Excluded(namespace.order_key(place.ok_or(Error::BadToken)?)),
        None => Bound::Included(order.clone()),
    };
    let end = Bound::Included(namespace.order_key(Place::FIRST));
    let mut scan = AsyncStore::from(store).range((start, end));

    let (mut keys, mut last, mut next_page_token) = (Vec::new(), None, None);
    while let Some(pair) = scan.next().await {
        let (order_key, key) = pair.map_err(from_store)?;
        if keys.len() == PAGE_KEYS {
            next_page_token = last.map(|place: Place| PageToken::new(place.encode()));
            break;
        }
        let place = order_key.get(order.len()..).and_then(Place::decode);
        last = Some(place.ok_or(Error::ForeignPair)?);
        keys.push(String::from_utf8(key).map_err(|_| Error::ForeignPair)?);
    }
    Ok(PaginatedListResponse {
        keys,
        next_page_token,
    })
}
