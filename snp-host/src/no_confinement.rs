//! Stands in for the seccomp filters where there is no daemon, or no guest has a VM.

#![cfg_attr(not(feature = "daemon"), allow(dead_code))]

use std::io;

use rustix::process::{Resource, Rlimit, setrlimit};

pub(crate) const FILTERS: bool = false;

pub(crate) fn forbid_dumps() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    let (current, maximum) = (Some(0), Some(0));
    Ok(setrlimit(Resource::Core, Rlimit { current, maximum })?)
}

pub(crate) fn confine_front(_: impl Fn(String) + Send + 'static) -> io::Result<()> {
    Ok(())
}

pub(crate) fn confine_runners(_: impl Fn(String) + Send + 'static) -> io::Result<()> {
    Ok(())
}

pub(crate) fn may_run_guests() -> bool {
    true
}

pub(crate) fn for_new_runner() -> impl FnOnce() + Send {
    || {}
}
