//! `kvsev serve`: a memcached server.

#[allow(unsafe_code)]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod allocator;
mod args;
mod config;
mod descriptors;
mod extended;
mod log;
mod opening;
mod orders;
mod owner;
mod pid_file;
mod process;
mod terms;
mod tier;
mod values;

use std::path::Path;
use std::process::ExitCode;

use kvsev::{Acknowledge, Builder, Error, FileProblem};
use kvsev_server::{Config, Secrets};
use tracing::{error, warn};

pub(crate) use self::args::Args;
pub(crate) use self::extended::TierArgs;
use self::orders::Orders;
pub(crate) use self::process::Account;
use self::terms::Life;
use crate::{core_files, tamperable};

/// Whether this program was run as `memcached`, or as a build of it such as `memcached-debug`.
pub(crate) fn is_named_memcached() -> bool {
    let program = std::env::args_os().next().unwrap_or_default();
    let name = Path::new(&program).file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(b"memcached")
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut config = args.config()?;
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    allocator::tune(&mut config);
    let account = args.user.as_deref().map(Account::named).transpose()?;
    if args.daemon && !process::is_detached() {
        return process::detach();
    }
    // Only the process that stays asks for the key, and before core files can be allowed.
    let builder = args.store.builder()?;
    // That is what a dump of keys may keep of the items that are overwritten meanwhile.
    let builder = builder.view_limit(config.memory_limit / 8);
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

/// Takes `owner` once it has been told that the server has started.
fn start(
    args: &Args,
    mut config: Config,
    mut builder: Builder,
    mut account: Option<&Account>,
    owner: &mut Option<Secrets>,
) -> anyhow::Result<()> {
    let place = &args.store.place;
    let (orders, has_bucket) = (
        Orders::from_signals(place.is_given())?,
        place.data_url.is_some(),
    );
    descriptors::reserve(args, &config)?;
    if config.acknowledge == Acknowledge::Queued && config.evict && !place.is_given() {
        warn!("--acknowledge queued: a set that has been answered can be rolled back or lost");
    }

    // /dev/kvm and the TLS key may be open to root alone.
    if let Some(tls) = config.tls.as_mut().filter(|_| args.vault) {
        tls.vault = Some(args.store.start_vault()?);
    }
    // A store in a bucket may be opened again at any time, so the first opening has no more rights.
    account
        .take_if(|_| has_bucket)
        .map(Account::assume)
        .transpose()?;
    opening::rehearse(args, &config, account)?;
    if let Some(owner) = owner {
        builder = builder.owner_key(owner.owner_key.clone());
    }
    let news = orders.clone();
    let builder = builder.on_alarm(move |alarm| match alarm {
        // Damage is logged where it meets a command, which limits the rate.
        Error::Damaged(_) => {}
        Error::Superseded(_) if has_bucket => {
            warn!("{alarm}; this server steps down");
            news.step_down();
        }
        Error::File(file) if has_bucket && *file.problem() == FileProblem::Missing => {
            error!(
                "{alarm}, so the bucket was rolled back or has lost objects; a snapshot mends that"
            );
        }
        _ => error!("{alarm}"),
    });
    let started = None;
    Life {
        args,
        config,
        builder,
        account,
        orders,
        owner,
        started,
    }
    .run()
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
    if args.store.names_a_store() && !args.store.place.is_given() {
        warn!(
            "there is an --owner-key but no --data-dir, so this store begins empty and keeps nothing"
        );
    }
    if let (true, 0, Err(error)) = (args.daemon, args.verbose, log::connect(&args.syslog)) {
        let socket = &args.syslog;
        warn!("-d: nothing more is logged until {socket:?} works ({error}); -v keeps stderr open");
    }
}
