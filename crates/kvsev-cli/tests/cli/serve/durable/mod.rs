//! `kvsev serve --data-dir`, its three anchors, and the commands that look after it.

mod brokers;
mod bucket;
#[path = "../../../../../kvsev-etcd/tests/etcd/cluster.rs"]
mod cluster;
mod frozen;
#[cfg(target_os = "linux")]
mod full_disk;
mod key_command;
mod kills;
mod mistakes;
mod process;
mod restarts;
mod shards;
mod tier;
mod upkeep;
#[cfg(target_os = "linux")]
mod waiting;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use super::support::{KVSEV, Running, refusal, serve};
use crate::user::Run;

/// A folder with one store's key, in which its directory `data` and its daemon's socket appear.
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        let site = Self(tempfile::tempdir_in("/tmp").unwrap());
        fs::set_permissions(site.path(""), Permissions::from_mode(0o755)).unwrap();
        site.run("keygen key").says(&[]);
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn flags(&self, more: &str) -> String {
        let folder = self.0.path().display();
        format!("--data-dir {folder}/data --owner-key {folder}/key {more}")
    }

    fn serve_flags(&self, more: &str) -> String {
        format!(
            "--syslog {} {}",
            self.path("syslog").display(),
            self.flags(more)
        )
    }

    /// Makes the store, and returns the flag that names its first head.
    #[track_caller]
    fn init(&self, more: &str) -> String {
        let made = self.run(&format!("init {}", self.flags(more)));
        made.says(&[]);
        format!("--expect-head {}", made.stdout.trim())
    }

    /// Makes the store and serves it. The first head vouches only if `anchor` names nothing else.
    fn begin(&self, anchor: &str) -> Running {
        let head = self.init(anchor);
        self.serve(if anchor.is_empty() { &head } else { anchor })
    }

    fn serve(&self, more: &str) -> Running {
        serve(&self.serve_flags(more))
    }

    /// Another site with this one's key, and a copy of any files that it has now.
    fn copy(&self) -> Self {
        let copy = Self::new();
        fs::copy(self.path("key"), copy.path("key")).unwrap();
        fs::create_dir(copy.path("data")).unwrap();
        for (path, bytes) in self.files("data") {
            fs::write(copy.path("data").join(path.file_name().unwrap()), bytes).unwrap();
        }
        copy
    }

    #[track_caller]
    fn refuses(&self, more: &str, reason: &str) {
        let said = refusal(&self.serve_flags(more));
        assert!(said.contains(reason), "{said}");
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(KVSEV);
        command.args(line.split_whitespace()).current_dir(&self.0);
        command
    }

    fn run(&self, line: &str) -> Run {
        self.command(line).output().unwrap().into()
    }

    fn host_flag(&self) -> String {
        format!("--host unix:{}", self.path("host.sock").display())
    }

    fn daemon(&self) -> Running {
        let line = self
            .host_flag()
            .replace("--host", "host --platform simulated --listen");
        let mut daemon = Running::spawn(&mut self.command(&line));
        daemon.await_log("listening ");
        daemon
    }

    /// Each file of a directory, with its contents.
    fn files(&self, directory: &str) -> Vec<(PathBuf, Vec<u8>)> {
        let paths = fs::read_dir(self.path(directory))
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let files = paths.filter(|path| path.is_file());
        let mut files = Vec::from_iter(files.map(|path| (path.clone(), fs::read(path).unwrap())));
        files.sort();
        files
    }

    fn put_back(&self, files: &[(PathBuf, Vec<u8>)]) {
        fs::remove_dir_all(self.path("data")).unwrap();
        fs::create_dir(self.path("data")).unwrap();
        files
            .iter()
            .for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    }
}

/// Stops a server, and returns the flag that opens its store again.
fn stop(mut server: Running) -> String {
    server.signal(Signal::TERM);
    assert!(server.await_exit().success(), "{}", server.log());
    format!("--expect-head {}", server.await_log("--expect-head "))
}

fn witness_flags(cluster: &cluster::Cluster, name: &str) -> String {
    format!("--witness {}", cluster.address(name))
}

#[track_caller]
fn ends(run: Run, status: i32, phrase: &str) {
    let said = run.stdout + &run.stderr;
    assert!(
        run.status == Some(status) && said.contains(phrase),
        "{:?}: {said}",
        run.status
    );
}

fn set(key: &str, data: &str) -> String {
    format!("set {key} 0 0 {}\r\n{data}\r\n", data.len())
}

#[track_caller]
fn store(server: &Running, data: &str) {
    assert_eq!(server.ask(&set("key", data)), "STORED\r\n");
}

fn holds(server: &Running, data: &str) -> bool {
    server.ask("get key\r\n") == format!("VALUE key 0 {}\r\n{data}\r\nEND\r\n", data.len())
}
