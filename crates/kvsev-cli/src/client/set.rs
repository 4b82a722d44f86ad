//! `kvsev set`.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use kvsev_client::Item;

use super::{SessionArgs, conclude};

/// Attest a server, set a key, and wait until the Auth VM has vouched for the write
///
/// Exits with 0 once it has, 1 for a refusal or an alarm, and 2 for any other failure.
#[derive(clap::Args)]
#[group(id = "set")]
#[command(after_long_help = help!("server-evidence", "client"))]
pub(crate) struct Args {
    /// From 1 to 250 bytes
    key: OsString,
    /// The value [default: standard input]
    value: Option<OsString>,
    /// Let the item expire after this long; 0 means never
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    ttl: u32,
    /// memcached's flags for the item
    #[arg(long, default_value_t = 0)]
    flags: u32,
    #[command(flatten)]
    session: SessionArgs,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut item = Item::new([]);
    match args.value {
        Some(value) => item.value = value.into_vec(),
        None => {
            let mut input = io::stdin().take(kvsev::MAX_VALUE_LEN as u64 + 1);
            input.read_to_end(&mut item.value)?;
        }
    }
    item.flags = args.flags;
    item.expires = (args.ttl > 0).then(|| SystemTime::now() + Duration::from_secs(args.ttl.into()));
    conclude(async {
        let client = args.session.connect().await?;
        client.set_item(args.key.as_bytes(), &item).await?;
        Ok(ExitCode::SUCCESS)
    })
}
