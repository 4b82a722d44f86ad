//! One run of a script, against a new server on loopback.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::num::NonZero;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use kvsev_client::{Client, Policy};
use kvsev_server::{Attester, Config, DangerTamper, Endpoint, Server, Target, TierFile, TlsFiles};
use tempfile::{NamedTempFile, TempDir};
use tokio::runtime::Runtime;

use super::client::Request;
use super::scripts::{Change, KEY, LONG, NOTE, OTHER, SENT, Script, Wait};
use crate::host::LabHost;
use crate::machine::Program;
use crate::victim::store_on;

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Run {
    Unharmed,
    Unbound,
    Bound,
}

pub(super) struct Transcript {
    /// The items, before the request and after it.
    pub(super) before: String,
    pub(super) after: String,
    pub(super) replies: String,
    /// The integrity failures that the server has counted.
    pub(super) failures: u64,
}

struct Site {
    server: Server,
    host: LabHost,
    attester: Option<Attester>,
    folder: TempDir,
}

pub(super) fn perform(
    tamper: &DangerTamper,
    script: &Script,
    request: &Request,
    run: Run,
) -> Result<Transcript> {
    let (site, wait) = (Site::start(script.wait, request)?, script.wait);
    let long = match wait {
        Wait::Client | Wait::Loading => ".".repeat(500_000) + SENT,
        _ => String::new(),
    };
    let items = [(KEY, "100"), (OTHER, "900"), (NOTE, SENT), (LONG, &long)];
    let sets = items.map(|(key, data)| format!("set {key} 0 0 {}\r\n{data}", data.len()));
    site.ask(&sets.join("\r\n"))?;
    let items = || site.ask(&format!("get {KEY} {OTHER} new"));
    let (before, cas) = (items()?, site.number(&format!("mg {KEY} c"), "HD c")?);
    let attested = site.connect_attested()?;

    let is_stalled = matches!(wait, Wait::Queue | Wait::Turn | Wait::Reply);
    let stall = is_stalled.then(|| site.stall()).transpose()?;
    let (from, to) = match script.change {
        Change::Text(from, to) => (from.into(), to.into()),
        Change::Number(from) => (from.to_ne_bytes().to_vec(), cas.to_ne_bytes().to_vec()),
        Change::Word(from) => (from.to_ne_bytes().into(), 9u32.to_ne_bytes().into()),
    };
    let target = match wait {
        Wait::Queue | Wait::Staging => Target::Requests,
        Wait::Reply | Wait::Seal | Wait::Loading => Target::Answers,
        Wait::Turn | Wait::Rest | Wait::Client => Target::Bytes,
    };
    // The unharmed run waits as the others do, since its bytes are overwritten with themselves.
    let to = if run == Run::Unharmed { &from } else { &to };
    tamper.replace(target, &from, to, run == Run::Unbound);
    let await_hit = move || {
        let began = Instant::now();
        while tamper.hits() == 0 {
            ensure!(began.elapsed() < PATIENCE, "it never waited");
            thread::sleep(Duration::from_millis(1));
        }
        drop(stall);
        Ok(())
    };

    let replies = match (request, attested) {
        (&Request::Attested(key, value), Some((runtime, client))) => {
            let ask = async move {
                match value {
                    Some(value) => client.set(key, value).await.map(|()| "STORED".into()),
                    None => client.get(key).await.map(|found| format!("{found:?}")),
                }
            };
            let asking = thread::spawn(move || runtime.block_on(ask));
            await_hit()?;
            let reply = asking.join().map_err(|_| anyhow!("the client panicked"))?;
            reply.unwrap_or_else(|error| format!("ERROR {error}")) + "\n"
        }
        _ => {
            let (mut stream, bytes) = (site.connect()?, request.bytes());
            let withheld = if wait == Wait::Rest { 50 } else { 0 };
            let (first, rest) = bytes.split_at(bytes.len() - withheld);
            stream.write_all(first)?;
            await_hit()?;
            stream.write_all(rest)?;
            let mut replies = Vec::new();
            // A connection that is cut may be reset.
            let _ = stream.read_to_end(&mut replies);
            request.decode(&replies)?
        }
    };
    tamper.cease();
    Ok(Transcript {
        before,
        after: items()?,
        replies,
        failures: site.number("stats", "kvsev_integrity_failures ")?,
    })
}

impl Site {
    fn start(wait: Wait, request: &Request) -> Result<Self> {
        let (host, folder) = (LabHost::new(Program::AuthVm, true), tempfile::tempdir()?);
        let (mut config, loopback) = (Config::default(), (Ipv4Addr::LOCALHOST, 0).into());
        config.listen = vec![Endpoint::Tcp(loopback)];
        config.threads = NonZero::<usize>::MIN;
        if matches!(wait, Wait::Staging | Wait::Loading) {
            config.tier = Some(TierFile::new(folder.path().join("tier"), 4 << 20));
        }
        if let Request::Attested(..) = request {
            let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
            let mut file = NamedTempFile::new_in(&folder)?;
            file.write_all((made.cert.pem() + &made.signing_key.serialize_pem()).as_bytes())?;
            let (_, pem) = file.keep()?;
            config.listen.push(Endpoint::Tls(loopback));
            config.tls = Some(TlsFiles::new(&pem, &pem));
            config.attester = Some(Attester::software()?);
            // A miss is then on the server's word. A client would refuse any other key's proof.
            config.allow_dump = false;
        }
        // Under a lease, a read that is meant to wait for the host would not.
        let store = store_on(&host).without_leases().build()?;
        Ok(Self {
            attester: config.attester.clone(),
            server: Server::start(store, config)?,
            host,
            folder,
        })
    }

    fn address(&self, listener: usize) -> Result<SocketAddr> {
        match self.server.endpoints().get(listener) {
            Some(Endpoint::Tcp(address) | Endpoint::Tls(address)) => Ok(*address),
            _ => bail!("the server does not listen"),
        }
    }

    fn connect(&self) -> Result<TcpStream> {
        let stream = TcpStream::connect(self.address(0)?)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(stream)
    }

    fn connect_attested(&self) -> Result<Option<(Runtime, Client)>> {
        let Some(pin) = self.attester.as_ref().and_then(Attester::software_sp_pin) else {
            return Ok(None);
        };
        let trusting = |pin| Policy::standard().danger().trust_test_root_sha256(pin);
        let builder = Client::builder(trusting(pin))
            .auth_vm_policy(trusting(self.host.pin()))
            .state_folder(self.folder.path().join("state"))
            .timeout(PATIENCE)
            // Otherwise a request for a signed head goes first, and hangs in its place.
            .danger_check_in_background();
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build()?;
        let client = runtime.block_on(builder.connect(&self.address(1)?.to_string()))?;
        Ok(Some((runtime, client)))
    }

    fn ask(&self, lines: &str) -> Result<String> {
        let (mut stream, mut replies) = (self.connect()?, String::new());
        stream.write_all(format!("{lines}\r\nquit\r\n").as_bytes())?;
        stream.read_to_string(&mut replies)?;
        Ok(replies)
    }

    /// The number that follows `words` in the reply.
    fn number(&self, line: &str, words: &str) -> Result<u64> {
        let reply = self.ask(line)?;
        let rest = (reply.split_once(words)).and_then(|(_, rest)| rest.lines().next());
        Ok(rest.with_context(|| reply.clone())?.parse()?)
    }

    /// Has a commit hang at the host, until the result is dropped.
    fn stall(&self) -> Result<mpsc::Sender<()>> {
        let ((hangs, is_hanging), (release, released)) = (mpsc::channel(), mpsc::channel());
        self.host.carry_with(move |machine, vm, request| {
            // Both fail at once after the release.
            let _ = (hangs.send(()), released.recv());
            machine.call(vm, request)
        });
        self.connect()?.write_all(b"set hangs 0 0 1\r\n1\r\n")?;
        is_hanging.recv_timeout(PATIENCE)?;
        Ok(release)
    }
}
