//! `kvsev bench`: YCSB-style load on an embedded store or a memcached server.

use std::fs;
use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use itertools::iproduct;
use kvsev::Store;
use kvsev_bench::{Dataset, Load, Report, Run, Target, figure};

use crate::store::LeaseArgs;

/// Measure an embedded store or a memcached server under YCSB-style load
///
/// A setting that is a list, such as --reads 90,10, is run in every combination with the others.
/// Every value that is read is checked.
#[derive(clap::Args)]
#[command(after_long_help = help!("bench"))]
pub(crate) struct Args {
    /// Load this server, not an embedded store; keys that begin with `kvb:` are overwritten
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "LeaseArgs")]
    memcached: Option<String>,

    /// The share of reads, in percent; the rest overwrite
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "100,90,50,10",
        value_name = "LIST"
    )]
    reads: Vec<u8>,

    /// How often each key is chosen
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "uniform",
        value_name = "LIST",
        ignore_case = true
    )]
    keys: Vec<Keys>,

    /// Bytes in each value
    ///
    /// The least is 8.
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "128",
        value_name = "LIST"
    )]
    value_size: Vec<usize>,

    /// Pairs to store before the runs
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "100000",
        value_name = "LIST"
    )]
    pairs: Vec<u64>,

    /// Client threads
    #[arg(long, value_delimiter = ',', default_value = "1", value_name = "LIST")]
    threads: Vec<usize>,

    /// Connections, divided among the threads
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "50",
        value_name = "LIST",
        requires = "memcached"
    )]
    connections: Vec<usize>,

    /// Requests in flight on each connection; embedded, the operations that a thread batches
    ///
    /// Embedded, each thread makes so many operations into one get_many and one batch.
    #[arg(long, value_delimiter = ',', default_value = "1", value_name = "LIST")]
    depth: Vec<usize>,

    /// Which of memcached's protocols to speak
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "text",
        value_name = "LIST",
        ignore_case = true,
        requires = "memcached"
    )]
    protocol: Vec<Protocol>,

    /// How long to measure each run, after a warm-up of a tenth as long
    #[arg(long, default_value = "3", value_parser = seconds)]
    seconds: Duration,

    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,

    /// Also write results.json and SVG plots to this directory
    ///
    /// The plots are throughput.svg, read-latency.svg and write-latency.svg.
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    #[command(flatten)]
    leases: LeaseArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Keys {
    /// All equally
    Uniform,
    /// By Zipf's law with exponent 0.99
    Zipf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Protocol {
    Text,
    Binary,
}

fn seconds(text: &str) -> anyhow::Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

impl Args {
    fn loads(&self) -> Result<Vec<Load>, kvsev_bench::Error> {
        let clients = iproduct!(
            &self.protocol,
            &self.connections,
            &self.threads,
            &self.depth
        );
        let settings = iproduct!(clients, &self.keys, &self.reads);
        let loads = settings.map(
            |((protocol, &connections, &threads, &depth), keys, &reads)| {
                let mut load = Load::new(reads, self.seconds);
                (load.connections, load.threads, load.depth) = (connections, threads, depth);
                load.keys = match keys {
                    Keys::Uniform => kvsev_bench::Keys::Uniform,
                    Keys::Zipf => kvsev_bench::Keys::Zipf,
                };
                load.protocol = match protocol {
                    Protocol::Text => kvsev_bench::Protocol::Text,
                    Protocol::Binary => kvsev_bench::Protocol::Binary,
                };
                load.check().map(|()| load)
            },
        );
        loads.collect()
    }
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    // Whatever can be refused is refused before the first long run.
    let loads = args.loads()?;
    let sizes = iproduct!(&args.pairs, &args.value_size);
    for (&pairs, &value_size) in sizes.clone() {
        Dataset::check(pairs, value_size)?;
    }
    if let Some(out) = &args.out {
        fs::create_dir_all(out).with_context(|| format!("cannot create {}", out.display()))?;
    }
    let server = args.memcached.as_deref().map(reach).transpose()?;
    crate::host::raise_descriptor_limit();

    let (mut name, mut runs) = (String::new(), Vec::new());
    let total = sizes.clone().count() * loads.len();
    for (&pairs, &value_size) in sizes {
        let target;
        (name, target) = choose_target(server, loads[0].protocol, &args.leases)?;
        let filling = progress("{msg} {wide_bar} {human_pos}/{human_len} pairs", pairs)?;
        filling.set_message("filling");
        let dataset = Dataset::fill(target, pairs, value_size, &|done| {
            filling.set_position(done)
        })?;
        drop(filling);
        for load in &loads {
            let label = format!("run {} of {total}", runs.len() + 1);
            let running = progress("{spinner} {msg}: {elapsed}", 1)?.with_message(label.clone());
            let outcome = dataset.run(load).with_context(|| label.clone())?;
            drop(running);
            writeln!(
                io::stderr(),
                "{label}: {} ops/s",
                figure(outcome.per_second)
            )?;
            runs.push(Run {
                pairs,
                value_size,
                load: load.clone(),
                outcome,
            });
        }
    }

    let report = Report {
        target: name,
        networked: server.is_some(),
        runs,
    };
    let json = serde_json::to_string_pretty(&report)?;
    let table = report.table();
    writeln!(io::stdout(), "{}", if args.json { &json } else { &table })?;
    if let Some(out) = &args.out {
        save(out, &report, json)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// A name may have several addresses. This is the first that answers.
fn reach(server: &str) -> anyhow::Result<SocketAddr> {
    let address = TcpStream::connect(server).and_then(|stream| stream.peer_addr());
    address.with_context(|| format!("cannot reach a server at {server:?}"))
}

fn choose_target(
    server: Option<SocketAddr>,
    protocol: kvsev_bench::Protocol,
    leases: &LeaseArgs,
) -> anyhow::Result<(String, Target)> {
    if let Some(address) = server {
        return Ok((
            format!("server at {address}"),
            Target::Memcached(address, protocol),
        ));
    }
    let store = leases.add_to(Store::builder()).build()?;
    let name = format!(
        "embedded store ({}, software SP, {})",
        store.protection().platform(),
        if store.protection().has_leases() {
            "leases"
        } else {
            "no leases"
        },
    );
    Ok((name, Target::Store(store)))
}

/// It shows only on a terminal, and goes when it is dropped.
fn progress(template: &str, len: u64) -> anyhow::Result<ProgressBar> {
    let bar = ProgressBar::new(len).with_style(ProgressStyle::with_template(template)?);
    bar.enable_steady_tick(Duration::from_millis(250));
    Ok(bar.with_finish(ProgressFinish::AndClear))
}

fn save(out: &Path, report: &Report, json: String) -> anyhow::Result<()> {
    let files = [
        ("results.json", json + "\n"),
        ("throughput.svg", report.throughput().svg()),
        ("read-latency.svg", report.read_latency().svg()),
        ("write-latency.svg", report.write_latency().svg()),
    ];
    files.into_iter().try_for_each(|(name, contents)| {
        let path = out.join(name);
        fs::write(&path, contents).with_context(|| format!("cannot write {}", path.display()))
    })
}
