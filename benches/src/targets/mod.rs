//! Every speed target, measured in one run and printed as one table.
//!
//! Unless a row says otherwise, a store has random 16-byte keys and 128-byte values, keys are
//! chosen uniformly, the host is embedded, and writes are sealed. Nothing is pinned to a core, and
//! times are by the wall clock. Each value that is read is compared with the one written. A figure
//! is the median of the rounds' ratios, and its range is their least and greatest.

mod baseline;
mod daemon;
mod durable;
mod keys;
mod loading;
mod memcaslap;
mod peers;
mod reads;
mod redb;
mod row;
mod scans;
mod server;
mod size;
mod store;
mod tiered;
mod vault;
mod witness;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use clap::builder::PossibleValuesParser;
use kvsev::{Builder, Platform, Store};
use kvsev_bench::markdown;

use self::row::{Row, Target};
use crate::rounds::Samples;
use crate::{Subject, Workload};

/// Makes an empty authenticated map to compare with.
pub type Peer = fn() -> Box<dyn Subject>;

/// Rows that share what they build.
type Group = (&'static [Target], fn(&mut Session) -> anyhow::Result<()>);

/// Memory goes first, when the allocator holds nothing that another map has freed.
const GROUPS: [Group; 25] = [
    (&size::MEMORY, size::memory),
    (&[store::IDLE], store::idle),
    (&peers::TARGETS, peers::compare),
    (&reads::TARGETS, reads::compare),
    (&baseline::TARGETS, baseline::compare),
    (&witness::TARGETS, witness::compare),
    (&[store::RENEWALS], store::renewals),
    (&[daemon::RENEWALS], daemon::renewals),
    (&[store::THREADS], store::threads),
    (&[scans::REVERSE], scans::reverse),
    (&scans::BESIDE, scans::beside),
    (&redb::TARGETS, redb::compare),
    (&[tiered::GET], tiered::gets),
    (&vault::LARGE, vault::large_messages),
    (&vault::SMALL, vault::small_calls),
    (&[vault::DAEMON], vault::through_the_daemon),
    (&store::LARGE, store::large_values),
    (&keys::TARGETS, keys::compare),
    (&[size::GROWTH], size::growth),
    (&[durable::LOGGED], durable::logged),
    (&[durable::OPEN], durable::open),
    (&server::TARGETS, server::compare),
    (&server::LOADS, server::load),
    (&[scans::KEYS], scans::keys),
    (&[size::FORTY], size::forty_times),
];

/// Names for several rows at once.
const SETS: [(&str, &[Target]); 5] = [
    ("all-reads", &reads::TARGETS),
    ("all-baseline", &baseline::TARGETS),
    ("all-witness", &witness::TARGETS),
    ("all-beside", &scans::BESIDE),
    ("all-redb", &redb::TARGETS),
];

/// Measure KVSEV's speed targets, and print a Markdown table
///
/// The exit status is 0 if every row could be measured, whether or not it met its target.
#[derive(clap::Parser, Debug)]
#[command(name = "targets")]
pub struct Options {
    /// Measure only these rows
    #[arg(value_parser = row_names())]
    rows: Vec<String>,

    /// Leave these rows out
    #[arg(long, value_delimiter = ',', value_parser = row_names(), hide_possible_values = true)]
    skip: Vec<String>,

    /// The size of a store; the rows at other sizes scale with it
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(10_000..=100_000_000))]
    pairs: u32,

    /// Rounds to take the median of
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,

    /// Milliseconds in one turn of one map; a server's turn is four times as long
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u16).range(1..))]
    turn_ms: u16,

    /// Where durable stores keep their files; on a tmpfs, syncing costs nothing
    #[arg(long, default_value = "/var/tmp")]
    disk: PathBuf,

    /// The kvsev command
    #[arg(long, default_value = "kvsev")]
    kvsev: PathBuf,

    /// The kvsev command of commit 14082f9
    #[arg(long)]
    baseline: Option<PathBuf>,
}

fn row_names() -> PossibleValuesParser {
    let targets = GROUPS.iter().flat_map(|(targets, _)| *targets);
    PossibleValuesParser::new(
        targets
            .map(|target| target.name)
            .chain(SETS.map(|(name, _)| name)),
    )
}

/// A filled store, with the workload that it follows.
struct Filled {
    store: Store,
    workload: Workload,
}

impl Filled {
    fn new(pairs: usize) -> anyhow::Result<Self> {
        let store = Freshness::Leases.build(Store::builder())?;
        let workload = Workload::new(pairs);
        store.load(workload.pairs())?;
        Ok(Self { store, workload })
    }
}

fn kvm_store() -> Result<Store, kvsev::Error> {
    Store::builder().require(Platform::Kvm).build()
}

/// How a store's reads are confirmed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Freshness {
    Leases,
    Challenges,
}

impl Freshness {
    fn build(self, builder: Builder) -> anyhow::Result<Store> {
        self.expect_of(match self {
            Self::Leases => builder,
            Self::Challenges => builder.without_leases(),
        })
    }

    /// A store on KVM. No figure is published as leased if the store has turned leases off.
    fn expect_of(self, builder: Builder) -> anyhow::Result<Store> {
        let store = builder.require(Platform::Kvm).build()?;
        let protection = store.protection();
        let is_as_asked = protection.has_leases() == (self == Self::Leases);
        ensure!(
            is_as_asked,
            "this row needs another kind of store: {protection}"
        );
        Ok(store)
    }
}

struct Session {
    options: Options,
    pairs: usize,
    rounds: usize,
    turn: Duration,
    peers: Vec<Peer>,
    shared: Option<Filled>,
    rows: Vec<Row>,
    appendices: Vec<String>,
}

impl Session {
    fn wants(&self, target: &Target) -> bool {
        let has_it = |rows: &[Target]| rows.iter().any(|row| row.name == target.name);
        let is_its_set = |name: &str| SETS.iter().any(|(set, rows)| *set == name && has_it(rows));
        let names = |list: &[String]| list.iter().any(|it| it == target.name || is_its_set(it));
        let Options { rows, skip, .. } = &self.options;
        (rows.is_empty() || names(rows)) && !names(skip)
    }

    /// The store of the standard size, which is filled once.
    fn shared(&mut self) -> anyhow::Result<&mut Filled> {
        let filled = match self.shared.take() {
            Some(filled) => filled,
            None => Filled::new(self.pairs)?,
        };
        Ok(self.shared.insert(filled))
    }

    fn report(&mut self, target: Target, samples: Samples, detail: String) {
        self.add(Row {
            target,
            samples: Some(samples),
            detail,
        });
    }

    fn add(&mut self, row: Row) {
        let is_new = self.rows.iter().all(|it| it.target.name != row.target.name);
        if is_new && self.wants(&row.target) {
            eprintln!("{}", row.cells().join(" | "));
            self.rows.push(row);
        }
    }

    /// A group that fails costs only the rows that it had not yet reported.
    fn measure(&mut self, (targets, measure): Group) {
        if !targets.iter().any(|target| self.wants(target)) {
            return;
        }
        let start = Instant::now();
        let outcome = catch_unwind(AssertUnwindSafe(|| measure(self)));
        if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("it panicked"))) {
            self.shared = None;
            for &target in targets {
                self.add(Row {
                    target,
                    samples: None,
                    detail: format!("{error:#}").replace(['\n', '|'], " "),
                });
            }
        }
        eprintln!("  ({:.0?})", start.elapsed());
    }
}

/// Measures the rows that `options` names, and prints them. Progress goes to standard error.
pub fn run(options: Options, peers: &[Peer]) -> ExitCode {
    let mut session = Session {
        pairs: options.pairs as usize,
        rounds: options.rounds.into(),
        turn: Duration::from_millis(options.turn_ms.into()),
        options,
        peers: peers.to_vec(),
        shared: None,
        rows: Vec::new(),
        appendices: Vec::new(),
    };
    GROUPS.into_iter().for_each(|group| session.measure(group));

    let Session {
        pairs,
        rounds,
        turn,
        rows,
        ..
    } = &session;
    println!(
        "{pairs} pairs; KVM guests and the software SP, not SEV-SNP; \
         the median of {rounds} rounds, with turns of {turn:?}.\n"
    );
    let header = row::HEADER.map(String::from).into();
    println!(
        "{}",
        markdown([header].into_iter().chain(rows.iter().map(Row::cells)))
    );
    for appendix in &session.appendices {
        println!("\n{appendix}");
    }
    match rows.iter().all(|row| row.samples.is_some()) {
        true => ExitCode::SUCCESS,
        false => ExitCode::FAILURE,
    }
}
