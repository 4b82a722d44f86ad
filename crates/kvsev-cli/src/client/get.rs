//! `kvsev get`.

use std::ffi::OsString;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use kvsev_client::Lookup;

use super::{SessionArgs, conclude};

const ABSENT: u8 = 3;
const UNPROVED: &str =
    "the key is absent, but that is unproved: under -X it is only the attested server's word";

/// Attest a server, and print a key's value once the Auth VM has vouched for it
///
/// A terminal gets the value escaped, and anything else gets its bytes. Exits with 0 for a value, 3
/// for a miss, 1 for a refusal or an alarm, and 2 for any other failure. A server under -X proves no
/// miss, and the message then says so.
#[derive(clap::Args)]
#[group(id = "get")]
#[command(after_long_help = help!("server-evidence", "client"))]
pub(crate) struct Args {
    /// From 1 to 250 bytes
    key: OsString,
    #[command(flatten)]
    session: SessionArgs,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    conclude(async {
        let client = args.session.connect().await?;
        let value = match client.lookup(args.key.as_bytes()).await? {
            Lookup::Found(item) => item.value,
            Lookup::ProvedMiss => return missed("the key is absent"),
            Lookup::UnprovedMiss => return missed(UNPROVED),
        };
        let mut out = io::stdout();
        let written = match out.is_terminal() {
            true => writeln!(out, "{}", value.escape_ascii()),
            false => out.write_all(&value).and_then(|()| out.flush()),
        };
        match written {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(ExitCode::SUCCESS),
        }
    })
}

fn missed(words: &str) -> anyhow::Result<ExitCode> {
    say!("kvsev: {words}");
    Ok(ABSENT.into())
}
