//! Where the server's log goes: to standard error, and with `-d` to the system's log.

use std::io::{self, Write};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tracing::Level;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::{LevelFilter, Targets, filter_fn};
use tracing_subscriber::fmt::layer;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

/// The target of the lines that hold the head for the next start. They always go to both logs.
pub(super) const LAST_WORDS: &str = "last_words";

/// Other crates would log each retry of a request, and with -vv its details.
const OURS: [&str; 3] = ["kvsev", "snp", LAST_WORDS];

/// The facility `daemon` and the severity `notice`. Each line names its own level.
const PRIORITY: u8 = 3 * 8 + 5;

/// Takes each line in one write.
struct Syslog(PathBuf);

impl Write for Syslog {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let tag = format!("<{PRIORITY}>kvsev[{}]: ", std::process::id());
        connect(&self.0)?.send(&[tag.as_bytes(), line.trim_ascii()].concat())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Each line connects anew, since the logger may have restarted.
pub(super) fn connect(syslog: &Path) -> io::Result<UnixDatagram> {
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(Duration::from_secs(1)))?;
    socket.connect(syslog).map(|()| socket)
}

pub(super) fn start(verbosity: u8, is_detached: bool, syslog: &Path) {
    let level = match verbosity {
        0 => LevelFilter::INFO,
        1 => LevelFilter::DEBUG,
        _ => LevelFilter::TRACE,
    };
    // A complaint about a closed stderr would go to stderr, and panic.
    let stderr = layer().with_target(false).log_internal_errors(false);
    let syslog = syslog.to_owned();
    let system = layer().with_target(false).log_internal_errors(false);
    // Clients' keys, which -vv logs, stay out of it.
    let is_for_system = filter_fn(move |line| {
        line.target() == LAST_WORDS || is_detached && *line.level() <= Level::INFO
    });
    let system = system
        .without_time()
        .with_writer(move || Syslog(syslog.clone()));
    tracing_subscriber::registry()
        .with(
            Targets::new()
                .with_targets(OURS.map(|it| (it, level)))
                .with_default(Level::WARN),
        )
        .with(stderr.with_writer(io::stderr))
        .with(system.with_filter(is_for_system))
        .init();
}
