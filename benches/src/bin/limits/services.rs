//! The limits of `kvsev serve` and `kvsev host`, on sockets of the trial's own.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use kvsev::Host;
use nix::sys::resource::{Resource, setrlimit};
use rustix::process::{Pid, Signal, kill_process};
use snp_host_client::RemoteHost;
use snp_mailbox::LaunchSpec;

use crate::meter::Case;
use crate::{GIB, MIB, Trial, trial};

const CLOSED: &str = "the server closed the connection";

pub(crate) const TRIALS: &[Trial] = &[
    trial("item-key", (250, "bytes"), item_key).refused("CLIENT_ERROR"),
    (trial("item", (GIB, "bytes"), item).refused("too large|bad command line")).cap_gib(6),
    trial("get-line", (8 * MIB, "bytes"), get_line).refused(CLOSED),
    trial("get-repeats", (200_000, "keys"), get_repeats),
    trial("pipeline", (200_000, "commands"), pipeline),
    trial("unread-replies", (2048, "replies of 512 KiB"), unread),
    trial("connections", (1024, "connections"), connections).refused("Too many open"),
    (trial("attested-item", (GIB, "bytes"), attested_item).refused("too large|at most 1 GiB"))
        .cap_gib(8),
    trial("http-request", (8 << 10, "bytes"), http_request).refused(CLOSED),
    trial("daemon-guests", (128, "guests"), guests).refused("client's guests"),
    trial("daemon-pools", (64, "pools"), pools).refused("client's pools"),
    (trial("daemon-clients", (128, "clients"), clients).refused("peer's clients")).cap_gib(2),
];

/// A `kvsev` that has begun to listen. It is waited for when it is dropped, so that its cost counts.
struct Service(Child);

impl Service {
    fn start(case: &mut Case, words: &str, is_ready: impl Fn(&Case) -> bool) -> Result<Self> {
        let log = File::create(case.path("log"))?;
        let mut service = Self(case.kvsev(words).stderr(log).spawn()?);
        while !is_ready(case) {
            let is_running = service.0.try_wait()?.is_none();
            ensure!(is_running, "{}", fs::read_to_string(case.path("log"))?);
            thread::sleep(Duration::from_millis(10));
        }
        case.start()?;
        Ok(service)
    }

    fn on_socket(case: &mut Case, words: &str) -> Result<Self> {
        Self::start(case, words, |case| connect(case).is_ok())
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            let _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
            let _ = self.0.wait();
        }
    }
}

fn connect(case: &Case) -> io::Result<UnixStream> {
    UnixStream::connect(case.path("socket"))
}

/// Sends `requests` while it reads their replies, and returns how many bytes those had.
fn converse(mut stream: &UnixStream, requests: impl Read + Send) -> Result<usize> {
    thread::scope(|scope| {
        let mut replies = BufReader::new(stream);
        // If the server stops reading, its replies say why.
        scope.spawn(move || io::copy(&mut requests.chain(&b"mn\r\n"[..]), &mut stream));
        let mut total = 0;
        let outcome = loop {
            let mut line = String::new();
            match (&mut replies).take(MIB as u64).read_line(&mut line) {
                Ok(0) | Err(_) => break Err(anyhow!(CLOSED)),
                Ok(_) if line.contains("ERROR") => break Err(anyhow!(line)),
                Ok(_) if line == "MN\r\n" => return Ok(total),
                Ok(len) => total += len,
            }
        };
        let _ = replies.get_ref().shutdown(Shutdown::Both);
        outcome
    })
}

fn served(case: &mut Case, flags: &str, requests: impl Read + Send, least: usize) -> Result<()> {
    let _server = Service::on_socket(case, &format!("serve -s socket {flags}"))?;
    let total = converse(&connect(case)?, requests)?;
    ensure!(total >= least, "the replies have only {total} bytes");
    Ok(())
}

fn text(text: String) -> impl Read {
    io::Cursor::new(text)
}

fn set(key: &str, len: usize) -> impl Read + use<> {
    let data = io::repeat(b'v').take(len as u64);
    (text(format!("set {key} 0 0 {len}\r\n")).chain(data)).chain(&b"\r\n"[..])
}

/// `set` and `get`.
fn item_key(case: &mut Case) -> Result<()> {
    let key = "k".repeat(case.size);
    let requests = set(&key, 1).chain(text(format!("get {key}\r\n")));
    served(case, "-m 64", requests, case.size)
}

/// What memcached counts for an item with a key of one byte, beside its value.
const ITEM_OVERHEAD: usize = 60;

/// `set` and `get` under `-I 1024m`.
fn item(case: &mut Case) -> Result<()> {
    let len = case.size - ITEM_OVERHEAD;
    let requests = set("k", len).chain(&b"get k\r\n"[..]);
    served(case, "-m 4096 -I 1024m", requests, len)
}

/// One `get` of distinct keys.
fn get_line(case: &mut Case) -> Result<()> {
    // A child's peak of memory begins at its parent's, so the line stays on disk.
    let mut file = BufWriter::new(File::create(case.path("keys"))?);
    (0..case.size / 16).try_for_each(|n| write!(file, " {n:015}"))?;
    file.flush()?;
    let keys = File::open(case.path("keys"))?.take(case.size as u64 - 3);
    let line = b"get".chain(keys).chain(&b"\n"[..]);
    served(case, "-m 64", line, "END\r\n".len())
}

/// One `get` that names the same key over and over.
fn get_repeats(case: &mut Case) -> Result<()> {
    let line = text(format!("get{}\r\n", " k".repeat(case.size)));
    served(case, "-m 64", set("k", 1).chain(line), 16 * case.size)
}

/// The writes are more than `-m` holds, and each read waits for the write before it.
fn pipeline(case: &mut Case) -> Result<()> {
    let pair = |n| format!("set {n} 0 0 1\r\nv\r\nget {n}\r\n");
    let requests = text((0..case.size / 2).map(pair).collect());
    served(case, "-m 4", requests, 12 * case.size)
}

/// Asks for large replies, and begins to read them only later.
fn unread(case: &mut Case) -> Result<()> {
    let _server = Service::on_socket(case, "serve -s socket")?;
    let mut stream = connect(case)?;
    converse(&stream, set("k", MIB / 2))?;
    stream.write_all("get k\r\n".repeat(case.size).as_bytes())?;
    thread::sleep(Duration::from_secs(2));
    let total = converse(&stream, io::empty())?;
    ensure!(total > case.size * MIB / 2, "replies are missing");
    Ok(())
}

/// Holds them all, after a `get` on each.
fn connections(case: &mut Case) -> Result<()> {
    setrlimit(Resource::RLIMIT_NOFILE, 4096, 4096)?;
    let _server = Service::on_socket(case, "serve -s socket")?;
    let mut open = Vec::new();
    (0..case.size).try_for_each(|_| {
        open.push(connect(case)?);
        converse(&open[open.len() - 1], &b"get k\r\n"[..]).map(drop)
    })
}

fn free_address() -> io::Result<SocketAddr> {
    TcpListener::bind("127.0.0.1:0")?.local_addr()
}

/// Asks for `/health`.
fn http_request(case: &mut Case) -> Result<()> {
    let address = free_address()?;
    let words = format!("serve -s socket --metrics {address}");
    let _server = Service::start(case, &words, |_| TcpStream::connect(address).is_ok())?;
    let (mut stream, mut status) = (TcpStream::connect(address)?, [0; 12]);
    let request = format!(
        "{:1$}\r\n\r\n",
        "GET /health HTTP/1.1\r\na: b",
        case.size - 4
    );
    let sent = stream.write_all(request.as_bytes());
    (sent.and_then(|()| stream.read_exact(&mut status))).context(CLOSED)?;
    ensure!(status == *b"HTTP/1.1 200", "{}", status.escape_ascii());
    Ok(())
}

/// `kvsev set` and `kvsev get`. The client does not know `-I`, so it sends the value before it
/// hears a refusal.
fn attested_item(case: &mut Case) -> Result<()> {
    let tls = rcgen::generate_simple_self_signed([])?;
    let pem = tls.cert.pem() + &tls.signing_key.serialize_pem();
    fs::write(case.path("tls.pem"), pem)?;
    fs::set_permissions(case.path("tls.pem"), PermissionsExt::from_mode(0o600))?;
    File::create(case.path("value"))?.set_len((case.size - ITEM_OVERHEAD) as u64)?;
    let address = free_address()?;
    let words = format!("serve -l {address} -m 4096 -I 1024m -Z -o ssl_chain_cert=tls.pem");
    let log = |case: &Case| fs::read_to_string(case.path("log")).unwrap_or_default();
    let _server = Service::start(case, &words, |case| {
        log(case).contains("--store") && TcpStream::connect(address).is_ok()
    })?;
    // The log has the flags that its clients need.
    let log = log(case);
    let flags = log.lines().filter_map(|line| {
        let start = line.find("--store").or(line.find("--danger-test-root"))?;
        Some(&line[start..])
    });
    let flags = Vec::from_iter(flags).join(" ") + " --timeout 200";
    let client = |verb| {
        case.kvsev(&format!(
            "{verb} k --server {address} --state state {flags}"
        ))
    };
    Case::finish(client("set").stdin(File::open(case.path("value"))?))?;
    Case::finish(&mut client("get"))
}

/// Holds as many of what `make` gives as the case's size.
fn hold<T>(case: &mut Case, make: impl Fn(&RemoteHost, &LaunchSpec) -> Result<T>) -> Result<()> {
    let _daemon = Service::on_socket(case, "host --listen unix:socket")?;
    let address = format!("unix:{}", case.path("socket").display());
    let host = RemoteHost::connect(&address.parse()?)?;
    let spec = LaunchSpec::new(auth_vm_kernel::IMAGE);
    let held = (0..case.size).map(|_| make(&host, &spec));
    held.collect::<Result<Vec<_>>>().map(drop)
}

/// Holds one client's guests.
fn guests(case: &mut Case) -> Result<()> {
    hold(case, |host, spec| Ok(host.launch(spec)?))
}

/// Holds one client's pools.
fn pools(case: &mut Case) -> Result<()> {
    hold(case, |host, spec| Ok(host.pool(spec)?))
}

/// Holds one peer's clients.
fn clients(case: &mut Case) -> Result<()> {
    // The one that `hold` connects is a client too.
    case.size -= 1;
    hold(case, |host, _| {
        let client = RemoteHost::connect(host.address())?;
        client.info()?;
        Ok(client)
    })
}
