//! The bank's requests. None blocks a thread, and those that wait together share one renewal.
//!
//! A transaction that returns an error writes nothing, so money is never half moved.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use kvsev::typed::Map;
use kvsev::{AsyncStore, Transaction};
use serde::Deserialize;

use crate::problem::Problem;

type Result<T> = std::result::Result<T, Problem>;

const BALANCES: Map<String, u64> = Map::new("balances");
/// What each unspent token is worth.
const TOKENS: Map<String, u64> = Map::new("tokens");

pub(crate) fn router(store: AsyncStore) -> Router {
    Router::new()
        .route("/accounts", post(open))
        .route("/accounts/{name}", get(balance))
        .route("/total", get(total))
        .route("/transfers", post(transfer))
        .route("/tokens", post(issue))
        .route("/tokens/{token}", post(redeem))
        .with_state(store)
}

#[derive(Deserialize)]
struct Open {
    name: String,
    balance: u64,
}

async fn open(State(store): State<AsyncStore>, Json(open): Json<Open>) -> Result<StatusCode> {
    let open = store.transaction(move |tx| {
        if BALANCES.get_in(tx, &open.name)?.is_some() {
            return Err(Problem::AccountExists);
        }
        BALANCES.insert_in(tx, &open.name, &open.balance)?;
        Ok(StatusCode::CREATED)
    });
    open.await
}

async fn balance(State(store): State<AsyncStore>, Path(name): Path<String>) -> Result<Json<u64>> {
    let balance = BALANCES.on(&store).get(name).await?;
    balance.map(Json).ok_or(Problem::NoAccount)
}

/// All the money there is. One view serves both scans, so none is seen twice or missed as it moves.
async fn total(State(store): State<AsyncStore>) -> Result<Json<u128>> {
    let (view, mut total) = (store.view().await?, 0);
    for map in [BALANCES, TOKENS] {
        let mut pairs = map.on(&view).iter();
        while let Some(pair) = pairs.next().await {
            total += u128::from(pair?.1);
        }
    }
    Ok(Json(total))
}

#[derive(Deserialize)]
struct Transfer {
    from: String,
    to: String,
    amount: u64,
}

async fn transfer(State(store): State<AsyncStore>, Json(order): Json<Transfer>) -> Result<()> {
    let transfer = store.transaction(move |tx| {
        adjust(tx, &order.from, |old| old.checked_sub(order.amount))?;
        adjust(tx, &order.to, |old| old.checked_add(order.amount))
    });
    transfer.await
}

#[derive(Deserialize)]
struct Issue {
    from: String,
    amount: u64,
}

/// Moves money into a token, which its bearer can redeem once.
async fn issue(State(store): State<AsyncStore>, Json(order): Json<Issue>) -> Result<String> {
    let mut secret = [0; 16];
    getrandom::fill(&mut secret).map_err(|_| kvsev::Error::NoEntropy)?;
    let secret = hex::encode(secret);
    let issue = store.transaction(move |tx| {
        adjust(tx, &order.from, |old| old.checked_sub(order.amount))?;
        TOKENS.insert_in(tx, &secret, &order.amount)?;
        Ok(secret)
    });
    issue.await
}

#[derive(Deserialize)]
struct Redeem {
    to: String,
}

async fn redeem(
    State(store): State<AsyncStore>,
    Path(secret): Path<String>,
    Json(order): Json<Redeem>,
) -> Result<()> {
    let redeem = store.transaction(move |tx| {
        let worth = TOKENS.get_in(tx, &secret)?.ok_or(Problem::NoToken)?;
        TOKENS.remove_in(tx, &secret);
        adjust(tx, &order.to, |old| old.checked_add(worth))
    });
    redeem.await
}

fn adjust(tx: &mut Transaction, name: &str, change: impl Fn(u64) -> Option<u64>) -> Result<()> {
    let old = BALANCES.get_in(tx, name)?.ok_or(Problem::NoAccount)?;
    let new = change(old).ok_or(Problem::BalanceOutOfRange)?;
    Ok(BALANCES.insert_in(tx, name, &new)?)
}

#[cfg(test)]
mod tests {
    use axum::response::IntoResponse;
    use kvsev::Outcome;
    use kvsev::testing::{Kit, Memory, garble};

    use super::*;

    /// A bank in which "a" has 100 and "b" has 0.
    async fn bank(kit: &Kit) -> AsyncStore {
        let builder = kit.builder().directory("data");
        let store = builder.create_async().await.unwrap();
        BALANCES.on(&store).insert("a", &100).await.unwrap();
        BALANCES.on(&store).insert("b", &0).await.unwrap();
        store
    }

    /// The status of a transfer of 30 from "a" to "b".
    async fn pay(store: &AsyncStore) -> u16 {
        let (from, to, amount) = ("a".into(), "b".into(), 30);
        let answer = transfer(State(store.clone()), Json(Transfer { from, to, amount })).await;
        answer.into_response().status().as_u16()
    }

    async fn paid(store: &AsyncStore) -> u64 {
        BALANCES.on(store).get("b").await.unwrap().unwrap()
    }

    #[tokio::test]
    async fn damage_is_a_server_error_and_brings_no_money_back() {
        let store = bank(&Kit::new().unwrap()).await;
        let earlier = Memory::copy(store.blocking()).unwrap();
        assert_eq!(pay(&store).await, 200);
        earlier.put_back(store.blocking()).unwrap();
        assert_eq!(pay(&store).await, 500);
        store.repair().await.unwrap();
        assert_eq!(paid(&store).await, 30);

        garble(store.blocking(), BALANCES.stored_key("a")).unwrap();
        assert_eq!(total(State(store)).await.into_response().status(), 500);
    }

    #[tokio::test]
    async fn a_lost_auth_vm_or_another_copy_is_a_server_error() {
        let kit = Kit::with_witness().unwrap();
        let store = bank(&kit).await;
        kit.lose_auth_vm();
        assert_eq!(pay(&store).await, 503);
        kit.heal();
        assert_eq!(pay(&store).await, 200);
        kit.supersede().unwrap();
        assert_eq!(pay(&store).await, 500);
    }

    #[tokio::test]
    async fn an_indeterminate_transfer_is_neither_a_success_nor_a_failure() {
        for (outcome, expected) in [(Outcome::Applied, 60), (Outcome::NotApplied, 30)] {
            let kit = Kit::new().unwrap();
            let store = bank(&kit).await;
            kit.interrupt_next_write(store.blocking(), outcome).unwrap();
            assert_eq!([pay(&store).await, pay(&store).await], [202, 503]);
            kit.heal();
            assert_eq!(pay(&store).await, 200);
            assert_eq!(paid(&store).await, expected);
        }
    }

    #[tokio::test]
    async fn a_full_disk_or_a_closed_store_asks_for_another_try() {
        let kit = Kit::new().unwrap();
        let store = bank(&kit).await;
        kit.fill_disk();
        assert_eq!(pay(&store).await, 503);
        assert_eq!(paid(&store).await, 0);
        kit.heal();
        assert_eq!(pay(&store).await, 200);
        store.clone().close().await.unwrap();
        assert_eq!(pay(&store).await, 503);
    }
}
