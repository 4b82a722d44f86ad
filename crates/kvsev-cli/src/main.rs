//! The `kvsev` command. Each subcommand is a module with an `Args` and a `run`.

#![deny(unsafe_code)]

/// Writes a line to standard error. If that fails the exit status must still be right, so unlike
/// `eprintln!` it does not panic.
macro_rules! say {
    ($($words:tt)+) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr(), $($words)+);
    }};
}

/// Joins files in `help/` into the sections that end a command's `--help` and its manual page.
///
/// A heading is not indented, and ends in a colon. A paragraph is one line, indented by two spaces.
/// If the next line is indented further, the two are a term and its meaning.
macro_rules! help {
    ($($name:literal),+) => {
        concat!($(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/help/", $name, ".txt")), "\n"),+)
    };
}

mod bench;
mod client;
mod completions;
mod core_files;
mod doctor;
mod file_mode;
mod host;
mod host_certs;
mod host_vms;
mod init;
mod inspect;
mod keygen;
mod lab;
#[cfg(test)]
mod listing;
mod man;
mod measure;
mod relocate;
mod rows;
mod secret_file;
mod serve;
mod stdout;
mod store;
mod tamperable;
mod upkeep;
mod verify;
mod verify_receipt;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// The status for input that cannot be used, and for any failure that is not a verdict.
const UNUSABLE: u8 = 2;

/// A key-value map that notices when its memory is garbled or rolled back
///
/// For each command, -h is a summary and --help is the reference. `kvsev man` writes the same as
/// manual pages. A command exits with 2 if an input is unusable, and for any other failure that is
/// not a verdict.
#[derive(Parser)]
#[command(name = "kvsev", version)]
enum Command {
    Attack(lab::args::Attack),
    /// Write a store to one encrypted file, and print its head
    Backup(Box<upkeep::BackupArgs>),
    Bench(Box<bench::Args>),
    Completions(completions::Args),
    Demo(lab::args::Demo),
    Doctor(doctor::Args),
    Measure(measure::Args),
    Get(Box<client::get::Args>),
    Head(Box<upkeep::HeadArgs>),
    /// Run Auth VMs for stores in other processes
    ///
    /// A replay of a store's whole memory then does not reach its root. Clients can connect once the
    /// banner is printed, and systemd is then told that the service is ready.
    Host(Box<host::Args>),
    HostCerts(host_certs::Args),
    HostVms(host_vms::Args),
    Init(Box<init::Args>),
    Inspect(inspect::Args),
    Keygen(keygen::Args),
    Man(man::Args),
    Move(Box<relocate::Args>),
    Provision(Box<client::provision::Args>),
    /// Rebuild a store's damaged memory from its files, or its damaged files from memory
    Repair(Box<upkeep::Target>),
    Restore(upkeep::RestoreArgs),
    /// Check every pair and every file of a store, and list the damage; exit with 1 if there is any
    Scrub(Box<upkeep::Target>),
    Serve(Box<serve::Args>),
    Set(Box<client::set::Args>),
    Verify(Box<verify::Args>),
    VerifyReceipt(Box<verify_receipt::Args>),
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    // The lab holds no secret, and reads its victims' memory.
    if !matches!(command, Command::Attack(_) | Command::Demo(_)) {
        core_files::allow(false)?;
    }
    match command {
        Command::Attack(_) | Command::Demo(_) => lab::run(),
        Command::Backup(args) => upkeep::backup(*args),
        Command::Bench(args) => bench::run(*args),
        Command::Completions(args) => completions::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Measure(args) => measure::run(args),
        Command::Get(args) => client::get::run(*args),
        Command::Head(args) => upkeep::head(*args),
        Command::Host(args) => host::run(*args),
        Command::HostCerts(args) => host_certs::run(args),
        Command::HostVms(args) => host_vms::run(args),
        Command::Init(args) => init::run(*args),
        Command::Inspect(args) => inspect::run(args),
        Command::Keygen(args) => keygen::run(args),
        Command::Man(args) => man::run(args, Command::command()),
        Command::Move(args) => relocate::run(*args),
        Command::Provision(args) => client::provision::run(*args),
        Command::Repair(args) => upkeep::repair(*args),
        Command::Restore(args) => upkeep::restore(args),
        Command::Scrub(args) => upkeep::scrub(*args),
        Command::Serve(args) => serve::run(*args),
        Command::Set(args) => client::set::run(*args),
        Command::Verify(args) => verify::run(*args),
        Command::VerifyReceipt(args) => verify_receipt::run(*args),
    }
}

fn main() -> ExitCode {
    let command = match serve::is_named_memcached() {
        true => serve::Args::try_parse().map(|args| Command::Serve(Box::new(args))),
        false => Command::try_parse(),
    };
    command
        .map_or_else(|usage| usage.exit(), run)
        .unwrap_or_else(|error| {
            say!("kvsev: {error:#}");
            ExitCode::from(UNUSABLE)
        })
}
