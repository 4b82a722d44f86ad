//! Crowds of clients that send or ask for far more than `-m`, and then stop.
//!
//! They use a Unix socket, since TCP would take gigabytes of the kernel's buffers from other tests.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parking_lot::{Mutex, MutexGuard};
use tempfile::TempDir;

use super::memory::{MIB, resident};
use super::support::*;

const LIMIT: usize = 64 * MIB;
/// What a release build's own file takes. A test build's is larger, and so is left out of the count.
const PROGRAM: usize = 16 * MIB;
const LARGE: usize = 1_000_000;

struct Scene {
    server: Running,
    folder: TempDir,
    _alone: MutexGuard<'static, ()>,
}

impl Scene {
    fn new() -> Self {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let (_alone, folder) = (ONE_AT_A_TIME.lock(), tempfile::tempdir_in("/tmp").unwrap());
        let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, hard.min(8192), hard).unwrap();
        let socket = folder.path().join("socket");
        let server = serve(&format!("-m 64 --deadline 100 -s {}", socket.display()));
        Self {
            server,
            folder,
            _alone,
        }
    }

    fn full() -> Self {
        let scene = Self::new();
        scene.fill("old", 1000, 1);
        scene
    }

    fn connect(&self) -> UnixStream {
        let stream = UnixStream::connect(self.folder.path().join("socket")).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    fn ask(&self, requests: &str) -> String {
        ask(self.connect(), requests).unwrap()
    }

    fn stat(&self, name: &str) -> usize {
        let (stats, start) = (self.ask("stats\r\n"), format!("STAT {name} "));
        let value = stats.lines().find_map(|line| line.strip_prefix(&start));
        value.unwrap().parse().unwrap()
    }

    /// Writes items of this length until they would take the whole limit.
    fn fill(&self, prefix: &str, len: usize, writers: usize) {
        let data = "x".repeat(len);
        thread::scope(|scope| {
            for writer in 0..writers {
                let set = |key| format!("set {prefix}{key} 0 0 {len} noreply\r\n{data}\r\n");
                let keys = (writer..LIMIT / (len + 130)).step_by(writers);
                let (client, requests) = (self.connect(), String::from_iter(keys.map(set)));
                scope.spawn(move || assert_eq!(ask(client, &requests).unwrap(), ""));
            }
        });
    }

    /// Has each client send its `start` and then `rest`, for as long as the server takes them.
    fn crowd(
        &self,
        starts: impl Iterator<Item = String>,
        rest: &[u8],
        time: Duration,
    ) -> Vec<UnixStream> {
        let clients = Vec::from_iter(starts.map(|start| {
            let mut client = self.connect();
            client.write_all(start.as_bytes()).unwrap();
            client.set_nonblocking(true).unwrap();
            client
        }));
        let mut unsent = Vec::from_iter(clients.iter().map(|client| (client, rest)));
        let began = Instant::now();
        while !unsent.is_empty() && began.elapsed() < time {
            unsent.retain_mut(|(client, rest)| match client.write(rest) {
                Ok(len) => rest.split_off(..len).is_some() && !rest.is_empty(),
                Err(error) => error.kind() == ErrorKind::WouldBlock,
            });
            thread::sleep(Duration::from_millis(2));
        }
        clients
    }

    fn serves_a_newcomer(&self) {
        for data in ["x".repeat(LARGE), "x".into()] {
            let replies = self.ask(&format!("ms new {}\r\n{data}\r\nmg new v\r\n", data.len()));
            let expected = format!("HD\r\nVA {}\r\n{data}\r\n", data.len());
            assert!(replies == expected, "{replies:.99}");
        }
    }

    #[track_caller]
    fn has_kept_to_twice_its_limit(&self) {
        let peak = resident(&self.server, "VmHWM") - resident(&self.server, "RssFile");
        assert!(peak + PROGRAM <= 2 * LIMIT, "{} MiB", peak / MIB);
    }

    /// What the crowd took is given back once it has gone.
    #[track_caller]
    fn outlives(&self, crowd: Vec<UnixStream>, before: usize) {
        self.serves_a_newcomer();
        self.has_kept_to_twice_its_limit();
        drop(crowd);
        eventually(|| (resident(&self.server, "RssAnon") < before + LIMIT / 4).then_some(()));
    }
}

fn sets() -> impl Iterator<Item = String> {
    (0..1000).map(|key| format!("set key{key} 0 0 {LARGE}\r\n"))
}

const A_WHILE: Duration = Duration::from_secs(3);

#[test]
fn unfinished_values_share_one_budget() {
    let scene = Scene::full();
    let before = resident(&scene.server, "RssAnon");
    let crowd = scene.crowd(sets(), &vec![b'x'; LARGE - 1], A_WHILE);
    eventually(|| (scene.stat("read_buf_oom") > 0).then_some(()));
    scene.outlives(crowd, before);
}

#[test]
fn whole_values_that_come_at_once_take_turns() {
    let (scene, data) = (Scene::full(), "x".repeat(LARGE) + "\r\n");
    let before = resident(&scene.server, "RssAnon");
    let crowd = scene.crowd(sets(), data.as_bytes(), PATIENCE);
    let is_stored = |client: &&UnixStream| {
        client.set_nonblocking(false).unwrap();
        BufReader::new(*client).lines().next().unwrap().unwrap() == "STORED"
    };
    // A busy machine can make a few of them look stalled.
    assert!(crowd.iter().filter(is_stored).count() > 900);
    scene.outlives(crowd, before);
}

#[test]
fn replies_that_nobody_reads_share_the_budget() {
    let scene = Scene::full();
    scene.serves_a_newcomer();
    scene.ask(&format!("ms big {LARGE}\r\n{}\r\n", "x".repeat(LARGE)));
    let before = resident(&scene.server, "RssAnon");
    let crowd = scene.crowd((0..1000).map(|_| "get big\r\n".repeat(5)), b"", A_WHILE);
    eventually(|| (scene.stat("response_obj_oom") > 0).then_some(()));
    scene.outlives(crowd, before);
}

#[test]
fn unfinished_lines_share_the_budget() {
    let (scene, keys) = (Scene::full(), " key".repeat(2_000_000));
    let before = resident(&scene.server, "RssAnon");
    let crowd = scene.crowd((0..300).map(|_| "get".into()), keys.as_bytes(), A_WHILE);
    eventually(|| (scene.stat("read_buf_oom") > 0).then_some(()));
    scene.outlives(crowd, before);
}

#[test]
fn large_items_get_the_space_that_small_ones_had() {
    for (small, large, writers) in [(10, 100_000, 20), (100, 2000, 1)] {
        let (scene, mut round) = (Scene::new(), 0);
        scene.fill("small", small, 1);
        eventually(|| {
            round += 1;
            scene.fill(&format!("large{round}-"), large, writers);
            let data = scene.stat("curr_items") * large;
            (LIMIT * 7 / 8..LIMIT).contains(&data).then_some(())
        });
        scene.has_kept_to_twice_its_limit();
    }
}

#[test]
fn a_slow_dump_does_not_keep_a_second_cache() {
    let scene = Scene::full();
    let mut dump = BufReader::new(scene.connect());
    (dump.get_mut().write_all(b"lru_crawler metadump all\r\n")).unwrap();
    dump.fill_buf().unwrap();
    scene.fill("new", 1000, 1);
    scene.has_kept_to_twice_its_limit();
    assert!(!std::io::read_to_string(dump).unwrap().ends_with("END\r\n"));
}
