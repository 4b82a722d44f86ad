//! Runs the program that fetches an owner key from a broker. No error quotes what it printed.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::str::FromStr;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use kvsev::OwnerKey;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group};
use zeroize::Zeroizing;

use crate::secret_file::MAX_LEN;

const TICK: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub(super) struct KeyCommand {
    program: String,
    arguments: Vec<String>,
}

impl FromStr for KeyCommand {
    type Err = &'static str;

    fn from_str(line: &str) -> Result<Self, Self::Err> {
        let words = shlex::split(line).ok_or("it ends in an open quote or a backslash")?;
        let mut words = words.into_iter();
        Ok(Self {
            program: words.next().ok_or("it names no program")?,
            arguments: words.collect(),
        })
    }
}

impl KeyCommand {
    pub(super) fn program(&self) -> &str {
        &self.program
    }

    pub(super) fn run(&self, patience: Duration, show_stderr: bool) -> anyhow::Result<OwnerKey> {
        // `set -x` and `curl --trace` write the key there, in forms that no filter would know.
        let (stderr, hint) = match show_stderr {
            true => (Stdio::inherit(), ""),
            false => (
                Stdio::null(),
                "; --danger-owner-key-stderr shows what it says",
            ),
        };
        let mut child = Command::new(&self.program)
            .args(&self.arguments)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(stderr)
            .process_group(0)
            .spawn()
            .context("it cannot be run")?;
        let mut output = Zeroizing::new([0; MAX_LEN + 1]);
        let (status, len) = collect(&mut child, &mut *output, patience).inspect_err(|_| {
            // The child has not been reaped, so its id is still its group's.
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        })?;
        ensure!(status.success(), "it ended with {status}{hint}");
        // Bare digits would let a store's public id pass for its key.
        OwnerKey::decode(&output[..len]).with_context(|| format!("it printed {len} bytes"))
    }
}

/// Waits until the child's output is closed and it has ended. `output` never grows, so that it
/// leaves no copy behind.
fn collect(
    child: &mut Child,
    output: &mut [u8],
    patience: Duration,
) -> anyhow::Result<(ExitStatus, usize)> {
    let mut pipe = child.stdout.take().context("it has no output")?;
    let (start, mut len, mut is_open) = (Instant::now(), 0, true);
    loop {
        let left = patience.checked_sub(start.elapsed()).with_context(|| {
            format!(
                "it, or what it started, was still at work after {patience:?} (--owner-key-timeout)"
            )
        })?;
        if is_open {
            let mut watched = [PollFd::new(&pipe, PollFlags::IN)];
            match poll(&mut watched, Some(&left.try_into()?)) {
                Ok(0) | Err(Errno::INTR) => continue,
                ready => ready?,
            };
            let read = pipe.read(&mut output[len..])?;
            (len, is_open) = (len + read, read > 0);
            ensure!(len < output.len(), "it printed more than {MAX_LEN} bytes");
        } else if let Some(status) = child.try_wait()? {
            return Ok((status, len));
        } else {
            std::thread::sleep(TICK);
        }
    }
}
