//! Opens the server's store. That stops any running copy of it, so whatever can refuse this start is
//! tried first.

use std::io::ErrorKind;

use anyhow::{Context, ensure};
use kvsev::{Builder, Store};
use kvsev_server::{Config, Endpoint, TierFile};

use super::pid_file::PidFile;
use super::{Account, Args};
use crate::store::ownership;

fn check_paths(args: &Args) -> anyhow::Result<()> {
    let directory = args.store.place.data_dir.as_deref();
    if let Some(path) = &args.pidfile {
        PidFile::check(path, directory)?;
    }
    if let Some(directory) = directory
        && let Err(error) = directory.metadata()
        && error.kind() != ErrorKind::NotFound
    {
        return Err(error).with_context(|| format!("cannot reach {directory:?}"));
    }
    Ok(())
}

/// All that the server does after it has left root.
fn rehearse_as_user(args: &Args, config: &Config) -> anyhow::Result<()> {
    check_paths(args)?;
    // The TLS files are read as root.
    let mut config = config.clone();
    config.tls = None;
    for endpoint in &mut config.listen {
        if let Endpoint::Tls(address) = endpoint {
            *endpoint = Endpoint::Tcp(*address);
        }
    }
    Ok(config.rehearse()?)
}

pub(super) fn rehearse(
    args: &Args,
    config: &Config,
    account: Option<&Account>,
) -> anyhow::Result<()> {
    config.rehearse()?;
    match account {
        Some(account) => account.try_out(|| rehearse_as_user(args, config))?,
        None => check_paths(args)?,
    }
    crate::core_files::allow(args.enable_coredumps)
}

pub(super) fn open_store(
    args: &Args,
    config: &Config,
    builder: Builder,
    account: Option<&Account>,
    creates: bool,
) -> anyhow::Result<Store> {
    let explain = |error| args.store.explain(error);
    if !args.store.place.is_given() {
        ensure!(
            !creates,
            "the server has no --data-dir to create a store in"
        );
        return builder.build().map_err(explain);
    }
    let directory = args.store.place.data_dir.as_deref();
    ownership::open_for(directory, account.and_then(Account::user), || {
        if creates {
            config.tier.iter().try_for_each(TierFile::check_new)?;
            return builder.create().map_err(explain);
        }
        let opened = kvsev_shell::build_if(builder, |contents| anyhow::Ok(config.admit(contents)?));
        opened.map_err(|error| error.downcast().map_or_else(|other| other, explain))
    })
}
