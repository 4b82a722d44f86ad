//! `kvsev measure`: the launch digest of the Auth VM.

use std::io::{self, Write};
use std::process::ExitCode;

use auth_vm_kernel::{COMPILER, IMAGE};
use snp_mailbox::{Image, MAX_PARAMETERS};

use crate::stdout::print;

/// Print the launch digest of this release's Auth VM, as its attestation reports show it
///
/// It is the same on every platform, so a measurement never tells hardware from software. Only the
/// signature does.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Also describe the image, on standard error
    #[arg(short, long)]
    verbose: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    print(&(hex::encode(kvsev::auth_vm_measurement()) + "\n"))?;
    if args.verbose {
        let pages = Image::parse(IMAGE)?.pages(&[0; MAX_PARAMETERS]).count();
        writeln!(
            io::stderr(),
            "image     {} bytes\n\
             launch    {pages} pages of 4 KiB: the image, page tables, secrets, parameters and the VMSA\n\
             compiler  {COMPILER}",
            IMAGE.len(),
        )?;
    }
    Ok(ExitCode::SUCCESS)
}
