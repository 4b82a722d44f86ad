//! SIGKILL at random moments under load. `KVSEV_KILLS` sets the count, and `KVSEV_SEED` the seed.
//!
//! A start that fails is a false alarm. A key that lacks its last acknowledged write is a loss.
//!
//! A killed process loses nothing that the kernel has, so power cuts are for the store's tests on a
//! model disk.

use std::net::TcpStream;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::cluster::Cluster;
use super::{Site, set, witness_flags};
use crate::serve::support::{Running, ask, eventually};

const WRITERS: u64 = 4;
const KEYS: usize = 32;
/// The large values fill the log, so that kills also meet snapshots.
const SIZES: [usize; 4] = [8, 100, 5000, 200_000];
/// A kill follows up to so many writes and then a random delay, so a busy machine has load too.
const MOST_WRITES: usize = 16;
const LONGEST_DELAY: Duration = Duration::from_millis(30);

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// One connection, and keys that only it writes.
struct Writer {
    id: u64,
    random: StdRng,
    /// For each key, the last acknowledged value, and then any that were sent since.
    possible: Vec<Vec<Option<String>>>,
    acknowledged: u64,
}

impl Writer {
    fn key(&self, index: usize) -> String {
        format!("{}/{index}", self.id)
    }

    fn write_until_failure(&mut self, stream: &TcpStream, progress: &Sender<()>) {
        loop {
            let index = self.random.random_range(..KEYS);
            let size = SIZES.get(self.random.random_range(..=SIZES.len()));
            let value =
                size.map(|size| format!("{:08x}", self.random.random::<u32>()).repeat(size / 8));
            let request = match &value {
                Some(value) => set(&self.key(index), value),
                None => format!("delete {}\r\n", self.key(index)),
            };
            self.possible[index].push(value.clone());
            match ask(stream, &request).as_deref() {
                Ok("STORED\r\n" | "DELETED\r\n" | "NOT_FOUND\r\n") => {
                    self.possible[index] = vec![value]
                }
                _ => return,
            }
            self.acknowledged += 1;
            let _ = progress.send(());
        }
    }

    fn check(&mut self, server: &Running, context: &str) {
        let stream = server.connect();
        for index in 0..KEYS {
            let key = self.key(index);
            let reply = eventually(|| {
                let reply = ask(&stream, &format!("get {key}\r\n")).unwrap();
                assert!(!reply.contains("integrity"), "{context}: {}", server.log());
                reply.ends_with("END\r\n").then_some(reply)
            });
            let found = reply.lines().nth(1).map(String::from);
            assert!(
                self.possible[index].contains(&found),
                "{context}: {key} lost a write"
            );
            // What a reader has seen must stay too.
            self.possible[index] = vec![found];
        }
    }
}

/// With a witness, a kill may also take the daemon, or both.
fn survives_kills(witness: Option<&str>) {
    let (kills, seed) = (setting("KVSEV_KILLS", 20), setting("KVSEV_SEED", 1));
    let (site, mut random) = (Site::new(), StdRng::seed_from_u64(seed));
    let anchors = format!("{} {}", site.host_flag(), witness.unwrap_or_default());
    let flags = format!("-m 256 {anchors}");
    let mut writers = Vec::from_iter((0..WRITERS).map(|id| Writer {
        id,
        random: StdRng::seed_from_u64(random.random()),
        possible: vec![vec![None]; KEYS],
        acknowledged: 0,
    }));

    let mut daemon = Some(site.daemon());
    site.init(&anchors);
    let mut server = Some(site.serve(&flags));
    let (mut start_took, mut killed_starts) = (Duration::ZERO, 0);
    for kill in 0..kills {
        // Of 4, the first two take the server and the last two the daemon; 2 takes both.
        let victims = if witness.is_some() {
            random.random_range(0..4)
        } else {
            0
        };
        thread::scope(|scope| {
            let (progress, writes) = mpsc::channel();
            for writer in &mut writers {
                let (stream, progress) = (server.as_ref().unwrap().connect(), progress.clone());
                scope.spawn(move || writer.write_until_failure(&stream, &progress));
            }
            drop(progress);
            (writes.iter().nth(random.random_range(..MOST_WRITES)))
                .expect("the server takes writes");
            thread::sleep(LONGEST_DELAY.mul_f64(random.random()));
            drop(daemon.take_if(|_| victims >= 2));
            drop(server.take_if(|_| victims <= 2));
        });
        daemon.get_or_insert_with(|| site.daemon());

        let context = format!("kill {kill} of seed {seed}");
        if server.is_none() && random.random_ratio(1, 4) {
            let line = format!("serve -p -1 {}", site.serve_flags(&flags));
            let mut starting = Running::spawn(&mut site.command(&line));
            thread::sleep(start_took.mul_f64(random.random()));
            assert_eq!(
                starting.child.try_wait().unwrap(),
                None,
                "{context}: {}",
                starting.log()
            );
            killed_starts += 1;
        }
        let server = server.get_or_insert_with(|| {
            let began = Instant::now();
            let server = site.serve(&flags);
            assert!(
                server.log().contains("checked against"),
                "{context}: {}",
                server.log()
            );
            start_took = began.elapsed();
            server
        });
        writers
            .iter_mut()
            .for_each(|writer| writer.check(server, &context));
    }

    site.run("scrub --data-dir data").says(&["clean"]);
    let acknowledged: u64 = writers.iter().map(|writer| writer.acknowledged).sum();
    let (newest, _) = site.files("data").pop().unwrap();
    println!(
        "{kills} kills under load and {killed_starts} of starting servers lost none of \
         {acknowledged} acknowledged writes; the newest file is {newest:?}"
    );
}

#[test]
fn kills_lose_nothing_and_raise_no_alarm_under_the_daemon() {
    survives_kills(None);
}

#[test]
#[ignore = "needs etcd"]
fn kills_of_the_server_the_daemon_and_both_lose_nothing_under_etcd() {
    let cluster = Cluster::start(1, &[]);
    survives_kills(Some(&witness_flags(&cluster, "kills")));
}
