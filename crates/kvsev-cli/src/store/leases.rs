//! The flags that decide whether a store's reads have leases.

use kvsev::Builder;

#[derive(clap::Args)]
pub(crate) struct LeaseArgs {
    /// Give each read its own challenge. Reads are much slower, and writes wait out no lease
    ///
    /// By default there are leases where the clock is sound. In a confidential VM that takes Secure
    /// TSC, and opening as root with the msr and sev-guest modules loaded. Once a store has had
    /// leases beside a witness, its next holder needs such a clock too, so give this flag if it may
    /// move to a machine without one.
    #[arg(long)]
    no_leases: bool,

    /// Have leases beside a remote --host or a --witness too. If this CPU's counter ever stops, goes
    /// back or changes its rate, as when a VM is paused or its host is hostile, reads can be stale
    ///
    /// A durable store with a remote daemon also needs a witness for that.
    #[arg(long, conflicts_with = "no_leases")]
    pub(super) danger_trust_clock: bool,
}

impl LeaseArgs {
    pub(crate) fn add_to(&self, mut builder: Builder) -> Builder {
        if self.no_leases {
            builder = builder.without_leases();
        }
        if self.danger_trust_clock {
            builder = builder.danger_trust_clock();
        }
        builder
    }
}
