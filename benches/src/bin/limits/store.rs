//! The limits of the libraries, with simulated guests.

use std::fs;
use std::ops::Bound::Unbounded;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use futures_lite::future::{block_on, poll_once};
use kvsev::typed::Map;
use kvsev::{Batch, OwnerKey, Policy, Receipt, Store};
use kvsev_receipt::Checker;
use kvsev_tiered::{Tier, TieredStore};
use kvsev_vault::{Algorithm, ClientKey, Vault};

use crate::meter::Case;
use crate::{GIB, MIB, Trial, trial};

pub(crate) const TRIALS: &[Trial] = &[
    trial("key", (64 << 10, "bytes"), key).refused("key limit"),
    (trial("value", (GIB, "bytes"), value).refused("value limit")).cap_gib(5),
    (trial("durable-value", (GIB, "bytes"), durable_value).refused("value limit")).cap_gib(5),
    (trial("batch", (4 * GIB, "bytes"), batch).refused("batch limit")).cap_gib(5),
    trial("batch-writes", (1_000_000, "writes"), batch_writes),
    trial("transaction", (400_000, "keys"), transaction),
    trial("get-many", (400_000, "keys"), get_many),
    trial("futures", (200_000, "futures"), futures),
    (trial("queue", (1024, "writes of 1 MiB"), queue).refused("queue of writes")).cap_gib(2),
    trial("nesting", (255, "levels"), nesting).refused("nests over"),
    trial("range-pairs", (100_000, "pairs"), range_pairs).refused("limit of a proof"),
    trial("range-bytes", (64 * MIB, "bytes"), range_bytes).refused("limit of a proof"),
    trial("receipt-value", (GIB, "bytes"), receipt_value).cap_gib(6),
    trial("receipt-heads", (32_768, "epochs"), receipt_heads).refused("too far"),
    (trial("tiered-value", (GIB, "bytes"), tiered_value).refused("value limit")).cap_gib(5),
    trial("tier", (65_536, "values of 4 KiB"), tier).refused("tier is full"),
    trial("vault-keys", (1024, "keys"), vault_keys).refused("already holds"),
    trial("vault-data", (124 << 10, "bytes"), vault_data).refused("past the limit"),
];

const NONCE: [u8; 32] = [7; 32];

fn keys(count: usize) -> impl Iterator<Item = [u8; 8]> {
    (0..count as u64).map(u64::to_be_bytes)
}

fn started(case: &mut Case) -> Result<Store> {
    let store = Store::simulated()?;
    case.start()?;
    Ok(store)
}

fn ensure_len(found: Option<Vec<u8>>, len: usize) -> Result<()> {
    ensure!(found.context("it is absent")?.len() == len, "it changed");
    Ok(())
}

/// Keys that differ only at their ends are the dearest to order.
fn key(case: &mut Case) -> Result<()> {
    let (store, prefix) = (started(case)?, vec![b'k'; case.size - 8]);
    let long = || keys(1000).map(|end| [&prefix[..], &end].concat());
    store.commit(long().map(|key| (key, "v")).collect())?;
    long().try_for_each(|key| ensure_len(store.get(key)?, 1))?;
    store.range(..).try_for_each(|pair| Ok(pair.map(drop)?))
}

/// Writes and reads one value.
fn value(case: &mut Case) -> Result<()> {
    let store = started(case)?;
    store.insert("k", vec![0; case.size])?;
    ensure_len(store.get("k")?, case.size)
}

/// Writes one value, closes the store, opens it and reads.
fn durable_value(case: &mut Case) -> Result<()> {
    let builder = Store::builder().simulated().directory(case.path("data"));
    let builder = builder.owner_key(OwnerKey::generate()?);
    let store = builder.clone().create()?;
    case.start()?;
    store.insert("k", vec![0; case.size])?;
    let reopened = builder.expect_head(store.close()?).build()?;
    ensure_len(reopened.get("k")?, case.size)
}

/// Pairs with keys of 8 bytes, which count `size` bytes in all if each counts `extra` beside its value.
fn filling(size: usize, extra: usize, zeros: &[u8]) -> impl Iterator<Item = ([u8; 8], &[u8])> {
    let count = size.div_ceil(zeros.len());
    let lens = (0..count).map(move |n| (size + n) / count - extra);
    keys(count).zip(lens.map(|len| &zeros[..len]))
}

/// Commits values of 1 MiB. The limit counts each write's key, its value and 9 bytes.
fn batch(case: &mut Case) -> Result<()> {
    let (store, zeros) = (started(case)?, vec![0; MIB]);
    Ok(store.commit(filling(case.size, 8 + 9, &zeros).collect())?)
}

/// Inserts in one batch, and removes in another. Small writes take far more memory than the batch's
/// limit counts.
fn batch_writes(case: &mut Case) -> Result<()> {
    let (store, mut removals) = (started(case)?, Batch::new());
    store.commit(keys(case.size).map(|key| (key, key)).collect())?;
    keys(case.size).for_each(|key| removals.remove(key));
    Ok(store.commit(removals)?)
}

/// Reads, writes and reads each key.
fn transaction(case: &mut Case) -> Result<()> {
    started(case)?.transaction(|tx| {
        keys(case.size).try_for_each(|key| {
            ensure!(tx.get(key)?.is_none());
            tx.insert(key, key);
            ensure_len(tx.get(key)?, 8)
        })
    })
}

fn loaded<V: AsRef<[u8]>>(
    case: &mut Case,
    pairs: impl Iterator<Item = ([u8; 8], V)>,
) -> Result<Store> {
    let store = Store::simulated()?;
    store.load(pairs)?;
    case.start()?;
    Ok(store)
}

/// Reads every key in one call.
fn get_many(case: &mut Case) -> Result<()> {
    let store = loaded(case, keys(case.size).map(|key| (key, key)))?;
    let found = store.get_many(&Vec::from_iter(keys(case.size)))?;
    found.into_iter().try_for_each(|it| ensure_len(it, 8))
}

/// Nothing leaves the queue while a transaction has its turn, so only a refusal is ready then.
fn queue_all(case: &mut Case, value: &[u8]) -> Result<()> {
    let store = started(case)?;
    let queue = |key| {
        let mut write = store.insert_async(key, value);
        block_on(poll_once(&mut write)).transpose()?;
        Ok(write)
    };
    let size = case.size;
    // The closure's own thread would be refused.
    let queued: Result<Vec<_>> = store.transaction(|_| {
        let queued = std::thread::scope(|it| it.spawn(|| keys(size).map(queue).collect()).join());
        queued.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    (queued?.into_iter()).try_for_each(|write| Ok(block_on(write)?))
}

/// Queues small writes for one round.
fn futures(case: &mut Case) -> Result<()> {
    queue_all(case, b"v")
}

/// Queues large writes. The limit leaves out the futures that their caller holds, and what their
/// round will take to commit.
fn queue(case: &mut Case) -> Result<()> {
    queue_all(case, &vec![0; MIB])
}

/// Writes and reads a typed value.
fn nesting(case: &mut Case) -> Result<()> {
    #[derive(PartialEq, serde::Serialize, serde::Deserialize)]
    struct Nest(Vec<Nest>);
    let (store, map) = (started(case)?, Map::<u8, Nest>::new("m"));
    let nest = (1..case.size).fold(Nest(Vec::new()), |inner, _| Nest(vec![inner]));
    map.insert(&store, 0, &nest)?;
    let read = map.get(&store, 0).ok().flatten();
    ensure!(read == Some(nest), "it was written, and cannot be read");
    Ok(())
}

fn prove_all(store: &Store) -> Result<()> {
    let (head, proof) = store.prove_range(..)?;
    let pairs = proof.verify(&head.root(), Unbounded, Unbounded)?;
    ensure!(pairs.len() as u64 == store.len()?, "pairs are missing");
    Ok(())
}

/// Proves and checks a range.
fn range_pairs(case: &mut Case) -> Result<()> {
    prove_all(&loaded(case, keys(case.size).map(|key| (key, key)))?)
}

/// The same, with values of 1 MiB.
fn range_bytes(case: &mut Case) -> Result<()> {
    prove_all(&loaded(case, filling(case.size, 8, &vec![0; MIB]))?)
}

fn pin(store: &Store) -> Result<[u8; 32]> {
    store.software_sp_pin().context("no software SP")
}

/// Writes a value, makes a receipt, and runs `verify-receipt`.
fn receipt_value(case: &mut Case) -> Result<()> {
    let store = started(case)?;
    store.insert("k", vec![0; case.size])?;
    fs::write(case.path("receipt"), store.receipt("k", NONCE)?.encode())?;
    let id = hex::encode(store.head()?.store_id());
    let pin = hex::encode(pin(&store)?);
    drop(store);
    let words = format!(
        "verify-receipt receipt --store {id} --key k --nonce {} --danger-test-root-sha256 {pin}",
        hex::encode(NONCE)
    );
    Case::finish(&mut case.kvsev(&words))
}

/// Continues a head from so many epochs ago.
fn receipt_heads(case: &mut Case) -> Result<()> {
    let store = Store::simulated()?;
    let first = store.head()?;
    keys(case.size).try_for_each(|value| store.insert("k", value))?;
    case.start()?;
    let file = store.receipt_since("k", NONCE, first.epoch())?.encode();
    let policy = (Policy::standard().danger()).trust_test_root_sha256(pin(&store)?);
    let checker = Checker::new(first.store_id()).policy(policy).seen(first);
    checker.check(&Receipt::decode(&file)?, b"k", &NONCE, SystemTime::now())?;
    Ok(())
}

fn tiered(case: &mut Case, capacity: usize) -> Result<TieredStore> {
    let tier = Tier::file(case.path("tier"), capacity as u64)?;
    Ok(TieredStore::with_store_index(started(case)?, tier)?)
}

/// Writes and reads one value.
fn tiered_value(case: &mut Case) -> Result<()> {
    let store = tiered(case, 8 * GIB)?;
    store.insert("k", vec![0; case.size])?;
    ensure_len(store.get("k")?, case.size)
}

/// The tier has room for its header, and for just so many values with their tags.
///
/// It is filled, half is removed, and the rest is compacted.
fn tier(case: &mut Case) -> Result<()> {
    let store = tiered(case, 4096 + 65_536 * (4096 + 16))?;
    store.load(keys(case.size).map(|key| (key, [0; 4096])))?;
    store.remove_many(keys(case.size).step_by(2))?;
    Ok(store.compact()?)
}

fn vault(case: &mut Case) -> Result<Vault> {
    let vault = Vault::builder(&ClientKey::generate()?).simulated().start();
    case.start()?;
    Ok(vault?)
}

/// Generates and uses each key.
fn vault_keys(case: &mut Case) -> Result<()> {
    let vault = vault(case)?;
    let keys = (0..case.size).map(|_| vault.generate(Algorithm::HmacSha256));
    let keys: Vec<_> = keys.collect::<Result<_, _>>()?;
    (keys.iter()).try_for_each(|key| Ok(key.verify_mac(b"m", &key.mac(b"m")?)?))
}

/// Seals and opens one message over and over.
fn vault_data(case: &mut Case) -> Result<()> {
    let key = vault(case)?.generate(Algorithm::Aes256Gcm)?;
    let mut data = vec![0; case.size];
    (0..200).try_for_each(|_| {
        let seal = key.seal(b"", &mut data)?;
        Ok(key.open(b"", &mut data, &seal)?)
    })
}
