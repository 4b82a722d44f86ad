//! Tries each stated limit under a cap on memory and time.
//!
//! Past a limit must come a quick refusal, and below it cost must grow in step with size. So each
//! trial runs at a quarter of its limit, at the limit, one past it and at four times it. Where
//! there is no limit, it runs at the first two sizes only. Each run is a process of its own, under
//! caps of 60 s of CPU time, 300 s in all, and the trial's private memory (`RLIMIT_DATA`). A trial
//! fails if:
//!
//! - it meets a cap, or a size up to the limit is refused;
//! - the full size costs over 8 times the CPU time or the memory of a quarter;
//! - a larger size does not get the expected error, or costs over twice as much as the full size.
//!
//! Both comparisons allow 50 ms and 8 MiB more. A cell is milliseconds of CPU time / MiB by which
//! resident memory rose at its peak. Where a trial starts commands, it adds their time and the peak
//! of the largest. The figures show growth, and not speed. All trials together need 8 GiB of free
//! memory.

mod files;
mod meter;
mod services;
mod store;

use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;

use crate::meter::{Case, Cost};

const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;

/// How many times its limit a trial asks for at last.
const FAR: usize = 4;
/// Four times the size costs 4 times as much in step, and 16 times if it is quadratic.
const MOST_GROWTH: f64 = 8.0;
/// A refusal may cost what it takes to reach the limit, but may not follow the size beyond it.
const MOST_FOR_REFUSAL: f64 = 2.0;

/// Tries each stated limit, and prints a row for it. It needs Linux, `prlimit` and `timeout`
#[derive(Parser)]
struct Options {
    /// The trials to run [default: all]
    trials: Vec<String>,
    /// The `kvsev` command
    #[arg(long, value_name = "FILE")]
    kvsev: PathBuf,
    /// Be the child that runs one trial at this size
    #[arg(long, hide = true)]
    size: Option<usize>,
}

struct Trial {
    name: &'static str,
    /// The limit, or where there is none the largest size to try.
    limit: usize,
    unit: &'static str,
    /// Part of the error past the limit, if there is one. `|` parts alternatives.
    refusal: Option<&'static str>,
    /// For each process's private memory.
    cap_gib: usize,
    run: fn(&mut Case) -> Result<()>,
}

const fn trial(
    name: &'static str,
    (limit, unit): (usize, &'static str),
    run: fn(&mut Case) -> Result<()>,
) -> Trial {
    Trial {
        name,
        limit,
        unit,
        refusal: None,
        cap_gib: 1,
        run,
    }
}

impl Trial {
    const fn refused(mut self, words: &'static str) -> Self {
        self.refusal = Some(words);
        self
    }

    const fn cap_gib(mut self, gib: usize) -> Self {
        self.cap_gib = gib;
        self
    }

    /// Runs a child under the caps, and returns its cost and its error.
    fn at(&self, size: usize, options: &Options) -> Result<(Cost, String)> {
        let mut child = Command::new("timeout");
        child.args(["--signal=KILL", "300", "prlimit", "--cpu=60", "--core=0"]);
        child.arg(format!("--data={}", self.cap_gib * GIB));
        child.arg(std::env::current_exe()?);
        child.args([self.name, "--size", &size.to_string(), "--kvsev"]);
        let output = child.arg(&options.kvsev).output()?;
        let (status, log) = (output.status, String::from_utf8_lossy(&output.stderr));
        ensure!(status.success(), "at {size}: {status}: {}", log.trim());
        let text = String::from_utf8(output.stdout)?;
        let (cost, error) = text.split_once('\n').context("the child said nothing")?;
        Ok((cost.parse()?, error.trim().into()))
    }

    /// Adds each cost to `costs` as it is known.
    fn judge(&self, options: &Options, costs: &mut Vec<Cost>) -> Result<()> {
        for size in [self.limit / 4, self.limit] {
            let (cost, error) = self.at(size, options)?;
            costs.push(cost);
            ensure!(error.is_empty(), "{size} is refused: {error}");
        }
        let full = costs[1];
        let in_step = full.is_within(MOST_GROWTH, costs[0]);
        ensure!(in_step, "its cost outgrows its size");
        let Some(words) = self.refusal else {
            return Ok(());
        };
        for size in [self.limit + 1, FAR * self.limit] {
            let (cost, error) = self.at(size, options)?;
            costs.push(cost);
            let is_named = words.split('|').any(|words| error.contains(words));
            ensure!(is_named, "{size} gives {error:?}");
            let is_quick = cost.is_within(MOST_FOR_REFUSAL, full);
            ensure!(is_quick, "refusing {size} is costly");
        }
        Ok(())
    }

    fn row(&self, costs: &[Cost]) -> String {
        let size = match self.unit {
            "bytes" => {
                let power = (self.limit.trailing_zeros() / 10).min(3);
                let unit = ["bytes", "KiB", "MiB", "GiB"][power as usize];
                format!("{} {unit}", self.limit >> (10 * power))
            }
            unit => format!("{} {unit}", self.limit),
        };
        let cells = (0..4).map(|at| costs.get(at).map_or(String::new(), Cost::cell));
        let (name, cap, cells) = (self.name, self.cap_gib, Vec::from_iter(cells).join(" | "));
        format!("| `{name}` | {size} | {cap} | {cells} |")
    }
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let all = || (store::TRIALS.iter().chain(files::TRIALS)).chain(services::TRIALS);
    let mut chosen = Vec::new();
    for name in &options.trials {
        let Some(trial) = all().find(|trial| trial.name == name) else {
            let names = Vec::from_iter(all().map(|trial| trial.name)).join(", ");
            bail!("there is no trial {name:?}; there are {names}");
        };
        chosen.push(trial);
    }
    if chosen.is_empty() {
        chosen.extend(all());
    }
    if let Some(size) = options.size {
        Case::run(size, options.kvsev, chosen[0].run)?;
        return Ok(ExitCode::SUCCESS);
    }

    println!("| Trial | Size | Cap, GiB | A quarter | Full | One more | {FAR} times |");
    println!("|---|---|---|---|---|---|---|");
    let mut status = ExitCode::SUCCESS;
    for trial in chosen {
        let mut costs = Vec::new();
        let verdict = trial.judge(&options, &mut costs);
        println!("{}", trial.row(&costs));
        if let Err(error) = verdict {
            eprintln!("FAILED {}: {error:#}", trial.name);
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}
