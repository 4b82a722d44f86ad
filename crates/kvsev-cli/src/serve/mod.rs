//! `kvsev serve`: a memcached server.

mod args;
mod config;
mod extended;
mod log;
mod opening;
mod owner;
mod pid_file;
mod process;
mod tier;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use kvsev::{Acknowledge, Builder, Error, Store};
use kvsev_server::{Config, Handle, Secrets, Server};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;
use tracing::{error, info, warn};

pub(crate) use self::args::Args;
use self::log::LAST_WORDS;
use self::pid_file::PidFile;
pub(crate) use self::process::Account;
pub(crate) use self::tier::TierArgs;
use crate::upkeep::control;
use crate::{core_files, tamperable};

/// Whether this program was run as `memcached`, or as a build of it such as `memcached-debug`.
pub(crate) fn is_named_memcached() -> bool {
    let program = std::env::args_os().next().unwrap_or_default();
    let name = Path::new(&program).file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(b"memcached")
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut config = args.config()?;
    let account = args.user.as_deref().map(Account::named).transpose()?;
    if args.daemon && !process::is_detached() {
        return process::detach();
    }
    // Only the process that stays asks for the key, and before core files can be allowed.
    let builder = args.store.builder()?;
    core_files::allow(args.enable_coredumps)?;
    log::start(args.verbose, args.daemon, &args.syslog);
    // Until the handlers are in place, a signal ends a server that waits for its owner.
    let mut owner = args.owner.settle(&mut config)?;
    let served = start(&args, config, builder, account.as_ref(), &mut owner);
    if let (Some(owner), Err(error)) = (owner, &served) {
        owner.report(Err(format!("{error:#}")));
    }
    served.map(|()| ExitCode::SUCCESS)
}

/// Takes `owner` once it has been told that the server serves.
fn start(
    args: &Args,
    mut config: Config,
    builder: Builder,
    account: Option<&Account>,
    owner: &mut Option<Secrets>,
) -> anyhow::Result<()> {
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGUSR1, SIGUSR2, SIGHUP])?;
    process::raise_limits(config.max_connections.get())?;
    if config.acknowledge == Acknowledge::Queued && config.evict && args.store.data_dir.is_none() {
        warn!("--acknowledge queued: a set that has been answered can be rolled back or lost");
    }

    // /dev/kvm and the TLS key may be open to root alone.
    if let Some(tls) = config.tls.as_mut().filter(|_| args.vault) {
        tls.vault = Some(args.store.start_vault()?);
    }
    let store = opening::open_store(args, &config, builder, account, owner.as_ref())?;
    let served = serve(args, &store, config, account, &mut signals, owner);
    // Opening has moved the head, so it is reported after a failed start too.
    served.and(close(&store, args.store.data_dir.is_some()))
}

fn serve(
    args: &Args,
    store: &Store,
    config: Config,
    account: Option<&Account>,
    signals: &mut Signals,
    owner: &mut Option<Secrets>,
) -> anyhow::Result<()> {
    let prepared = Server::prepare(store.clone(), config)?;
    account.map(Account::assume).transpose()?;
    core_files::allow(args.enable_coredumps)?;
    let server = prepared.listen()?;
    let _pid_file = args.pidfile.as_deref().map(PidFile::create).transpose()?;

    info!("{}", store.protection());
    owner::announce(store)?;
    warn_of_frailty(args);
    if let Some(directory) = &args.store.data_dir
        && let Err(error) = control::listen(directory, store.clone(), server.handle().clone())
    {
        warn!("kvsev head, backup, scrub and repair cannot reach this server: {error}");
    }
    if let Some(address) = server.metrics_address() {
        info!("metrics on http://{address}/metrics");
    }
    for endpoint in server.endpoints() {
        info!("listening on {endpoint}");
    }
    if let Some(owner) = owner.take() {
        owner.report(Ok(()));
    }
    if args.daemon {
        process::report_ready(args.verbose > 0)?;
    }

    let (handle, signal_handle) = (server.handle().clone(), signals.handle());
    std::thread::scope(|scope| {
        let is_durable = args.store.data_dir.is_some();
        scope.spawn(move || {
            signals
                .forever()
                .for_each(|signal| obey(signal, &handle, is_durable))
        });
        server.wait();
        signal_handle.close();
    });
    Ok(())
}

fn warn_of_frailty(args: &Args) {
    if let Some(warning) = tamperable::warning().filter(|_| !cfg!(debug_assertions)) {
        warn!("{warning}");
    }
    args.store.warn_of_staleness();
    if args.store.has_only_named_head() {
        warn!(
            "only a named head can vouch for these files. After a crash no write is lost, but nobody \
             knows the head: the server then starts only with --danger-skip-rollback-check, and a \
             rollback would not show. A --host daemon or a --witness spares that"
        );
    }
    if args.store.names_a_store() && args.store.data_dir.is_none() {
        warn!(
            "there is an --owner-key but no --data-dir, so this store begins empty and keeps nothing"
        );
    }
    if let (true, 0, Err(error)) = (args.daemon, args.verbose, log::connect(&args.syslog)) {
        let socket = &args.syslog;
        warn!("-d: nothing more is logged until {socket:?} works ({error}); -v keeps stderr open");
    }
}

fn close(store: &Store, is_durable: bool) -> anyhow::Result<()> {
    let closed = store.clone().close();
    match (&closed, is_durable) {
        (Ok(head), true) => {
            info!(target: LAST_WORDS, "stopped in epoch {}, at --expect-head {head}", head.epoch());
        }
        (Ok(head), false) => info!("stopped in epoch {}", head.epoch()),
        // Another copy has gone on, so no start can use this one's head.
        (Err(Error::Superseded(_)), _) | (Err(_), false) => {}
        (Err(_), true) => {
            let head = store.danger_unconfirmed_head();
            warn!(target: LAST_WORDS, "only this process's memory says that the last head was {head}");
            warn!(target: LAST_WORDS, "if nothing else vouches, start with --expect-head {head}");
        }
    }
    closed.map(drop).context("the store did not close cleanly")
}

fn obey(signal: i32, server: &Handle, is_durable: bool) {
    match signal {
        SIGHUP => match server.refresh_certificates() {
            Ok(()) => info!("SIGHUP: any TLS files have been read again"),
            Err(error) => error!("SIGHUP: {error}"),
        },
        SIGUSR2 if is_durable => warn!("SIGUSR2 drops no item of --data-dir; flush_all does"),
        SIGUSR2 => match server.reset() {
            Ok(()) => warn!("SIGUSR2: every item has been dropped"),
            Err(error) => error!("SIGUSR2: the cache was not reset: {error}"),
        },
        _ => server.stop(),
    }
}
