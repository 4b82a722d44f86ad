//! A durable store beside redb, which checks nothing against a root. Both sync each commit.
//!
//! redb has its defaults, and both lie on one disk.

use super::Session;
use super::row::{Target, published};

pub(super) const TARGETS: [Target; 5] = [
    published("redb-get", "Gets, times redb's"),
    published("redb-scan-100", "Scans of 100 pairs, times redb's"),
    published("redb-scan", "Scans of every pair, times redb's"),
    published(
        "redb-update",
        "Read-modify-writes on one thread, times redb's",
    ),
    published("redb-update-64", "The same on 64 threads"),
];

#[cfg(not(feature = "peers"))]
pub(super) fn compare(_: &mut Session) -> anyhow::Result<()> {
    anyhow::bail!("these rows need the feature `peers`")
}

#[cfg(feature = "peers")]
pub(super) use self::measured::compare;

#[cfg(feature = "peers")]
mod measured {
    use std::hint::black_box;
    use std::thread;
    use std::time::{Duration, Instant};

    use anyhow::{Context, Result, ensure};
    use kvsev::Store;
    use kvsev_bench::figure;
    use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

    use super::super::durable::durable;
    use super::{Session, TARGETS};
    use crate::Workload;
    use crate::rounds::race;

    const TABLE: TableDefinition<&[u8], &[u8]> = TableDefinition::new("pairs");

    /// Each call is a transaction of its own, and gives owned bytes.
    trait Ordered: Sync {
        fn get(&self, key: &[u8]) -> Result<Vec<u8>>;
        /// Returns how many pairs there were.
        fn scan(&self, from: &[u8], most: usize) -> Result<usize>;
        fn update(&self, key: &[u8]) -> Result<()>;
    }

    fn changed(mut value: Vec<u8>) -> Vec<u8> {
        value[0] = value[0].wrapping_add(1);
        value
    }

    impl Ordered for Store {
        fn get(&self, key: &[u8]) -> Result<Vec<u8>> {
            Store::get(self, key)?.context("a key is missing")
        }

        fn scan(&self, from: &[u8], most: usize) -> Result<usize> {
            let mut pairs = self.range(from..).take(most);
            Ok(pairs.try_fold(0, |seen, pair| black_box(pair).map(|_| seen + 1))?)
        }

        fn update(&self, key: &[u8]) -> Result<()> {
            self.transaction(|tx| {
                let value = tx.get(key)?.context("a key is missing")?;
                tx.insert(key, changed(value));
                Ok(())
            })
        }
    }

    impl Ordered for Database {
        fn get(&self, key: &[u8]) -> Result<Vec<u8>> {
            let found = self.begin_read()?.open_table(TABLE)?.get(key)?;
            Ok(found.context("a key is missing")?.value().to_vec())
        }

        fn scan(&self, from: &[u8], most: usize) -> Result<usize> {
            let table = self.begin_read()?.open_table(TABLE)?;
            table.range(from..)?.take(most).try_fold(0, |seen, pair| {
                let (key, value) = pair?;
                black_box((key.value().to_vec(), value.value().to_vec()));
                Ok(seen + 1)
            })
        }

        fn update(&self, key: &[u8]) -> Result<()> {
            let transaction = self.begin_write()?;
            let mut table = transaction.open_table(TABLE)?;
            let value = table
                .get(key)?
                .context("a key is missing")?
                .value()
                .to_vec();
            table.insert(key, &changed(value)[..])?;
            drop(table);
            Ok(transaction.commit()?)
        }
    }

    /// The time of `count` operations of the row at this position, on each of its threads.
    fn time(
        map: &dyn Ordered,
        row: usize,
        (workload, pairs): (&mut Workload, usize),
        count: u64,
    ) -> Result<Duration> {
        let threads = if row == 4 { 64 } else { 1 };
        let work = Vec::from_iter((0..threads).map(|_| workload.reads(count)));
        let run = |(key, value): &crate::workload::Pair| {
            match row {
                0 => ensure!(map.get(key)? == value, "a value is wrong"),
                1 => ensure!(map.scan(key, 100)? > 0, "a scan missed its first key"),
                2 => ensure!(map.scan(&[], usize::MAX)? == pairs, "a scan missed pairs"),
                _ => map.update(key)?,
            }
            Ok(())
        };
        let start = Instant::now();
        thread::scope(|scope| {
            let all = Vec::from_iter(
                work.iter()
                    .map(|it| scope.spawn(|| it.iter().try_for_each(run))),
            );
            all.into_iter()
                .try_for_each(|it| it.join().ok().context("a thread panicked")?)
        })?;
        Ok(start.elapsed() / threads)
    }

    pub(in super::super) fn compare(session: &mut Session) -> Result<()> {
        let ((builder, _own), theirs) = (
            durable(session)?,
            tempfile::tempdir_in(&session.options.disk)?,
        );
        let (store, database) = (
            builder.create()?,
            Database::create(theirs.path().join("redb"))?,
        );
        let (mut workload, filling) = (Workload::new(session.pairs), database.begin_write()?);
        store.load(workload.pairs())?;
        store.snapshot()?;
        let mut table = filling.open_table(TABLE)?;
        (workload.pairs())
            .try_for_each(|(key, value)| table.insert(&key[..], &value[..]).map(drop))?;
        drop(table);
        filling.commit()?;

        let maps: [&dyn Ordered; 2] = [&store, &database];
        for (row, target) in TARGETS.into_iter().enumerate() {
            let times = race(session.rounds, session.turn, 2, |contender, count| {
                time(maps[contender], row, (&mut workload, session.pairs), count)
            })?;
            let [ours, theirs] = [0, 1].map(|it| figure(1e9 / times[it].median()));
            let detail = format!("{ours} a second, against {theirs}");
            session.report(target, times[1].over(&times[0]), detail);
        }
        Ok(())
    }
}
