//! Receipts that are checked at once or in the background: our kin of the paper's asynchronous
//! verification.

use std::sync::mpsc;
use std::thread;
use std::time::SystemTime;

use anyhow::{Context, ensure};
use kvsev::{Policy, Receipt};
use kvsev_benches::Workload;
use kvsev_benches::rounds::alternate;
use kvsev_benches::servers::Timing;
use kvsev_receipt::Checker;

use crate::Options;
use crate::experiment::{Findings, host, rate, store_on};

const MODES: [&str; 3] = [
    "checked at once",
    "checked in the background",
    "no receipts",
];
const THREADS: [u64; 2] = [1, 4];
/// So few may wait that the rate is one that the checker keeps up with.
const BACKLOG: usize = 16;

/// Each thread alternates a write and a read with a receipt, which it checks itself or queues for
/// one other thread. The paper moves the check of each renewal's report to the background, but our
/// renewals have no report.
pub(crate) fn checking(options: &Options, timing: Timing) -> anyhow::Result<Findings> {
    let store = store_on(host(timing).kvm()?)?;
    let mut workload = Workload::new(options.pairs as usize / 10);
    store.load(workload.pairs())?;
    let pairs = workload.reads(10_000);
    let pair = |number: u64| anyhow::Ok(&pairs[usize::try_from(number)? % pairs.len()]);
    let nonce = |number: u64| std::array::from_fn(|place| number.to_le_bytes()[place % 8]);

    let pin = store.software_sp_pin().context("the SP is not software")?;
    let policy = Policy::standard().danger().trust_test_root_sha256(pin);
    let checker = Checker::new(store.head()?.store_id()).policy(policy);
    let check = |(number, receipt): (u64, Receipt)| {
        let (key, value) = pair(number)?;
        let verified = checker.check(&receipt, key, &nonce(number), SystemTime::now())?;
        ensure!(
            verified.value() == Some(value),
            "a receipt shows a wrong value"
        );
        Ok(())
    };

    // Half of the operations write, to keys that the reads leave alone.
    let run = |threads, take_receipt: &(dyn Fn(u64) -> anyhow::Result<()> + Sync)| {
        let pairs_a_second = rate(threads, options.turn(timing), |number| {
            store.insert([number.to_le_bytes()[0]], nonce(number).repeat(4))?;
            take_receipt(number)
        });
        anyhow::Ok(2.0 * pairs_a_second?)
    };
    let receipt = |number| anyhow::Ok((number, store.receipt(pair(number)?.0, nonce(number))?));
    let measure = |threads, mode| match mode {
        0 => run(threads, &|number| check(receipt(number)?)),
        1 => thread::scope(|scope| {
            let (sender, backlog) = mpsc::sync_channel(BACKLOG);
            let background = scope.spawn(|| backlog.into_iter().try_for_each(check));
            let rate = run(threads, &move |number| Ok(sender.send(receipt(number)?)?));
            background.join().ok().context("the checker panicked")??;
            rate
        }),
        _ => run(threads, &|number| {
            let (key, value) = pair(number)?;
            ensure!(
                store.get(key)?.as_deref() == Some(value),
                "a value is wrong"
            );
            Ok(())
        }),
    };

    let labels = ["threads", "operations a second, 50% reads"];
    let mut findings = Findings::new("Receipts", labels, THREADS);
    let race = |threads| {
        alternate(options.rounds.into(), MODES.len(), |mode| {
            measure(threads, mode)
        })
    };
    let [one, four] = [race(THREADS[0])?, race(THREADS[1])?];
    let what = "Throughput with checks in the background over that with checks at once";
    findings.headline(what, "5.7", four[1].over(&four[0]).median());
    for (mode, name) in MODES.into_iter().enumerate() {
        findings.line(name, [one[mode].median(), four[mode].median()]);
    }
    Ok(findings)
}
