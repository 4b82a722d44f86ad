//! `kvsev move`: takes a store from a directory into a bucket, or back.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{anyhow, bail};
use kvsev::Store;
use kvsev_server::StartError;
use kvsev_shell::Contents;

use crate::stdout::print;
use crate::store::{PlaceArgs, StoreArgs, ownership};

/// Move a stopped store into a bucket or a directory that holds none, and print its head
///
/// Give the flags that would open it where it is, and for a bucket a --witness. The store is copied,
/// read back and opened in its new place. The old files are left for you to remove.
///
/// Stop every server of the store first. A directory that has had no witness also needs the
/// --expect-head that its stop logged. A store with items in a tier cannot be moved. It keeps its
/// key, so it cannot change to one that a broker derives.
#[derive(clap::Args)]
#[command(mut_group("place", |group| group.required(true)))]
#[command(mut_group("key_source", |group| group.required(true)))]
pub(crate) struct Args {
    /// The new place: s3://BUCKET/PREFIX, file:///PATH or a directory
    #[arg(long, value_name = "URL|DIR")]
    to: PathBuf,

    #[command(flatten)]
    store: StoreArgs,
}

/// A store of the first release does not record its tier, so only its items can tell.
fn check_whole(contents: &Contents<'_>) -> anyhow::Result<()> {
    match kvsev_server::annex_of(None, contents) {
        Err(StartError::TierNotNamed) => {
            bail!(
                "the store has items in a tier, which a bucket cannot have and this does not move"
            )
        }
        found => Ok(found.map(drop)?),
    }
}

pub(crate) fn run(Args { to, store }: Args) -> anyhow::Result<ExitCode> {
    let (source, place) = (store.builder()?, PlaceArgs::at(to));
    store.key.check_outside(place.data_dir.as_deref())?;
    let moved = kvsev_shell::move_from_if(place.add_to(source.clone())?, &source, check_whole);
    let explain = |error: anyhow::Error| {
        error
            .downcast()
            .map_or_else(|it| it, |it| store.explain(it))
    };
    let head = Store::close(moved.map_err(explain)?)
        .map_err(|error| anyhow!("the store has moved, but: {error}"))?;
    ownership::hand_back(place.data_dir.as_deref(), None)?;
    say!("kvsev: the store has moved. Its old files are out of date, so remove them");
    print(&format!("{head}\n"))?;
    Ok(ExitCode::SUCCESS)
}
