//! What the parts of a read, a proof and a renewal cost. The groups named `kvm` need KVM.
//!
//! `cargo bench -p kvsev-merkle` times the map's reads and writes, and `cargo bench -p snp-verify`
//! the verification of a report.

// The map's kernels are private, so they are compiled here once more.
#[allow(dead_code, unused_imports)]
#[path = "../../crates/kvsev-tree/src/map/sha/mod.rs"]
mod sha;

use std::cell::LazyCell;
use std::hint::black_box;
use std::ops::Bound::{Excluded, Included};
use std::time::{Duration, SystemTime};

use criterion::{BatchSize, Criterion, Throughput};
use kvsev::{Platform, Policy, Store};
use kvsev_benches::line::{Line, STEPS};
use kvsev_benches::subject::Tree;
use kvsev_benches::{Subject, Workload};
use kvsev_merkle::PageLimit;
use kvsev_receipt::Checker;
use sha2::{Digest, Sha256};
use snp_host::LocalHost;

fn hashing(criterion: &mut Criterion) {
    const LEN: usize = 160;
    let mut message = [[0; 64]; sha::padded_blocks(LEN)];
    sha::pad(&mut message, LEN);
    let mut group = criterion.benchmark_group("hashing 160 bytes");
    group.throughput(Throughput::Elements(1));
    group.bench_function("sha2", |bencher| {
        bencher.iter(|| Sha256::digest(black_box(&message.as_flattened()[..LEN])));
    });
    for count in [1, 2, 8, sha::LANES] {
        group.throughput(Throughput::Elements(count as u64));
        group.bench_function(format!("{count} side by side"), |bencher| {
            let (messages, mut digests) = (vec![&message[..]; count], [[0; 32]; sha::LANES]);
            bencher.iter(|| sha::digest_group(black_box(&messages), black_box(&mut digests)));
        });
    }
}

fn proofs(criterion: &mut Criterion, pairs: usize) {
    const RANGE: usize = 100;
    let filled = LazyCell::new(|| {
        let (mut tree, workload) = (Tree::default(), Workload::new(pairs));
        tree.fill(&mut workload.pairs());
        let mut keys: Vec<_> = workload.pairs().map(|(key, _)| key).collect();
        keys.sort_unstable();
        (tree, keys)
    });
    let prove = |key: &[u8]| {
        filled
            .0
            .map
            .prove(key)
            .unwrap()
            .confirm(&filled.0.root)
            .unwrap()
    };
    // A long stride keeps successive paths apart.
    let mut places = (0..pairs - RANGE).cycle().step_by(7919);
    let mut next_range = || {
        let place = places.next().unwrap();
        (&filled.1[place][..], &filled.1[place + RANGE][..])
    };

    let mut group = criterion.benchmark_group("tree");
    for (name, key_len) in [("present", 16), ("absent", 15)] {
        group.bench_function(format!("prove, {name}"), |bencher| {
            bencher.iter_batched(|| &next_range().0[..key_len], prove, BatchSize::SmallInput);
        });
        group.bench_function(format!("check a proof, {name}"), |bencher| {
            let key = &next_range().0[..key_len];
            let proof = prove(key);
            bencher.iter(|| black_box(&proof).verify(&filled.0.root, key).unwrap());
        });
    }
    let prove_range = |(start, end)| {
        let proof = filled.0.map.prove_range(Included(start), Excluded(end));
        proof.unwrap().confirm(&filled.0.root).unwrap()
    };
    group.throughput(Throughput::Elements(RANGE as u64));
    group.bench_function("read a range", |bencher| {
        let limit = PageLimit {
            pairs: 2 * RANGE,
            bytes: 1 << 20,
        };
        let read = |(start, end)| {
            filled
                .0
                .map
                .range(Included(start), Excluded(end), limit)
                .unwrap()
        };
        bencher.iter_batched(&mut next_range, read, BatchSize::LargeInput);
    });
    group.bench_function("prove a range", |bencher| {
        bencher.iter_batched(&mut next_range, prove_range, BatchSize::LargeInput);
    });
    group.bench_function("check a range's proof", |bencher| {
        let (start, end) = next_range();
        let proof = prove_range((start, end));
        bencher.iter(|| {
            proof
                .verify(&filled.0.root, Included(start), Excluded(end))
                .unwrap()
        });
    });
}

fn auth_vm(criterion: &mut Criterion, name: &str, store: fn() -> Store, host: fn() -> LocalHost) {
    let store = LazyCell::new(store);
    let mut group = criterion.benchmark_group(name);
    group.bench_function("confirmation", |bencher| {
        let store = &*store;
        bencher.iter(|| store.head().unwrap());
    });
    group.bench_function("make a receipt", |bencher| {
        let store = &*store;
        store.insert("key", "value").unwrap();
        bencher.iter(|| store.receipt("key", [0; 32]).unwrap());
    });
    let mut line = None;
    for (step, name) in STEPS.into_iter().enumerate() {
        group.bench_function(format!("renewal, {name}"), |bencher| {
            let line = line.get_or_insert_with(|| Line::start(host()).unwrap());
            bencher.iter_custom(|count| (0..count).map(|_| line.renew().unwrap()[step]).sum());
        });
    }
}

fn receipt_check(criterion: &mut Criterion) {
    let store = Store::simulated().unwrap();
    let policy = Policy::standard()
        .danger()
        .trust_test_root_sha256(store.software_sp_pin().unwrap());
    let checker = Checker::new(store.head().unwrap().store_id()).policy(policy);
    store.insert("key", "value").unwrap();
    let (receipt, now) = (store.receipt("key", [0; 32]).unwrap(), SystemTime::now());
    criterion.bench_function("check a receipt of the software SP", |bencher| {
        bencher.iter(|| checker.check(&receipt, b"key", &[0; 32], now).unwrap());
    });
}

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .sample_size(20)
        .configure_from_args();
    let has = |flag| std::env::args_os().any(|arg| arg == flag);
    let measuring = has("--bench") && !has("--test");

    hashing(&mut criterion);
    proofs(&mut criterion, if measuring { 1_000_000 } else { 1000 });
    receipt_check(&mut criterion);
    let simulated_host = || {
        let payload = || Box::new(auth_protocol::AuthVm::new()) as _;
        LocalHost::simulated(auth_vm_kernel::IMAGE, payload).unwrap()
    };
    auth_vm(
        &mut criterion,
        "simulated",
        || Store::simulated().unwrap(),
        simulated_host,
    );
    let kvm_store = || Store::builder().require(Platform::Kvm).build().unwrap();
    auth_vm(&mut criterion, "kvm", kvm_store, || {
        LocalHost::kvm().unwrap()
    });
    criterion.final_summary();
}
