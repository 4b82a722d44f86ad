//! `kvsev host-vms`: the VMs that durable stores have left in a daemon.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::Context;
use auth_protocol::owner::Claim;
use kvsev::Head;
use snp_host_client::{Address, Credentials, LastingClient, LastingName, RemoteHost};

use crate::stdout::print;

/// A listing waits for its turn behind the calls of the stores that it lists.
const DEADLINE: Duration = Duration::from_secs(120);

/// List the Auth VMs that a `kvsev host` daemon keeps for durable stores, or free retired stores' VMs
///
/// A client sees only its own. Root and the daemon's own user see all, at a unix: address.
#[derive(clap::Args)]
#[command(after_long_help = help!("host-vms"))]
pub(crate) struct Args {
    /// The daemon, at unix:PATH, vsock:host:PORT or tls:HOST:PORT
    #[arg(long, value_name = "ADDR")]
    host: Address,

    /// A client's file from `kvsev host-certs`, which a tls: address needs
    #[arg(long, value_name = "FILE")]
    host_credentials: Option<PathBuf>,

    /// End the VMs with these NAMEs in the list, or none if one is in use. Without a witness,
    /// nothing then shows that their stores' files are the latest
    #[arg(long, value_name = "NAME", num_args = 1.., value_delimiter = ',', value_parser = name)]
    danger_free: Vec<LastingName>,
}

fn name(text: &str) -> anyhow::Result<LastingName> {
    let name = hex::FromHex::from_hex(text).ok().map(LastingName);
    name.context("give the 32 hex digits in the list's first column")
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut options = RemoteHost::options().deadline(DEADLINE);
    if let Some(path) = &args.host_credentials {
        options = options.credentials(Credentials::read(path)?);
    }
    let daemon = options.connect(&args.host)?;
    if args.danger_free.is_empty() {
        let clients = daemon.lasting_clients();
        print(&table(clients.context("cannot list the daemon's VMs")?))?;
        return Ok(ExitCode::SUCCESS);
    }
    let freed = daemon.danger_free(&args.danger_free);
    for client in freed.context("cannot free the VMs")? {
        let head = head(&client).map_or("-".into(), |it| it.to_string());
        print(&format!("freed {}  head {head}\n", client.name))?;
    }
    say!(
        "A store with no witness now opens only with --expect-head. Give the head that its last \
         stop logged; only the daemon vouches for those above."
    );
    Ok(ExitCode::SUCCESS)
}

fn head(client: &LastingClient) -> Option<Head> {
    match Claim::parse(client.reply.as_ref()?) {
        Claim::Holds(head) => Some(Head::from(head)),
        Claim::HandedOver(parting) => Some(Head::from(*parting.head())),
        Claim::Nothing => None,
    }
}

/// The longest idle come first. No cell has a space, so that `awk` can pick the columns.
fn table(mut clients: Vec<LastingClient>) -> String {
    clients.sort_by_key(|it| std::cmp::Reverse(it.idle));
    let mut rows =
        vec![["NAME", "OWNER", "STATE", "IDLE", "VMS", "EPOCH", "STORE"].map(String::from)];
    rows.extend(clients.iter().map(|client| {
        let (head, none) = (head(client), || "-".to_owned());
        [
            client.name.to_string(),
            client.owner.clone(),
            (if client.is_in_use { "in-use" } else { "closed" }).into(),
            client.idle.map_or_else(none, span),
            client.guests.to_string(),
            head.map_or_else(none, |it| it.epoch().to_string()),
            head.map_or_else(none, |it| hex::encode(it.store_id())),
        ]
    }));
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max();
    let widths: [_; 7] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; 7]| {
        let cells = (row.iter().zip(widths)).map(|(cell, width)| format!("{cell:width$}  "));
        String::from_iter(cells).trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

fn span(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
