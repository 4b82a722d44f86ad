//! A replay of a whole process, with no hook into it.
//!
//! Each test runs itself again as a child that keeps one value. The parent stops that child, copies
//! all of its writable memory, has it write a new value, puts the memory back, and has it read.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, thread};

use kvsev::{Head, Store, Testimony, Witness, WitnessError, WitnessRecord};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tempfile::TempDir;

const IS_CHILD: &str = "KVSEV_BLACK_BOX_CHILD";
const PATIENCE: Duration = Duration::from_secs(60);
/// Any other command is a value to write.
const READ: u8 = b'?';

#[test]
#[ignore = "needs the right to trace a child process"]
fn a_store_under_a_host_daemon_never_reads_the_old_value() {
    if env::var_os(IS_CHILD).is_some() {
        serve_store(Store::builder().connect("unix:host.sock").build().unwrap());
    }
    let folder = TempDir::new().unwrap();
    let mut daemon = Command::new(env!("CARGO_BIN_EXE_kvsev"));
    daemon.args(["host", "--listen", "unix:host.sock"]);
    let daemon = daemon.current_dir(&folder).stdout(Stdio::piped());
    let mut daemon = Process(daemon.spawn().unwrap());
    let mut banner = BufReader::new(daemon.0.stdout.take().unwrap()).lines();
    assert!(banner.next().unwrap().unwrap().starts_with("listening"));

    let read = read_after_a_replay(&folder);
    assert!(read.starts_with("error: the Auth VM was lost"), "{read}");
}

#[test]
#[ignore = "needs the right to trace a child process"]
fn a_hash_map_reads_the_old_value() {
    if env::var_os(IS_CHILD).is_some() {
        let mut map = HashMap::new();
        serve(|command| {
            if command != READ {
                map.insert("balance", vec![command]);
            }
            Ok(map.get("balance").cloned())
        });
    }
    assert_eq!(read_after_a_replay(&TempDir::new().unwrap()), "old");
}

/// No defence, but the limit that `Store::protection` states.
#[test]
#[ignore = "needs the right to trace a child process"]
fn a_store_that_runs_its_own_auth_vm_reads_the_old_value() {
    if env::var_os(IS_CHILD).is_some() {
        serve_store(Store::simulated().unwrap());
    }
    assert_eq!(read_after_a_replay(&TempDir::new().unwrap()), "old");
}

#[test]
#[ignore = "needs the right to trace a child process"]
fn a_store_that_has_only_a_witness_never_reads_the_old_value() {
    if env::var_os(IS_CHILD).is_some() {
        let builder = Store::builder().simulated().witness(Arc::new(InAFile));
        let store = builder.build().unwrap();
        assert!(store.protection().rests_on_witness());
        serve_store(store);
    }
    let read = read_after_a_replay(&TempDir::new().unwrap());
    assert!(read.contains("but its witness holds epoch"), "{read}");
}

/// A witness that no replay of memory reaches. Its one store takes turns with it.
struct InAFile;

impl Witness for InAFile {
    fn read(&self, challenge: [u8; 16]) -> Result<Testimony, WitnessError> {
        let record = fs::read("witness").ok().map(|bytes| {
            let (mark, head) = bytes.split_first_chunk().unwrap();
            WitnessRecord::new(String::from_utf8_lossy(head).parse().unwrap(), *mark)
        });
        Ok(Testimony::new(record, challenge))
    }

    fn swap(
        &self,
        expected: Option<&Head>,
        new: &WitnessRecord,
        challenge: [u8; 16],
    ) -> Result<Testimony, WitnessError> {
        if self.read(challenge)?.record.map(|it| it.head).as_ref() == expected {
            let head = new.head.to_string();
            fs::write("witness", [&new.mark, head.as_bytes()].concat()).unwrap();
        }
        self.read(challenge)
    }
}

fn serve_store(store: Store) -> ! {
    serve(|command| {
        if command != READ {
            store.insert("balance", [command])?;
        }
        store.get("balance")
    })
}

/// Answers each command with how many there have been, and with the value that it leaves.
fn serve(mut obey: impl FnMut(u8) -> Result<Option<Vec<u8>>, kvsev::Error>) -> ! {
    static COMMANDS: AtomicU32 = AtomicU32::new(0);
    let mut parent = UnixStream::from(io::stdin().as_fd().try_clone_to_owned().unwrap());
    let mut command = [0];
    while parent.read_exact(&mut command).is_ok() {
        let value = match obey(command[0]) {
            Ok(Some(value)) if value == b"o" => "old".into(),
            Ok(Some(value)) if value == b"n" => "new".into(),
            Ok(other) => format!("{other:?}"),
            Err(error) => format!("error: {error}"),
        };
        writeln!(parent, "{} {value}", COMMANDS.fetch_add(1, Relaxed) + 1).unwrap();
    }
    std::process::exit(0)
}

fn read_after_a_replay(folder: &TempDir) -> String {
    let (ours, theirs) = UnixStream::pair().unwrap();
    ours.set_read_timeout(Some(PATIENCE)).unwrap();
    // The harness names each test's thread after the test.
    let this_test = thread::current().name().unwrap().to_owned();
    let child = Command::new(env::current_exe().unwrap())
        .args([&this_test, "--exact", "--ignored", "--nocapture"])
        .env(IS_CHILD, "1")
        // Otherwise glibc may unmap a part of the heap that the copy has.
        .env("MALLOC_TRIM_THRESHOLD_", "1000000000")
        .current_dir(folder)
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .spawn();
    let child = Process(child.unwrap());
    let mut replies = BufReader::new(&ours).lines();
    let mut ask = |command: u8| {
        (&ours).write_all(&[command]).unwrap();
        replies.next().expect("the child has ended").unwrap()
    };

    assert_eq!([ask(b'n'), ask(b'o')], ["1 new", "2 old"]);
    let copy = child.while_stopped(|memory| child.copy_writable(memory));
    assert_eq!([ask(b'n'), ask(READ)], ["3 new", "4 new"]);
    child.while_stopped(|memory| {
        for (address, bytes) in &copy {
            memory.write_all_at(bytes, *address).unwrap();
        }
    });
    let reply = ask(READ);
    let read = reply.strip_prefix("3 ");
    read.expect("the child's count was not rewound").into()
}

struct Process(Child);

impl Process {
    fn path(&self, file: &str) -> String {
        format!("/proc/{}/{file}", self.0.id())
    }

    /// Whether one thread waits for a command and all others sleep on a futex.
    ///
    /// Registers are not replayed. So both stops must find each thread in the same place, or the
    /// child would merely crash.
    fn is_idle(&self) -> bool {
        let threads = fs::read_dir(self.path("task")).unwrap();
        let calls = threads.map(|thread| {
            let call = fs::read_to_string(thread.unwrap().path().join("syscall")).unwrap();
            call.split(' ').next()?.parse().ok()
        });
        // A wait with a timeout goes on as `restart_syscall` after a stop.
        let asleep = [Some(libc::SYS_futex), Some(libc::SYS_restart_syscall)];
        let others = calls.filter(|call| !asleep.contains(call));
        others.eq([Some(libc::SYS_recvfrom)])
    }

    fn while_stopped<T>(&self, act: impl FnOnce(&File) -> T) -> T {
        let (pid, began) = (Pid::from_child(&self.0), Instant::now());
        while !(self.is_idle() && self.is_idle()) {
            assert!(began.elapsed() < PATIENCE, "the child is never idle");
            thread::sleep(Duration::from_millis(1));
        }
        kill_process(pid, Signal::STOP).unwrap();
        waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
        let memory = File::options()
            .read(true)
            .write(true)
            .open(self.path("mem"));
        let outcome = act(&memory.unwrap());
        kill_process(pid, Signal::CONT).unwrap();
        outcome
    }

    /// Every writable mapping: the heap, the statics and the stacks.
    fn copy_writable(&self, memory: &File) -> Vec<(u64, Vec<u8>)> {
        let maps = fs::read_to_string(self.path("maps")).unwrap();
        let copy = |line: &str| {
            let (start, rest) = line.split_once('-')?;
            let (end, _) = rest.split_once(" rw")?;
            let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).unwrap());
            let mut bytes = vec![0; usize::try_from(end - start).unwrap()];
            memory.read_exact_at(&mut bytes, start).unwrap();
            Some((start, bytes))
        };
        maps.lines().filter_map(copy).collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
