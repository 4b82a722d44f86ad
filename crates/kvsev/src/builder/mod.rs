//! Chooses a store's host, what it trusts and when it acknowledges.

mod start;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use snp_attach::Choice;
use snp_mailbox::{Host, Platform};
use snp_verify::{Crl, Policy, VcekSource};

use crate::alarm::Callback;
use crate::durable;
use crate::error::Error;
use crate::owner_key::OwnerKey;
use crate::witness::Witness;

/// When a write returns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Acknowledge {
    /// Once a new Auth VM holds a root that covers it.
    #[default]
    Sealed,
    /// At once. **Writes since the last seal can be rolled back or lost.**
    ///
    /// [`Store::flush`](crate::Store::flush) waits for the seal. A read of a key with a queued write waits for it too, so
    /// reads still see earlier writes. Transactions, compare-and-swap, `load` and `clear` always
    /// wait for their seal.
    Queued,
}

/// The settings of a [`Store`](crate::Store).
///
/// ```no_run
/// use kvsev::{Platform, Store};
///
/// let store = Store::builder()
///     .connect("unix:/run/kvsev/host.sock")
///     .require(Platform::Kvm)
///     .on_alarm(|error| eprintln!("kvsev: {error}"))
///     .build()?;
/// # Ok::<(), kvsev::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Builder {
    attach: snp_attach::Settings,
    attest_successors: bool,
    pub(crate) owner: Option<OwnerKey>,
    pub(crate) durable: durable::Settings,
    conduct: Conduct,
    witness: Option<Arc<dyn Witness>>,
    witness_interval: Option<Duration>,
}

/// How a store behaves once it runs.
#[derive(Clone, Default)]
pub(crate) struct Conduct {
    pub(crate) acknowledge: Acknowledge,
    pub(crate) alarm: Option<Callback>,
    pub(crate) gives_receipts_of_absence: bool,
}

impl Builder {
    /// Refuses to start on any platform weaker than this.
    pub fn require(mut self, platform: Platform) -> Self {
        self.attach.required = Some(platform);
        self
    }

    /// Refuses a host whose Secure Processor does not prove each Auth VM's end to its successor.
    ///
    /// Otherwise the store uses that proof only if the host offers it, so a hostile host can deny
    /// that there is one. The software Secure Processor gives it; AMD's firmware does not.
    pub fn require_decommission_proof(mut self) -> Self {
        self.attach.needs_decommission_proof = true;
        self
    }

    /// Sets when a write returns.
    pub fn acknowledge(mut self, acknowledge: Acknowledge) -> Self {
        self.conduct.acknowledge = acknowledge;
        self
    }

    /// Calls `alarm` for each integrity failure, for the loss of the Auth VM, for a witness that
    /// holds another head, and for a write that fails after [`Acknowledge::Queued`] has acknowledged it.
    ///
    /// It runs before the failed call returns, on the caller's thread or on one of the store's. So
    /// it should be quick, and leave writes and recovery to another thread.
    pub fn on_alarm(mut self, alarm: impl Fn(&Error) + Send + Sync + 'static) -> Self {
        self.conduct.alarm = Some(Arc::new(alarm));
        self
    }

    /// Runs the Auth VM's state machine as a library, as [`Store::simulated`](crate::Store::simulated) does.
    #[cfg(feature = "embedded-host")]
    pub fn simulated(mut self) -> Self {
        self.attach.host = Choice::Simulated;
        self
    }

    /// Keeps the Auth VMs in the `kvsev host` daemon at `address`: `unix:PATH`, `vsock:host:PORT`,
    /// or with the `tls` feature and `host_credentials`, `tls:HOST:PORT`.
    ///
    /// A Unix socket's permissions say who that daemon is, so its software Secure Processor is
    /// believed, unless you set a [`policy`](Self::policy) or [pin](Self::pin_software_sp) a key.
    /// At any other address, reports need AMD's signature or a pinned key.
    pub fn connect(mut self, address: impl Into<String>) -> Self {
        self.attach.host = Choice::Daemon(address.into());
        self
    }

    /// Sets what the store shows to a daemon at a `tls:` address, and demands of it.
    #[cfg(feature = "tls")]
    pub fn host_credentials(mut self, credentials: crate::HostCredentials) -> Self {
        self.attach.remote = self.attach.remote.credentials(credentials);
        self
    }

    /// Sets how long one request to the daemon may take: 10 seconds by default.
    ///
    /// A call to the store may wait behind another request, and repeats its own once. So if the
    /// daemon stalls, calls fail within a few times this.
    pub fn host_deadline(mut self, deadline: Duration) -> Self {
        self.attach.remote = self.attach.remote.deadline(deadline);
        self
    }

    /// Keeps the Auth VMs in any other host. Its reports need AMD's signature, or a
    /// [pinned](Self::pin_software_sp) key.
    pub fn host(mut self, host: Arc<dyn Host>) -> Self {
        self.attach.host = Choice::Given(host);
        self
    }

    /// Sets what the first Auth VM's report must show: by default, [`Policy::standard`].
    ///
    /// The store adds its own demands: this release's image, VMPL 0, no debugging, no migration
    /// agent, and its own HOST_DATA. With a policy, a software Secure Processor is believed only if it
    /// is pinned, and so the embedded host's never is.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.attach.policy = Some(policy);
        self
    }

    /// Finds the certificate of the host's chip, which KVM does not usually supply. An embedded
    /// SEV-SNP host looks by default in `$KVSEV_VCEK_DIR`, or else in `/var/lib/kvsev/vcek`.
    pub fn vcek_source(mut self, source: impl VcekSource + 'static) -> Self {
        self.attach.vceks = Some(Arc::new(source));
        self
    }

    /// Refuses an Auth VM whose certificates this list revokes. The lists of the
    /// [`vcek_source`](Self::vcek_source) count too, and are read again for each report.
    ///
    /// Once a root's newest list has run out, its reports are refused.
    pub fn revocation_list(mut self, list: Crl) -> Self {
        self.attach.crls.push(list);
        self
    }

    /// Believes one software Secure Processor, by the SHA-256 of its root certificate, which
    /// `kvsev host` prints. No hardware vouches for its reports.
    pub fn pin_software_sp(mut self, root_sha256: [u8; 32]) -> Self {
        self.attach.pinned_sp = Some(root_sha256);
        self
    }

    /// Verifies a report from every Auth VM, and not only from the first.
    ///
    /// On SEV-SNP hardware the store always does. Under a software Secure Processor it adds a report
    /// to each renewal, and stops only a host that cannot read that processor's keys.
    pub fn attest_successors(mut self) -> Self {
        self.attest_successors = true;
        self
    }

    /// Gives the store the id of this key. By default a store makes a key of its own.
    ///
    /// Without a [`directory`](Self::directory) the store still starts empty, at epoch 0. Whoever
    /// remembers a head of an earlier store under the same key rightly sees a rollback or a fork.
    pub fn owner_key(mut self, key: OwnerKey) -> Self {
        self.owner = Some(key);
        self
    }

    /// Commits each head at `witness` before it is sealed, and reads only while that confirms it.
    ///
    /// Of two copies of the store, only one can then go on, and a lost Auth VM is replaced without a
    /// call to [`Store::recover`](crate::Store::recover). While the witness is away, writes fail at once and reads after
    /// the [interval](Self::witness_interval). A new store needs a witness that holds no head.
    ///
    /// A durable store that has had a witness needs the same one at each later opening, which then
    /// waits until no earlier holder can still answer: for that holder's interval.
    pub fn witness(mut self, witness: Arc<dyn Witness>) -> Self {
        self.witness = Some(witness);
        self
    }

    /// Sets for how long the witness's last word lets the store read: 3 seconds by default, and at
    /// least 10 milliseconds. An idle store asks again after a third of it.
    ///
    /// It bounds how long a copy that was left behind can give old values.
    pub fn witness_interval(mut self, interval: Duration) -> Self {
        self.witness_interval = Some(interval);
        self
    }

    /// Lets [`Store::receipt`](crate::Store::receipt) show that a key is absent. **Such a receipt shows the keys on either
    /// side and their short values, so whoever can ask for them can list the whole store.**
    pub fn danger_reveal_neighbours_in_receipts(mut self) -> Self {
        self.conduct.gives_receipts_of_absence = true;
        self
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("required", &self.attach.required)
            .field("acknowledge", &self.conduct.acknowledge)
            .finish_non_exhaustive()
    }
}
