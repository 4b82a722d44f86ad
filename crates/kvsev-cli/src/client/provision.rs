//! `kvsev provision`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use kvsev_client::{Alarm, Error};

use super::{ServerArgs, conclude, identity, label};
use crate::stdout::print;
use crate::store::OwnerKeyArgs;
use crate::verify::REFUSED;

/// Attest a server that was started with --await-owner, and hand it its keys
///
/// Exits with 0 once the server serves, 1 if it is refused, and 2 for any other failure, such as
/// a store that does not open.
#[derive(clap::Args)]
#[group(id = "provision")]
#[command(mut_group("key_source", |group| group.required(true)))]
#[command(after_long_help = help!("provision", "server-evidence"))]
pub(crate) struct Args {
    #[command(flatten)]
    key: OwnerKeyArgs,
    /// The certificate that the server is to show, and any intermediates, in PEM
    #[arg(long, value_name = "FILE")]
    tls_cert: PathBuf,
    /// Its key, if that is not in the same file
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Have a server with --data-dir create its store. Otherwise it only opens one
    #[arg(long)]
    create: bool,
    #[command(flatten)]
    server: ServerArgs,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let owner = args.key.load(None)?.context("there is no --owner-key")?;
    let tls = identity(&args.tls_cert, args.tls_key.as_deref())?;
    let builder = args.server.builder()?.store_id(owner.store_id());
    conclude(async {
        let (address, file) = (&args.server.server, owner.encode());
        let key = file.as_bytes();
        let outcome = match args.create {
            true => builder.provision_new_store(address, key, &tls).await,
            false => builder.provision(address, key, &tls).await,
        };
        let report = match outcome {
            Err(Error::Alarm(other @ Alarm::OtherStore { .. })) => {
                say!("kvsev: REFUSED: the server waits for another owner key: {other}");
                return Ok(REFUSED.into());
            }
            report => report?,
        };
        label(&report, "the server");
        print("The server is attested, has its keys, and serves.\n")?;
        Ok(ExitCode::SUCCESS)
    })
}
