//! The process that faces clients.

use std::{
    env,
    io::{self, Write},
    num::NonZero,
    path::PathBuf,
    process::{Command, ExitCode},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use auth_protocol::owner::Claim;
use signal_hook::{
    consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1},
    iterator::Signals,
};
use snp_host::daemon::{
    Address, AuditLog, Credentials, Daemon, Keeper, KeeperError, Limits, Options, RevokedKeys,
};

use super::audit_file::Provisional;
use super::readiness::ServiceManager;
use crate::host_certs::{REVOKED_KEYS, revoked_keys};

const ACCESS: &str = "Access";

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// unix:PATH, vsock:any:PORT or tls:HOST:PORT; may be repeated
    #[arg(long, value_name = "ADDR", required = true)]
    listen: Vec<Address>,

    /// The daemon's file from `kvsev host-certs`, which a tls: address needs; SIGHUP reads it again
    ///
    /// The dates of the daemon's certificate are left for its clients to check. The list of revoked
    /// keys lies beside this file.
    #[arg(long, value_name = "FILE", help_heading = ACCESS)]
    pub(super) credentials: Option<PathBuf>,

    /// The VMs that a vsock: address serves, by context id, or `any`
    #[arg(long, value_name = "CID,...", value_delimiter = ',', value_parser = vm, help_heading = ACCESS)]
    allow_vm: Vec<Vm>,

    /// The permissions of a unix: address, in octal
    #[arg(long, value_name = "MODE", default_value = "600", value_parser = crate::file_mode::parse, help_heading = ACCESS)]
    socket_mode: u32,

    /// Change a quota, such as peer-guests=64; may be repeated
    #[arg(long, value_name = "NAME=COUNT", value_parser = limit, help_heading = ACCESS)]
    limit: Vec<(Field, usize)>,

    /// End a client's guests once it has had no connection for this long
    ///
    /// A client that is connected is never reaped, however idle, and nor are a durable store's
    /// guests. A dead TCP connection is cut after 30 seconds, which may come on top.
    #[arg(long, value_name = "SECONDS", default_value_t = default_reap_after(), help_heading = ACCESS)]
    reap_after: NonZero<u64>,

    /// Append a line for each refusal and each freed VM to this file, which must hold nothing else [default: standard error]
    ///
    /// The file stays open, so rotate it by copying and truncating. A log that blocks holds up no
    /// client.
    #[arg(long, value_name = "FILE", help_heading = ACCESS)]
    audit_log: Option<PathBuf>,
}

#[derive(Clone, Copy)]
enum Vm {
    Any,
    Cid(u32),
}

type Field = fn(&mut Limits) -> &mut usize;

const QUOTAS: [(&str, Field); 17] = [
    ("clients", |it| &mut it.clients),
    ("connections", |it| &mut it.connections),
    ("guests", |it| &mut it.guests),
    ("pools", |it| &mut it.pools),
    ("lasting-clients", |it| &mut it.lasting_clients),
    ("handshakes", |it| &mut it.handshakes),
    ("peer-clients", |it| &mut it.peer_clients),
    ("peer-connections", |it| &mut it.peer_connections),
    ("peer-guests", |it| &mut it.peer_guests),
    ("peer-pools", |it| &mut it.peer_pools),
    ("peer-lasting-clients", |it| &mut it.peer_lasting_clients),
    ("address-handshakes", |it| &mut it.address_handshakes),
    ("client-connections", |it| &mut it.client_connections),
    ("client-guests", |it| &mut it.client_guests),
    ("client-pools", |it| &mut it.client_pools),
    ("shared-bytes", |it| &mut it.shared_bytes),
    ("lasting-guests", |it| &mut it.lasting_guests),
];

fn vm(text: &str) -> anyhow::Result<Vm> {
    match text {
        "any" => Ok(Vm::Any),
        _ => Ok(Vm::Cid(text.parse()?)),
    }
}

fn limit(text: &str) -> anyhow::Result<(Field, usize)> {
    let (name, count) = text.split_once('=').context("it has no `=`")?;
    let Some((_, field)) = QUOTAS.iter().find(|(known, _)| *known == name) else {
        bail!("the quotas are {}", QUOTAS.map(|it| it.0).join(", "));
    };
    Ok((*field, count.parse()?))
}

fn default_reap_after() -> NonZero<u64> {
    NonZero::new(Limits::default().reap_after.as_secs()).unwrap_or(NonZero::<u64>::MIN)
}

impl Args {
    pub(super) fn limits(&self, capacity: usize) -> Limits {
        let mut limits = Limits::for_capacity(capacity);
        limits.reap_after = Duration::from_secs(self.reap_after.get());
        for (field, count) in &self.limit {
            *field(&mut limits) = *count;
        }
        limits
    }

    /// Each process opens the log for itself, so the keeper's records do not pass through the front.
    pub(super) fn audit_log(&self) -> anyhow::Result<AuditLog> {
        let Some(path) = &self.audit_log else {
            return Ok(AuditLog::new(io::stderr())?);
        };
        let file = super::audit_file::open(path);
        let file = file.with_context(|| format!("cannot open the audit log {path:?}"))?;
        Ok(AuditLog::new(file)?)
    }

    fn revoked_keys(&self) -> anyhow::Result<Option<RevokedKeys>> {
        let beside = |file: &PathBuf| revoked_keys(&file.with_file_name(REVOKED_KEYS));
        self.credentials.as_ref().map(beside).transpose()
    }

    fn options(&self) -> anyhow::Result<Options> {
        let mut options = Daemon::options().inquiry(auth_vm_kernel::IMAGE, &Claim::request());
        for address in &self.listen {
            match address {
                Address::Tls { .. } => ensure!(
                    self.credentials.is_some(),
                    "{address} needs --credentials, which `kvsev host-certs` makes"
                ),
                Address::Vsock { .. } => ensure!(
                    !self.allow_vm.is_empty(),
                    "{address} needs --allow-vm, to say which VMs it serves"
                ),
                _ => {}
            }
            options = options.listen(address.clone());
        }
        for vm in &self.allow_vm {
            options = match *vm {
                Vm::Any => options.allow_any_vm(),
                Vm::Cid(cid) => options.allow_vm(cid),
            };
        }
        if let Some(path) = &self.credentials {
            options = options.credentials(Credentials::read(path)?);
        }
        Ok(options.socket_mode(self.socket_mode))
    }
}

pub(super) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    // Caught before the socket exists, so that none can leave it behind.
    let signals = Signals::new([SIGTERM, SIGINT, SIGCHLD, SIGUSR1, SIGHUP]);
    let mut signals = signals.context("cannot catch signals")?;
    // Before any file is made, so that a second daemon leaves none behind.
    let options = args.options()?;
    let bound = options.bind()?;
    let revoked = args.revoked_keys()?;
    let options = (revoked.iter().cloned()).fold(options, Options::revoked_keys);
    let manager = ServiceManager::connect();
    let new_log = Provisional::if_absent(args.audit_log.as_deref());
    let audit = args.audit_log()?;
    let options = options.audit(audit.clone());

    let mut again = Command::new(env::current_exe().context("cannot find this program")?);
    again
        .args(["host", "--keeper"])
        .args(env::args_os().skip(2));
    let mut keeper = match Keeper::spawn(again) {
        // It has said why.
        Err(KeeperError::Ended(status)) if status.code() == Some(crate::UNUSABLE.into()) => {
            return Ok(ExitCode::from(crate::UNUSABLE));
        }
        keeper => keeper?,
    };
    let options = options.limits(args.limits(keeper.capacity()));
    let daemon = options.start_confined_at(bound, &keeper)?;
    new_log.keep();

    let mut banner = String::new();
    for address in daemon.addresses() {
        banner += &format!("listening  {address}\n");
    }
    if let Some(list) = &revoked {
        let yet = if list.exists() {
            ""
        } else {
            ", once there is such a folder"
        };
        banner += &format!("shut out   the keys in {}{yet}\n", list.path().display());
    }
    banner += keeper.description();
    banner += &format!(
        "keeper     process {} holds the guests; {}\n",
        keeper.id(),
        match Keeper::FILTERS {
            true => "seccomp confines this process, and the threads that run them",
            false => "there are no seccomp filters for this system",
        }
    );
    io::stdout().write_all(banner.as_bytes())?;
    manager.say_ready();

    for signal in signals.forever() {
        match signal {
            SIGUSR1 => keeper.log_pages()?,
            SIGHUP if args.credentials.is_some() => daemon.reload_credentials(&keeper),
            SIGHUP => {}
            SIGCHLD => {
                if let Some(status) = keeper.try_wait()? {
                    bail!("the process that held the guests ended with {status}");
                }
            }
            _ => break,
        }
    }
    daemon.stop();
    audit.close();
    Ok(ExitCode::SUCCESS)
}
