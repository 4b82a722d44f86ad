//! Standard output.

use std::io::{self, ErrorKind, Write};

/// A reader that leaves early, as `head` does, must not change the exit status.
pub(crate) fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}
