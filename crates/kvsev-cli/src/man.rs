//! `kvsev man`: manual pages with the texts of `--help`.

use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

/// Each page's first line, a comment by which a later run knows it.
const MARK: &str = ".\\\" Written by `kvsev man`, which may replace this file.\n";

/// Write manual pages for this command and each of its subcommands
///
/// They have the texts of --help. Pages that an earlier run wrote are replaced. If any other file or
/// a link is in the way, nothing is written.
///
/// For example: kvsev man ~/.local/share/man/man1
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder for the pages; made if absent
    dir: PathBuf,
}

pub(crate) fn run(Args { dir }: Args, program: Command) -> anyhow::Result<ExitCode> {
    // `serve` would otherwise go by the name of memcached.
    let mut program = program.disable_help_subcommand(true).mut_subcommands(|it| {
        let name = format!("kvsev-{}", it.get_name());
        it.display_name(name)
    });
    program.build();
    let visible = program.get_subcommands().filter(|it| !it.is_hide_set());

    fs::create_dir_all(&dir).with_context(|| format!("cannot create {dir:?}"))?;
    let mut pages = Vec::new();
    for command in visible.chain([&program]) {
        let (name, text) = page(command)?;
        let path = dir.join(name);
        let replaces = is_earlier_page(&path).with_context(|| format!("cannot write {path:?}"))?;
        pages.push((path, text, replaces));
    }
    for (path, text, replaces) in pages {
        write(&dir, &path, &text, replaces).with_context(|| format!("cannot write {path:?}"))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Fails if anything else is there.
fn is_earlier_page(path: &Path) -> anyhow::Result<bool> {
    let found = match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        found => found?,
    };
    let mut start = Vec::new();
    if found.is_file() {
        (File::open(path)?.take(MARK.len() as u64)).read_to_end(&mut start)?;
    }
    ensure!(
        start == MARK.as_bytes(),
        "something is there that `kvsev man` did not write; move it away, or name another folder"
    );
    Ok(true)
}

/// A rename follows no link, and leaves no page half written.
fn write(dir: &Path, path: &Path, text: &[u8], replaces: bool) -> anyhow::Result<()> {
    let readable = Permissions::from_mode(0o644);
    let mut file = (tempfile::Builder::new().permissions(readable)).tempfile_in(dir)?;
    file.write_all(text)?;
    let placed = match replaces {
        true => file.persist(path),
        false => file.persist_noclobber(path),
    };
    Ok(placed.map(drop).map_err(|failure| failure.error)?)
}

/// The file's name, and its text.
fn page(command: &Command) -> anyhow::Result<(String, Vec<u8>)> {
    let source = concat!("KVSEV ", env!("CARGO_PKG_VERSION"));
    // An empty date would be left out, and the source be taken for it.
    let man = Man::new(command.clone()).date(" ").source(source);
    let mut text = Vec::from(MARK);
    man.render_title(&mut text)?;
    man.render_name_section(&mut text)?;
    man.render_synopsis_section(&mut text)?;
    man.render_description_section(&mut text)?;
    man.render_options_section(&mut text)?;
    if command.has_subcommands() {
        man.render_subcommands_section(&mut text)?;
    }
    if let Some(help) = command.get_after_long_help() {
        sections(&help.to_string()).to_writer(&mut text)?;
    }
    Ok((man.get_filename(), text))
}

/// clap_mangen would run all of these together, as one paragraph. `help!` has their format.
fn sections(help: &str) -> Roff {
    let (mut roff, mut lines) = (Roff::new(), help.lines().peekable());
    while let Some(line) = lines.next() {
        if let Some(meaning) = lines.next_if(|next| next.starts_with("   ")) {
            roff.control("TP", []).text([bold(line.trim())]);
            roff.text([roman(meaning.trim())]);
        } else if let Some(paragraph) = line.strip_prefix("  ") {
            roff.control("PP", []).text([roman(paragraph)]);
        } else if let Some(heading) = line.strip_suffix(':') {
            // Flags keep their case.
            let upper = |word: &str| match word.starts_with('-') {
                true => word.to_owned(),
                false => word.to_uppercase(),
            };
            let words = Vec::from_iter(heading.split(' ').map(upper));
            roff.control("SH", [words.join(" ").as_str()]);
        }
    }
    roff
}
