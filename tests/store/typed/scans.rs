//! A typed map's verbs in transactions, views and futures.

use std::time::Duration;

use futures_lite::StreamExt;
use futures_lite::future::block_on;
use kvsev::typed::Map;
use kvsev::{AsyncStore, Error, Store};

use crate::support::simulated;

const TOKENS: Map<(String, u32), u64> = Map::new("tokens");
const WIDER: Map<(String, u64), u64> = Map::new("tokens");

fn key(user: &str, number: u32) -> (String, u32) {
    (user.into(), number)
}

fn filled() -> Store {
    let store = simulated();
    // On either side of the map.
    Map::<u8, u8>::new("a").insert(&store, 0, &0).unwrap();
    Map::<u8, u8>::new("zzzzzzzz")
        .insert(&store, 0, &0)
        .unwrap();
    for (user, number) in [("ada", 1), ("ada", 2), ("bob", 1)] {
        TOKENS
            .insert(&store, (user, number), &number.into())
            .unwrap();
    }
    store
}

#[test]
fn a_transaction_scans_over_its_own_writes_and_a_view_stays() -> Result<(), Error> {
    let store = filled();
    let (view, mut watch) = (store.view()?, store.watch(TOKENS.stored_prefix())?);
    store.transaction(|tx| {
        TOKENS.insert_in(tx, ("ada", 3), &3)?;
        assert_eq!(TOKENS.remove_range_in(tx, ..("ada", 2))?, 1);
        let keys: Result<Vec<_>, _> = TOKENS.scan_prefix_in(tx, ("ada",)).rev().keys().collect();
        assert_eq!(keys?, [key("ada", 3), key("ada", 2)]);
        assert_eq!(TOKENS.remove_prefix_in(tx, ("bob",))?, 1);
        assert_eq!(TOKENS.first_in(tx)?, Some((key("ada", 2), 2)));
        assert_eq!(TOKENS.last_in(tx)?, Some((key("ada", 3), 3)));
        assert_eq!(TOKENS.range_in(tx, ("ada", 3)..).count(), 1);
        assert!(
            TOKENS.contains_key_in(tx, ("ada", 3))? && !TOKENS.contains_key_in(tx, ("bob", 1))?
        );
        Ok::<_, Error>(())
    })?;
    let changes = TOKENS.decode_changes(&watch.next_timeout(Duration::ZERO)?.unwrap())?;
    assert_eq!(
        changes.writes,
        [
            (key("ada", 1), None),
            (key("ada", 3), Some(3)),
            (key("bob", 1), None)
        ]
    );

    assert_eq!(
        [TOKENS.first(&store)?, TOKENS.last(&store)?],
        [2, 3].map(|n| Some((key("ada", n), n.into())))
    );
    assert!(TOKENS.contains_key(&store, ("ada", 3))? && !TOKENS.contains_key(&store, ("ada", 1))?);
    assert_eq!(TOKENS.remove_range(&store, ("ada", 3)..)?, 1);
    assert_eq!(
        (TOKENS.remove_prefix(&store, ("ada",))?, store.len()?),
        (1, 2)
    );

    let then = TOKENS.on(&view);
    assert_eq!(
        (then.get(("ada", 1))?, then.contains_key(("ada", 3))?),
        (Some(1), false)
    );
    assert_eq!(
        [then.first()?, then.last()?],
        ["ada", "bob"].map(|it| Some((key(it, 1), 1)))
    );
    assert_eq!(
        [
            then.iter().count(),
            then.scan_prefix(("ada",)).count(),
            then.range(("b", 0)..).count()
        ],
        [3, 2, 1]
    );
    Ok(())
}

#[test]
fn the_async_forms_can_move_between_threads() {
    let store = AsyncStore::from(filled());
    let future = async move {
        let (tokens, view) = (TOKENS.on(&store), store.view().await?);
        drop(tokens.insert(("never", 0), &0));
        tokens.insert(("cat", 9), &9).await?;
        tokens.remove(("bob", 1)).await?;
        assert_eq!(tokens.remove_range(..("ada", 2)).await?, 1);
        let pairs: Vec<_> = tokens.iter().rev().try_collect().await?;
        assert_eq!(pairs, [(key("cat", 9), 9), (key("ada", 2), 2)]);
        assert_eq!(tokens.remove_prefix(("ada",)).await?, 1);
        assert_eq!(tokens.first().await?, tokens.last().await?);
        assert_eq!(
            (
                tokens.get(("cat", 9)).await?,
                tokens.contains_key(("bob", 1)).await?
            ),
            (Some(9), false)
        );
        assert_eq!(TOKENS.on(&view).get(("bob", 1)).await?, Some(1));
        assert_eq!(
            TOKENS.on(&view).scan_prefix(("ada",)).keys().count().await,
            2
        );
        Ok::<_, Error>(())
    };
    std::thread::spawn(|| block_on(future))
        .join()
        .unwrap()
        .unwrap();
}

#[test]
fn another_type_of_key_is_an_error_on_each_way_in() {
    let store = filled();
    let (view, lazy) = (store.view().unwrap(), AsyncStore::from(store.clone()));
    let lazy_view = block_on(lazy.view()).unwrap();
    let range = ("ada", 5)..("ada", 9);
    let outcomes = [
        WIDER.contains_key(&store, ("ada", 1)).map(drop),
        WIDER.last(&store).map(drop),
        WIDER.remove_range(&store, range.clone()).map(drop),
        WIDER.on(&view).get(("ada", 1)).map(drop),
        WIDER
            .on(&view)
            .range(range.clone())
            .keys()
            .next_back()
            .unwrap()
            .map(drop),
        store.transaction(|tx| WIDER.range_in(tx, range.clone()).next().unwrap().map(drop)),
        store.transaction(|tx| WIDER.contains_key_in(tx, ("ada", 1)).map(drop)),
        block_on(WIDER.on(&lazy).contains_key(("ada", 1))).map(drop),
        block_on(WIDER.on(&lazy).insert(("ada", 1), &1)),
        block_on(WIDER.on(&lazy).range(range.clone()).next())
            .unwrap()
            .map(drop),
        block_on(WIDER.on(&lazy_view).get(("ada", 1))).map(drop),
    ];
    for (nth, outcome) in outcomes.iter().enumerate() {
        assert!(
            matches!(outcome, Err(Error::Undecodable(_))),
            "{nth}: {outcome:?}"
        );
    }
    assert_eq!(store.len().unwrap(), 5);
}
