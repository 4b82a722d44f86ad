//! Writes to a reader that may leave early, as `head` does. That must not change the exit status.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

const LABEL_WIDTH: usize = 12;

pub(crate) fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// A label, and what there is to say about it. Later lines of `text` line up under its first.
pub(crate) fn row(label: &str, text: impl Display) -> io::Result<()> {
    let text = text.to_string();
    let text = text.replace('\n', &format!("\n{:LABEL_WIDTH$}", ""));
    print(&format!("{label:LABEL_WIDTH$}{text}\n"))
}

pub(crate) fn complain(error: &anyhow::Error) {
    let _ = writeln!(io::stderr(), "kvsev: {error:#}");
}
