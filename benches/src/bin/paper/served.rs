//! The server beside memcached, with a client on the same machine, as in the paper's main setup.
//!
//! The connections are not pipelined. Unless it is what varies, each server has one worker and
//! 128-byte values. A slowdown is against memcached.

use kvsev_bench::{Keys, Load, figure};
use kvsev_benches::servers::{Server, Setup, Timing, throughputs};

use crate::Options;
use crate::experiment::Findings;

const SLOWDOWN: &str = "times slower than memcached";

struct Rivals<'a> {
    options: &'a Options,
    timing: Timing,
    kvsev: Server,
    memcached: Server,
}

struct Figures {
    ours: f64,
    memcached: f64,
    slowdown: f64,
}

impl<'a> Rivals<'a> {
    fn start(
        options: &'a Options,
        timing: Timing,
        vary: impl Fn(&mut Setup),
    ) -> anyhow::Result<Self> {
        let mut setup = Setup {
            workers: 1,
            pairs: options.pairs.into(),
            value_len: 128,
        };
        vary(&mut setup);
        Ok(Self {
            options,
            timing,
            kvsev: Server::kvsev(&options.kvsev, timing, setup)?,
            memcached: Server::memcached(setup)?,
        })
    }

    fn measure(&self, reads: u8, vary: impl Fn(&mut Load)) -> anyhow::Result<Figures> {
        let mut load = Load::new(reads, self.options.turn(self.timing));
        if self.timing == Timing::Projected {
            // This uses up the successors that were booted between turns.
            load.warm_up = load.duration / 4;
        }
        vary(&mut load);
        let servers = [&self.kvsev, &self.memcached];
        let rates = throughputs(self.options.rounds.into(), &servers, &load)?;
        Ok(Figures {
            ours: rates[0].median(),
            memcached: rates[1].median(),
            slowdown: rates[1].over(&rates[0]).median(),
        })
    }
}

pub(crate) fn read_share(options: &Options, timing: Timing) -> anyhow::Result<Findings> {
    const SHARES: [u8; 3] = [10, 50, 90];
    let rivals = Rivals::start(options, timing, |_| ())?;
    let mut findings = Findings::new("Read share", ["reads, %", SLOWDOWN], SHARES);
    let second = match timing {
        Timing::Kvm => (Keys::Zipf, 50),
        Timing::Projected => (Keys::Uniform, 500),
    };
    for (keys, connections) in [(Keys::Uniform, 50), second] {
        let mut slowdowns = Vec::new();
        for reads in SHARES {
            let vary = |load: &mut Load| (load.keys, load.connections) = (keys, connections);
            slowdowns.push(rivals.measure(reads, vary)?.slowdown);
        }
        if keys == Keys::Uniform {
            let what = |reads| format!("Slowdown at {reads}% reads, {connections} connections");
            findings.headline(&what(10), "64.23", slowdowns[0]);
            findings.headline(&what(90), "13.38", slowdowns[2]);
        }
        findings.line(
            &format!("ours, {keys}, {connections} connections"),
            slowdowns,
        );
    }
    findings.line("the paper, on SEV", [Some(64.23), None, Some(13.38)]);
    findings.line(
        "the paper, on SEV, over 1 Gb Ethernet",
        [None, Some(3.27), Some(2.0)],
    );
    Ok(findings)
}

pub(crate) fn value_size(options: &Options, timing: Timing) -> anyhow::Result<Findings> {
    const SIZES: [usize; 3] = [64, 256, 1024];
    let mut findings = Findings::new("Value size", ["bytes", SLOWDOWN], SIZES);
    let (mut half, mut most) = (Vec::new(), Vec::new());
    for value_len in SIZES {
        let rivals = Rivals::start(options, timing, |setup| setup.value_len = value_len)?;
        half.push(rivals.measure(50, |_| ())?.slowdown);
        most.push(rivals.measure(90, |_| ())?.slowdown);
    }
    let what = "Slowdown at 1,024 bytes over that at 64, 90% reads";
    findings.headline(what, "a little higher", most[2] / most[0]);
    findings.line("50% reads", half);
    findings.line("90% reads", most);
    Ok(findings)
}

pub(crate) fn store_size(options: &Options, timing: Timing) -> anyhow::Result<Findings> {
    let sizes = [1, 10, 100].map(|tenths| u64::from(options.pairs) * tenths / 10);
    let points = sizes.map(|pairs| figure(pairs as f64));
    let mut findings = Findings::new("Store size", ["pairs", SLOWDOWN], points);
    let (mut half, mut most) = (Vec::new(), Vec::new());
    for pairs in sizes {
        let rivals = Rivals::start(options, timing, |setup| setup.pairs = pairs)?;
        half.push(rivals.measure(50, |_| ())?.slowdown);
        most.push(rivals.measure(90, |_| ())?.slowdown);
    }
    let what = "Slowdown at the largest size over that at a tenth of it, 90% reads";
    findings.headline(what, "no higher, from 10M to 160M", most[2] / most[1]);
    findings.line("50% reads", half);
    findings.line("90% reads", most);
    Ok(findings)
}

pub(crate) fn threads(options: &Options, timing: Timing) -> anyhow::Result<Findings> {
    const WORKERS: [usize; 3] = [1, 2, 4];
    let cores = std::thread::available_parallelism()?;
    let x_label = format!("workers, sharing {cores} cores with the client");
    let mut findings = Findings::new(
        "Threads",
        [&x_label, "operations a second, 50% reads"],
        WORKERS,
    );
    let mut all = Vec::new();
    for workers in WORKERS {
        let rivals = Rivals::start(options, timing, |setup| setup.workers = workers)?;
        all.push(rivals.measure(50, |_| ())?);
    }
    let what = format!("Throughput of four workers over one, here on {cores} cores");
    findings.headline(&what, "does not scale", all[2].ours / all[0].ours);
    findings.line("ours", all.iter().map(|it| it.ours));
    findings.line("memcached", all.iter().map(|it| it.memcached));
    Ok(findings)
}
