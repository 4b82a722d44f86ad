//! The asynchronous handle.

use futures_lite::StreamExt;
use futures_lite::future::{block_on, poll_once};
use kvsev::{AsyncStore, Batch, Error, Store};

use crate::support::{in_time, simulated, text};

#[test]
fn a_future_that_is_never_polled_writes_nothing_and_the_async_forms_still_do() {
    let store = AsyncStore::from(simulated());
    block_on(store.insert("kept", "old")).unwrap();
    drop(store.insert("kept", "new"));
    drop((
        store.remove("kept"),
        store.remove_range(..),
        store.remove_prefix(""),
        store.clear(),
    ));
    drop((
        store.commit(Batch::from_iter([("kept", "new")])),
        store.load([("kept", "new")]),
    ));
    drop(store.compare_and_swap("kept", Some(b"old"), None));
    drop(store.transaction(|tx| tx.remove_range(..)));
    drop(store.clone().close());
    drop(store.blocking().insert_async("eager", "queued"));
    block_on(store.flush()).unwrap();
    assert_eq!(text(store.blocking(), "kept").unwrap(), "old");
    assert_eq!(text(store.blocking(), "eager").unwrap(), "queued");
}

async fn use_every_verb() -> Result<(), Error> {
    let store = Store::builder().simulated().build_async().await?;
    let pair = |n: u8| Some((vec![n], vec![n]));
    assert_eq!(store.load((0..100).map(|n: u8| ([n], [n]))).await?, 100);
    let view = store.view().await?;
    assert_eq!(store.remove_range([10]..).await?, 90);
    assert_eq!(store.remove_prefix([0]).await?, 1);
    store.remove([1]).await?;
    assert!(store.compare_and_swap([2], None, None).await?.is_err());

    assert_eq!(store.get_many(&[[1], [2]]).await?, [None, Some(vec![2])]);
    assert!(store.contains_key([2]).await? && !store.contains_key([1]).await?);
    assert_eq!(
        [store.first().await?, store.last().await?],
        [pair(2), pair(9)]
    );
    assert_eq!(
        [view.first().await?, view.last().await?],
        [pair(0), pair(99)]
    );
    assert_eq!([store.len().await?, view.len().await?], [8, 100]);
    assert!(view.contains_key([1]).await? && view.get([1]).await? == Some(vec![1]));
    let keys: Vec<_> = view.range([50]..).rev().keys().try_collect().await?;
    assert!(keys.into_iter().eq((50..100).rev().map(|n| vec![n])));
    assert_eq!(store.scan_prefix([3]).next().await.transpose()?, pair(3));

    let (head, proof) = store.prove([2]).await?;
    assert_eq!((head, vec![proof]), store.prove_many(&[[2]]).await?);
    assert_eq!(
        store.prove_range(..).await?,
        store.blocking().prove_range(..)?
    );
    assert_eq!(
        (head, store.scrub().await?.sound_pairs),
        (store.head().await?, 8)
    );
    assert_eq!(store.stats().await.renewals, head.epoch());
    store.clear().await?;
    assert!(store.is_empty().await? && !view.is_empty().await?);
    assert_eq!(store.close().await?.epoch(), head.epoch() + 1);
    Ok(())
}

#[test]
fn its_verbs_do_what_the_stores_do_and_can_move_between_threads() {
    let future = use_every_verb();
    std::thread::spawn(|| block_on(future))
        .join()
        .unwrap()
        .unwrap();
}

#[test]
fn no_read_blocks_while_a_writer_has_the_version() {
    in_time(|| {
        let store = AsyncStore::from(simulated());
        block_on(store.insert("key", "value")).unwrap();
        let view = block_on(store.view()).unwrap();
        let (mut get, mut scan, mut stats) = (
            Box::pin(view.get("key")),
            view.iter(),
            Box::pin(store.stats()),
        );
        let (locked, is_locked) = std::sync::mpsc::channel();
        let (polled, is_polled) = std::sync::mpsc::channel::<()>();
        let blocking = store.blocking();
        std::thread::scope(|scope| {
            scope.spawn(move || blocking.danger_tamper(|_, _| (locked.send(()), is_polled.recv())));
            is_locked.recv().unwrap();
            assert!(
                block_on(poll_once(&mut get)).is_none()
                    && block_on(poll_once(&mut stats)).is_none()
            );
            assert!(block_on(poll_once(scan.next())).is_none());
            drop(polled);
            assert_eq!(block_on(get).unwrap().unwrap(), b"value");
            assert_eq!(block_on(scan.next()).unwrap().unwrap().1, b"value");
        });
    });
}
