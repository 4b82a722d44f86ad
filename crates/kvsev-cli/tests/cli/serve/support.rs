use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{io, thread};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tempfile::TempDir;

pub(super) const KVSEV: &str = env!("CARGO_BIN_EXE_kvsev");
pub(super) const PATIENCE: Duration = Duration::from_secs(120);

#[track_caller]
pub(super) fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "it never happened");
        thread::sleep(Duration::from_millis(10));
    }
}

/// A server, which ends with the test.
pub(super) struct Running {
    pub(super) child: Child,
    pub(super) port: u16,
    folder: TempDir,
}

pub(super) fn serve(flags: &str) -> Running {
    let mut command = Command::new(KVSEV);
    command.args(["serve", "-p", "-1"]);
    let mut server = Running::spawn(command.args(flags.split_whitespace()));
    let endpoint = server.await_log("listening on ");
    server.port = endpoint.rsplit(':').next().unwrap().parse().unwrap_or(0);
    server
}

/// Debian's memcached.
pub(super) fn reference() -> Running {
    let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|port| port.local_addr());
    let port = free.unwrap().port();
    let flags = format!("-u nobody -l 127.0.0.1 -U 0 -p {port}");
    let mut server = Running::spawn(Command::new("memcached").args(flags.split(' ')));
    eventually(|| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok());
    server.port = port;
    server
}

impl Running {
    pub(super) fn spawn(command: &mut Command) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let log = File::create(folder.path().join("log")).unwrap();
        let child = command.stdout(log.try_clone().unwrap()).stderr(log);
        Self {
            child: child.spawn().unwrap(),
            port: 0,
            folder,
        }
    }

    pub(super) fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// The rest of the first line that holds `text`.
    pub(super) fn await_log(&mut self, text: &str) -> String {
        eventually(|| {
            let (ended, log) = (self.child.try_wait().unwrap(), self.log());
            let line = log.split_once(text).and_then(|(_, r)| r.split_once('\n'));
            assert!(line.is_some() || ended.is_none(), "it ended with: {log}");
            Some(line?.0.to_owned())
        })
    }

    pub(super) fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub(super) fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.address()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    pub(super) fn ask(&self, requests: &str) -> String {
        ask(self.connect(), requests).unwrap()
    }

    pub(super) fn signal(&self, signal: Signal) {
        let pid = Pid::from_child(&self.child);
        kill_process(pid, signal).unwrap();
        if signal == Signal::STOP {
            // On a busy machine its threads run on for a while.
            waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
        }
    }

    pub(super) fn await_exit(&mut self) -> ExitStatus {
        eventually(|| self.child.try_wait().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The replies to `requests`, whose end is found with `mn`.
pub(super) fn ask(mut stream: impl Read + Write, requests: &str) -> io::Result<String> {
    stream.write_all(format!("{requests}mn\r\n").as_bytes())?;
    let (mut stream, mut replies) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut replies)? > 0 {
        if let Some(replies) = replies.strip_suffix("MN\r\n") {
            return Ok(replies.into());
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}

/// What a start that must fail says.
#[track_caller]
pub(super) fn refusal(flags: &str) -> String {
    let mut command = Command::new(KVSEV);
    command.args(["serve", "-p", "-1"]);
    let mut server = Running::spawn(command.args(flags.split_whitespace()));
    let status = eventually(|| {
        assert!(!server.log().contains("listening on"), "{flags} started");
        server.child.try_wait().unwrap()
    });
    assert_eq!(status.code(), Some(2), "{flags}");
    server.log()
}

pub(super) fn set_mode(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

pub(super) fn write_private(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
    fs::write(&path, contents).unwrap();
    set_mode(path, 0o600);
}

/// A new authority in `ca.pem`, with `server` and `client`, each as `.pem` and `.key`.
pub(super) struct Certificates(TempDir);

impl Certificates {
    pub(super) fn new() -> Self {
        let certificates = Self(tempfile::tempdir().unwrap());
        let write = |name: String, pem: String| fs::write(certificates.file(&name), pem).unwrap();
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign];
        params.distinguished_name.push(DnType::CommonName, "ca");
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        write("ca.pem".into(), ca.pem());
        for name in ["server", "client"] {
            let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
            let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
            params.use_authority_key_identifier_extension = true;
            let certificate = params.signed_by(&key, &ca).unwrap();
            write(format!("{name}.pem"), certificate.pem());
            write_private(
                certificates.file(&format!("{name}.key")),
                key.serialize_pem(),
            );
        }
        certificates
    }

    pub(super) fn folder(&self) -> &Path {
        self.0.path()
    }

    pub(super) fn file(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub(super) fn flags(&self, verify_mode: u8) -> String {
        let folder = self.folder().display();
        format!(
            "-Z -o ssl_chain_cert={folder}/server.pem,ssl_key={folder}/server.key \
             -o ssl_ca_cert={folder}/ca.pem,ssl_verify_mode={verify_mode}"
        )
    }
}
