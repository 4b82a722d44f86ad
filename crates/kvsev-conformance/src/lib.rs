//! Checks that a [`Host`] keeps the promises of its traits, and that a store can live on it.
//!
//! ```
//! # let payload = || Box::new(auth_protocol::AuthVm::new()) as _;
//! # let host = snp_host::LocalHost::simulated(auth_vm_kernel::IMAGE, payload)?;
//! let report = kvsev_conformance::Suite::new(std::sync::Arc::new(host)).run();
//! println!("{report}");
//! assert!(report.passed());
//! # Ok::<(), snp_mailbox::ImageError>(())
//! ```
//!
//! With the Auth VM it checks the report's measurement, policy and HOST_DATA, fresh keys, pools, bad
//! launches and calls, and retirement. Three stores then renew side by side, under every claim in the
//! host's `HostInfo`.
//!
//! With a payload that obeys any order it checks parameters, messages up to the limit, that each
//! request runs once in fresh memory, and that a guest which faults, hangs or floods the Secure
//! Processor is ended alone. Those checks are skipped for a simulated host that runs no other image,
//! and so is the flood under SEV-SNP.
//!
//! A check fails if the host panics. To check a daemon, give the suite a `RemoteHost`.
//!
//! It does not check polling, shared memory, speed, or that memory is scrubbed. It finds mistakes. It
//! cannot show that a host is honest, and no store relies on that.

#![forbid(unsafe_code)]

mod auth_vms;
mod payloads;
mod report;

use std::{
    fmt,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

pub use report::{Report, Verdict};
use snp_mailbox::Host;
use snp_verify::VcekSource;

type Check = (&'static str, fn(&Suite) -> anyhow::Result<()>);

/// Ends a check that does not apply to this host.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct NotApplicable(&'static str);

/// The checks, and the host to run them on.
#[derive(Clone)]
#[must_use]
pub struct Suite {
    host: Arc<dyn Host>,
    store: kvsev::Builder,
    patience: Duration,
}

impl Suite {
    /// Prepares to check `host`, which must have room for 32 guests.
    pub fn new(host: Arc<dyn Host>) -> Self {
        Self {
            store: kvsev::Store::builder().host(Arc::clone(&host)),
            host,
            patience: Duration::from_secs(120),
        }
    }

    /// Finds the certificate of the host's chip, if the host does not supply it.
    pub fn vcek_source(mut self, source: impl VcekSource + 'static) -> Self {
        self.store = self.store.vcek_source(source);
        self
    }

    /// Sets how long one check may take: two minutes by default. One that takes longer fails, and
    /// its thread is left behind.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    /// Runs every check, one after another.
    pub fn run(&self) -> Report {
        let checks = auth_vms::CHECKS.into_iter().chain(payloads::CHECKS);
        Report(
            checks
                .map(|(name, check)| (name, self.judge(check)))
                .collect(),
        )
    }

    fn judge(&self, check: fn(&Self) -> anyhow::Result<()>) -> Verdict {
        let (suite, (done, outcome)) = (self.clone(), mpsc::channel());
        thread::spawn(move || done.send(check(&suite)));
        Verdict::Failed(match outcome.recv_timeout(self.patience) {
            Ok(Ok(())) => return Verdict::Passed,
            Ok(Err(error)) => match error.downcast() {
                Ok(NotApplicable(why)) => return Verdict::Skipped(why),
                Err(error) => format!("{error:#}"),
            },
            Err(RecvTimeoutError::Timeout) => format!("it took more than {:?}", self.patience),
            Err(RecvTimeoutError::Disconnected) => "the host panicked".into(),
        })
    }
}

impl fmt::Debug for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Suite").finish_non_exhaustive()
    }
}

/// Demands that a call ends in an error of one kind.
macro_rules! fails_with {
    ($outcome:expr, $kind:pat, $what:expr) => {
        match $outcome.err() {
            Some($kind) => {}
            Some(other) => anyhow::bail!("{} gave {other:?}, not {}", $what, stringify!($kind)),
            None => anyhow::bail!("{} succeeded, but should give {}", $what, stringify!($kind)),
        }
    };
}
use fails_with;
