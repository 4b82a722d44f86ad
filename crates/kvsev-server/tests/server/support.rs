use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use kvsev::{Builder, OwnerKey, Store};
use kvsev_server::{Config, Endpoint, Server, StartError, TierFile};
use kvsev_tiered::OpenError;
use tempfile::TempDir;

pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
pub(crate) const DAMAGED: &str = "SERVER_ERROR integrity failure\r\n";

pub(crate) struct Fixture {
    pub(crate) server: Server,
    pub(crate) store: Store,
}

pub(crate) fn start() -> Fixture {
    start_with(|_| {})
}

pub(crate) fn start_with(adjust: impl FnOnce(&mut Config)) -> Fixture {
    start_on(Store::simulated().unwrap(), adjust)
}

pub(crate) fn start_on(store: Store, adjust: impl FnOnce(&mut Config)) -> Fixture {
    try_on(store, adjust).unwrap()
}

pub(crate) fn config(adjust: impl FnOnce(&mut Config)) -> Config {
    let mut config = Config::default();
    config.listen = vec![Endpoint::Tcp((Ipv4Addr::LOCALHOST, 0).into())];
    config.metrics = Some((Ipv4Addr::LOCALHOST, 0).into());
    config.deadline = PATIENCE;
    adjust(&mut config);
    config
}

pub(crate) fn try_on(
    store: Store,
    adjust: impl FnOnce(&mut Config),
) -> Result<Fixture, StartError> {
    let server = Server::start(store.clone(), config(adjust))?;
    Ok(Fixture { server, store })
}

/// A folder for durable stores of one owner.
pub(crate) struct Site(TempDir);

impl Site {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A simulated Auth VM goes with its store, so nothing vouches for the files.
    pub(crate) fn builder(&self, name: &str) -> Builder {
        let builder = Store::builder().simulated().directory(self.path(name));
        let builder = builder.owner_key(OwnerKey::from_bytes(&[7; 32]));
        builder.danger_skip_rollback_check()
    }

    pub(crate) fn tier(&self, name: &str) -> TierFile {
        TierFile::new(self.path(name), 4 << 20)
    }

    /// Starts a server on a store that exists.
    pub(crate) fn serve(&self, data: &str, tier: Option<&str>) -> Result<Fixture, StartError> {
        let tier = tier.map(|name| self.tier(name));
        try_on(self.builder(data).build()?, |config| config.tier = tier)
    }

    /// A new store in `data`, whose server has a tier in `tier`.
    pub(crate) fn start(&self) -> Fixture {
        start_on(self.create(), |config| {
            config.tier = Some(self.tier("tier"))
        })
    }

    pub(crate) fn create(&self) -> Store {
        self.builder("data").create().unwrap()
    }

    pub(crate) fn open(&self) -> Store {
        self.builder("data").build().unwrap()
    }
}

impl Fixture {
    pub(crate) fn stop(self) {
        drop(self.server);
        self.store.close().unwrap();
    }

    /// Has two items reaped in turn, so that a whole round of tidying has passed.
    pub(crate) fn await_tidying(&self, doomed: [&str; 2]) {
        for key in doomed {
            // An expiry in the past would remove it at once.
            let (items, touch) = (self.stat("curr_items"), format!("touch {key} 2\r\n"));
            assert_eq!(self.connect().ask(&touch), "TOUCHED\r\n");
            eventually(|| self.stat("curr_items") < items);
        }
    }

    pub(crate) fn connect(&self) -> Client {
        let Endpoint::Tcp(address) = self.server.endpoints()[0] else {
            panic!("not TCP");
        };
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Client(BufReader::new(stream))
    }

    pub(crate) fn stat(&self, name: &str) -> u64 {
        let (stats, start) = (self.connect().ask("stats\r\n"), format!("STAT {name} "));
        let value = stats.lines().find_map(|line| line.strip_prefix(&start));
        value.unwrap().parse().unwrap()
    }

    pub(crate) fn http(&self, path: &str) -> String {
        let mut stream = TcpStream::connect(self.server.metrics_address().unwrap()).unwrap();
        let (request, mut response) = (format!("GET {path} HTTP/1.1\r\n\r\n"), String::new());
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    /// Flips a bit at `offset` from where `text` is stored. Doing it again repairs the damage.
    pub(crate) fn garble(&self, text: impl AsRef<[u8]>, offset: usize) {
        let text = text.as_ref();
        let found = self.store.danger_tamper(|map, _| {
            map.danger_regions().into_iter().any(|(_, region)| {
                let at = region.windows(text.len()).position(|bytes| bytes == text);
                at.map(|at| region[at + offset] ^= 1).is_some()
            })
        });
        assert!(found, "{} is not stored", text.escape_ascii());
    }

    /// Nothing is sealed while `body` runs.
    pub(crate) fn holding_seals<T>(&self, body: impl FnOnce() -> T) -> T {
        let ((entered, has_entered), (release, released)) =
            (mpsc::channel(), mpsc::channel::<()>());
        drop(self.store.transaction_async(move |_| {
            entered.send(()).unwrap();
            released.recv().unwrap_err();
            Ok::<_, kvsev::Error>(())
        }));
        has_entered.recv().unwrap();
        let _release_even_on_panic = release;
        body()
    }
}

pub(crate) struct Client(pub(crate) BufReader<TcpStream>);

impl Client {
    pub(crate) fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
    }

    /// Empty once the server has closed.
    pub(crate) fn line(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        line
    }

    /// The replies before the next `MN`.
    pub(crate) fn replies(&mut self) -> String {
        let lines = std::iter::repeat_with(|| self.line());
        let lines = lines.inspect(|line| assert!(!line.is_empty(), "the server has closed"));
        lines.take_while(|line| line != "MN\r\n").collect()
    }

    pub(crate) fn ask(&mut self, requests: &str) -> String {
        self.send(format!("{requests}mn\r\n"));
        self.replies()
    }

    pub(crate) fn set(&mut self, key: &str, data: &str) {
        assert_eq!(self.ask(&set(key, data)), "STORED\r\n", "{key}");
    }

    pub(crate) fn get(&mut self, key: &str) -> String {
        self.ask(&format!("get {key}\r\n"))
    }

    /// Whether nothing arrives for a while. A slow machine can only make this true.
    pub(crate) fn is_silent(&mut self) -> bool {
        let a_while = Some(Duration::from_millis(200));
        self.0.get_ref().set_read_timeout(a_while).unwrap();
        let silent = self.0.fill_buf().is_err();
        self.0.get_ref().set_read_timeout(Some(PATIENCE)).unwrap();
        silent
    }
}

pub(crate) fn set(key: &str, data: &str) -> String {
    format!("set {key} 0 0 {}\r\n{data}\r\n", data.len())
}

/// It takes 4112 bytes in a tier.
pub(crate) fn data(number: usize) -> String {
    format!("text {number:11}").repeat(256)
}

/// Why the tier refused a start.
#[track_caller]
pub(crate) fn tier_refusal<T>(started: Result<T, StartError>) -> OpenError {
    match started.map(drop) {
        Err(StartError::Tier(_, why)) => *why.downcast().unwrap(),
        other => panic!("{other:?}"),
    }
}

pub(crate) fn value(key: &str, data: &str) -> String {
    format!("VALUE {key} 0 {}\r\n{data}\r\n", data.len())
}

pub(crate) fn hit(key: &str, data: &str) -> String {
    value(key, data) + "END\r\n"
}

#[track_caller]
pub(crate) fn eventually(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE / 4, "it never happened");
        thread::sleep(Duration::from_millis(10));
    }
}
