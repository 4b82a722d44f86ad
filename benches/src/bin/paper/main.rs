//! The evaluation of the paper that KVSEV follows, done again.
//!
//! The paper's figures are those in the text of its section 5, from an EPYC 7262 with SEV.
//!
//! They were taken with four threads and at least 10M pairs, so set its trends and ratios beside
//! ours, and not its times. Each `projected-` experiment repeats its namesake with the software SP
//! slowed to hardware's timings. The comparison with ShieldStore is left out, since it needs SGX.

#![forbid(unsafe_code)]

mod embedded;
mod experiment;
mod launches;
mod receipts;
mod served;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::Parser;
use clap::builder::PossibleValuesParser;
use kvsev_bench::markdown;
use kvsev_benches::servers::Timing;

use crate::experiment::Findings;

type Experiment = (
    &'static str,
    Timing,
    fn(&Options, Timing) -> anyhow::Result<Findings>,
);

const EXPERIMENTS: [Experiment; 14] = [
    ("read-share", Timing::Kvm, served::read_share),
    ("value-size", Timing::Kvm, served::value_size),
    ("store-size", Timing::Kvm, served::store_size),
    ("threads", Timing::Kvm, served::threads),
    ("pool-size", Timing::Kvm, embedded::pool_size),
    ("image-size", Timing::Kvm, launches::image_size),
    ("group-commit", Timing::Kvm, embedded::group_commit),
    ("receipts", Timing::Kvm, receipts::checking),
    ("renewal-steps", Timing::Kvm, launches::renewal_steps),
    (
        "projected-read-share",
        Timing::Projected,
        served::read_share,
    ),
    (
        "projected-pool-size",
        Timing::Projected,
        embedded::pool_size,
    ),
    (
        "projected-image-size",
        Timing::Projected,
        launches::image_size,
    ),
    (
        "projected-group-commit",
        Timing::Projected,
        embedded::group_commit,
    ),
    (
        "projected-renewal-steps",
        Timing::Projected,
        launches::renewal_steps,
    ),
];

/// Redo the paper's evaluation, and print its figures beside ours as Markdown
#[derive(Parser)]
#[command(name = "paper")]
struct Options {
    /// Run only these experiments
    #[arg(value_parser = PossibleValuesParser::new(EXPERIMENTS.map(|(name, ..)| name)))]
    experiments: Vec<String>,

    /// The size of a store; the paper's is 10000000
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(100..))]
    pairs: u32,

    /// Rounds to take the median of
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,

    /// Milliseconds in one turn of one contender; a projection's turn is twice as long
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u16).range(1..))]
    turn_ms: u16,

    /// Where to write a plot for each experiment
    #[arg(long, value_name = "DIR", default_value = "target/paper")]
    out: PathBuf,

    /// The kvsev command
    #[arg(long, default_value = "kvsev")]
    kvsev: PathBuf,
}

impl Options {
    fn turn(&self, timing: Timing) -> Duration {
        let turn = Duration::from_millis(self.turn_ms.into());
        match timing {
            Timing::Kvm => turn,
            Timing::Projected => 2 * turn,
        }
    }
}

fn main() -> anyhow::Result<ExitCode> {
    let options = Options::parse();
    let out = &options.out;
    fs::create_dir_all(out).with_context(|| format!("cannot create {}", out.display()))?;
    let mut summary = vec![["Experiment", "What", "The paper, on SEV", "Ours"].map(String::from)];
    let (mut tables, mut status) = (String::new(), ExitCode::SUCCESS);

    for (name, timing, measure) in EXPERIMENTS {
        if !options.experiments.is_empty() && !options.experiments.iter().any(|it| it == name) {
            continue;
        }
        let start = Instant::now();
        let (platform, mark) = match timing {
            Timing::Kvm => ("KVM, software SP", ""),
            Timing::Projected => ("a PROJECTION of hardware timing", " (projected)"),
        };
        match measure(&options, timing) {
            Ok(mut findings) => {
                findings.plot.title += &format!(" ({platform})");
                fs::write(out.join(name).with_extension("svg"), findings.plot.svg())?;
                let table = findings.table();
                eprintln!("{table}\n  ({name} took {:.0?})\n", start.elapsed());
                tables += &format!("\n{table}\n");
                let row = |[what, paper, ours]: [String; 3]| {
                    [format!("`{name}`"), what, paper, ours + mark]
                };
                summary.extend(findings.headlines.into_iter().map(row));
            }
            Err(error) => {
                eprintln!("{name} failed: {error:#}\n");
                let cells = [&format!("`{name}`"), "", "", "**not measured**"];
                summary.push(cells.map(String::from));
                status = ExitCode::FAILURE;
            }
        }
    }

    let Options { pairs, rounds, .. } = options;
    println!(
        "Ours: {pairs} pairs, the median of {rounds} rounds. No figure of ours is from SEV-SNP.\n"
    );
    print!("{}\n{tables}", markdown(summary.into_iter().map(Vec::from)));
    Ok(status)
}
