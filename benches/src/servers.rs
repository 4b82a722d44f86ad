//! memcached, etcd and `kvsev serve`, each in a process of its own on a free loopback port.

use std::fs;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use kvsev::Witness;
use kvsev_bench::{Dataset, Load, Protocol, Target};
use kvsev_etcd::Etcd;
use tempfile::{NamedTempFile, TempDir};

use crate::rounds::{Samples, alternate};

const START_DEADLINE: Duration = Duration::from_secs(30);
/// Far more than any benchmark stores, so that nothing is evicted.
const MEGABYTES: &str = "16384";

/// A child that ends when this is dropped.
#[derive(Debug)]
struct Process(Child);

impl Process {
    fn start(command: &mut Command, is_ready: impl Fn() -> bool) -> anyhow::Result<Self> {
        let log = NamedTempFile::new()?;
        let spawned = command.stdout(Stdio::null()).stderr(log.reopen()?).spawn();
        let name = command.get_program().display();
        let mut process = Self(spawned.with_context(|| format!("cannot start {name}"))?);
        let start = Instant::now();
        while !is_ready() {
            if let Some(status) = process.0.try_wait()? {
                bail!("{name} ended with {status}: {}", fs::read_to_string(log)?);
            }
            ensure!(start.elapsed() < START_DEADLINE, "{name} does not listen");
            thread::sleep(Duration::from_millis(10));
        }
        Ok(process)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// `kvsev host`, with KVM guests, on a socket of its own.
#[derive(Debug)]
pub(crate) struct HostDaemon {
    pub(crate) address: String,
    _process: Process,
    _folder: TempDir,
}

impl HostDaemon {
    pub(crate) fn start(kvsev: &Path, flags: &[&str]) -> anyhow::Result<Self> {
        let folder = TempDir::new()?;
        let socket = folder.path().join("host.sock");
        let address = format!("unix:{}", socket.display());
        let mut daemon = Command::new(kvsev);
        daemon.args(["host", "--platform", "kvm", "--listen", &address]);
        let process = Process::start(daemon.args(flags), || UnixStream::connect(&socket).is_ok())?;
        Ok(Self {
            address,
            _process: process,
            _folder: folder,
        })
    }
}

/// An etcd cluster of one member.
#[derive(Debug)]
pub(crate) struct EtcdMember {
    address: SocketAddr,
    _process: Process,
    _folder: TempDir,
}

impl EtcdMember {
    pub(crate) fn start(disk: &Path) -> anyhow::Result<Self> {
        let folder = TempDir::new_in(disk)?;
        let held = [
            TcpListener::bind("127.0.0.1:0")?,
            TcpListener::bind("127.0.0.1:0")?,
        ];
        let (address, peer) = (held[0].local_addr()?, held[1].local_addr()?);
        drop(held);
        let flags = format!(
            "--listen-client-urls http://{address} --advertise-client-urls http://{address} \
             --listen-peer-urls http://{peer} --initial-advertise-peer-urls http://{peer} \
             --name default --initial-cluster default=http://{peer}"
        );
        let mut etcd = Command::new("etcd");
        let probe = witness_at(address, "probe")?;
        etcd.current_dir(&folder).args(flags.split(' '));
        Ok(Self {
            address,
            _process: Process::start(&mut etcd, || probe.read([0; 16]).is_ok())?,
            _folder: folder,
        })
    }

    pub(crate) fn witness(&self, name: &str) -> anyhow::Result<Etcd> {
        witness_at(self.address, name)
    }
}

fn witness_at(address: SocketAddr, name: &str) -> anyhow::Result<Etcd> {
    Ok(Etcd::builder(format!("etcd://{address}/{name}").parse()?).build()?)
}

/// Where `kvsev serve` keeps its Auth VMs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// In its embedded host.
    Kvm,
    /// In a `kvsev host` whose software SP is as slow as hardware. Its figures are projections.
    Projected,
}

/// What both servers are given.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// Worker threads.
    pub workers: usize,
    /// Pairs.
    pub pairs: u64,
    /// Bytes in each value.
    pub value_len: usize,
}

/// A running server that holds its pairs.
#[derive(Debug)]
pub struct Server {
    /// Where it listens.
    pub address: SocketAddr,
    resident_before: Option<f64>,
    dataset: Dataset,
    process: Process,
    _host: Option<HostDaemon>,
}

impl Server {
    /// Starts and fills the memcached on the path.
    pub fn memcached(setup: Setup) -> anyhow::Result<Self> {
        // It will not stay root, and ignores this flag for any other user.
        Self::start(
            Command::new("memcached").args(["-u", "nobody"]),
            setup,
            None,
        )
    }

    /// Starts and fills `kvsev serve`, where `kvsev` is that command's path.
    pub fn kvsev(kvsev: &Path, timing: Timing, setup: Setup) -> anyhow::Result<Self> {
        let mut serve = Command::new(kvsev);
        serve.args(["serve", "--require", "kvm"]);
        let mut host = None;
        if timing == Timing::Projected {
            let daemon = host.insert(HostDaemon::start(kvsev, &["--project-hardware-timing"])?);
            serve.args(["--host", &daemon.address]);
        }
        Self::start(&mut serve, setup, host)
    }

    fn start(
        command: &mut Command,
        setup: Setup,
        host: Option<HostDaemon>,
    ) -> anyhow::Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        command.args(["-l", "127.0.0.1", "-p", &address.port().to_string()]);
        command.args(["-t", &setup.workers.to_string(), "-m", MEGABYTES]);
        let process = Process::start(command, || TcpStream::connect(address).is_ok())?;
        let resident_before = resident_bytes(&process);
        let target = Target::Memcached(address, Protocol::Text);
        let dataset = Dataset::fill(target, setup.pairs, setup.value_len, &|_| ())?;
        Ok(Self {
            address,
            resident_before,
            dataset,
            process,
            _host: host,
        })
    }

    /// How much its resident memory grew for its pairs, if the system says.
    pub fn growth(&self) -> Option<f64> {
        // The load's own buffers are no part of what a pair takes.
        thread::sleep(Duration::from_millis(1500));
        Some(resident_bytes(&self.process)? - self.resident_before?)
    }
}

fn resident_bytes(process: &Process) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.0.id())).ok()?;
    let line = status.lines().find_map(|it| it.strip_prefix("VmRSS:"))?;
    Some(line.strip_suffix("kB")?.trim().parse::<f64>().ok()? * 1024.0)
}

/// Each server's operations a second under `load`, in alternating rounds.
pub fn throughputs(
    rounds: usize,
    servers: &[&Server],
    load: &Load,
) -> anyhow::Result<Vec<Samples>> {
    alternate(rounds, servers.len(), |server| {
        Ok(servers[server].dataset.run(load)?.per_second)
    })
}
