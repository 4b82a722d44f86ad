//! Output in two columns: a label, and what there is to say about it.

use std::fmt::Display;
use std::io;

use crate::stdout::print;

const LABEL_WIDTH: usize = 12;

/// Later lines of `text` line up under its first.
pub(crate) fn row(label: &str, text: impl Display) -> io::Result<()> {
    let text = text.to_string();
    let text = text.replace('\n', &format!("\n{:LABEL_WIDTH$}", ""));
    print(&format!("{label:LABEL_WIDTH$}{text}\n"))
}

/// What a store's Auth VM is worth, a sentence to a line.
pub(crate) fn protection_row(store: &kvsev::Store) -> io::Result<()> {
    let sentences = store.protection().to_string();
    row("protection", sentences.replace(". ", ".\n"))
}
