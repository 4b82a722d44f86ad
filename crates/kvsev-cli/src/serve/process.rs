//! What a Unix daemon does to its own process: `-d` and `-u`.

use std::env;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};

use anyhow::Context;
use nix::unistd::{self, User};

/// Marks the copy of this program that `-d` has started.
const DETACHED: &str = "KVSEV_SERVE_DETACHED";

pub(super) fn is_detached() -> bool {
    env::var_os(DETACHED).is_some()
}

/// Runs this command again in the background, and returns once that listens or has failed.
pub(super) fn detach() -> anyhow::Result<ExitCode> {
    let mut args = env::args_os();
    let mut child = Command::new(env::current_exe()?)
        .arg0(args.next().unwrap_or_default())
        .args(args)
        .env(DETACHED, "1")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot go into the background")?;
    let mut pipe = child.stdout.take().context("the child has no output")?;
    if pipe.read(&mut [0])? > 0 {
        return Ok(ExitCode::SUCCESS);
    }
    // It has said why on our stderr.
    child.wait()?;
    Ok(ExitCode::from(crate::UNUSABLE))
}

/// Leaves the terminal, and lets the process that ran [`detach`] end.
pub(super) fn report_ready(keep_logging: bool) -> anyhow::Result<()> {
    unistd::setsid().context("cannot leave the terminal")?;
    let null = File::options().write(true).open("/dev/null")?;
    if !keep_logging {
        unistd::dup2_stderr(&null)?;
    }
    io::stdout().write_all(b"\n")?;
    Ok(unistd::dup2_stdout(&null)?)
}

pub(crate) struct Account(Option<User>);

impl Account {
    /// As in memcached, `-u` means nothing to a process that is not root's.
    pub(crate) fn named(name: &str) -> anyhow::Result<Self> {
        if !unistd::geteuid().is_root() {
            return Ok(Self(None));
        }
        let user = User::from_name(name)?.with_context(|| format!("-u: no user is named {name:?}"));
        Ok(Self(Some(user?)))
    }

    /// The user to become, unless that is root.
    pub(crate) fn user(&self) -> Option<&User> {
        self.0.as_ref().filter(|user| !user.uid.is_root())
    }

    /// Runs `trial` with the user's rights, and then takes root's back.
    pub(super) fn try_out(&self, trial: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<()> {
        let Some(user) = self.user() else {
            return trial();
        };
        let group = unistd::getegid();
        leave_groups()?;
        unistd::setegid(user.gid)?;
        unistd::seteuid(user.uid)?;
        let outcome = trial();
        unistd::seteuid(unistd::Uid::from_raw(0))?;
        unistd::setegid(group)?;
        outcome.with_context(|| format!("-u {}", user.name))
    }

    /// The C library applies each call to every thread.
    pub(crate) fn assume(&self) -> anyhow::Result<()> {
        let Some(user) = self.user() else {
            return Ok(());
        };
        leave_groups()
            .and_then(|()| Ok(unistd::setgid(user.gid)?))
            .and_then(|()| Ok(unistd::setuid(user.uid)?))
            .with_context(|| format!("cannot become the user {:?}", user.name))
    }
}

#[cfg(not(target_vendor = "apple"))]
fn leave_groups() -> anyhow::Result<()> {
    Ok(unistd::setgroups(&[])?)
}

#[cfg(target_vendor = "apple")]
fn leave_groups() -> anyhow::Result<()> {
    anyhow::bail!("root's groups cannot be left on macOS; start the server as that user")
}
