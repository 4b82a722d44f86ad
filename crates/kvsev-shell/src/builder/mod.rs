//! Chooses a store's host, what it trusts and when it acknowledges.

mod files;
mod standby;
mod start;

use std::sync::Arc;
use std::time::Duration;

use snp_attach::Choice;
use snp_mailbox::{Host, Platform};
use snp_verify::{Bulletin, Crl, Policy, VcekSource};

pub use self::files::{move_from_if, named_directory, restore_with};
pub use self::standby::{Standby, poll_if, standby_if};
pub use self::start::build_if;
use crate::clock::Clock;
use crate::durable;
use crate::error::Error;
use crate::owner_key::OwnerKey;
use crate::store::{Acknowledge, Conduct};
use crate::witness::Witness;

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
#[derive(Clone, Default, derive_more::Debug)]
#[must_use]
#[debug("Builder {{ required: {:?}, acknowledge: {:?}, .. }}", attach.required, conduct.acknowledge)]
pub struct Builder {
    attach: snp_attach::Settings,
    attest_successors: bool,
    owner: Option<OwnerKey>,
    durable: durable::Settings,
    conduct: Conduct,
    witness: Option<Arc<dyn Witness>>,
    witness_interval: Option<Duration>,
    clock: Clock,
    trusts_clock: bool,
    forgoes_leases: bool,
}

impl Builder {
    /// Refuses to start on any platform weaker than this, whatever the environment says.
    ///
    /// [`Platform::Snp`] takes AMD's signature, whatever the host claims.
    ///
    /// ```no_run
    /// use kvsev::{Platform, Store};
    ///
    /// let store = Store::builder().connect("vsock:host:7443").require(Platform::Snp).build()?;
    /// # Ok::<(), kvsev::Error>(())
    /// ```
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
    ///
    /// ```
    /// use kvsev::{Acknowledge, Store};
    ///
    /// let store = Store::builder().simulated().acknowledge(Acknowledge::Queued).build()?;
    /// for n in 0..1000 {
    ///     store.insert(format!("key {n}"), "value")?; // can still be lost
    /// }
    /// store.flush()?; // all are sealed
    /// # Ok::<(), kvsev::Error>(())
    /// ```
    pub fn acknowledge(mut self, acknowledge: Acknowledge) -> Self {
        self.conduct.acknowledge = acknowledge;
        self
    }

    /// Sets how many bytes the store may keep of what later writes overwrite, for one [view](crate::View) or
    /// scan and all later ones together. Past that, the view fails and its memory is freed.
    ///
    /// By default it is twice the map's memory when the view's version ended, and at least 256 MiB.
    pub fn view_limit(mut self, bytes: usize) -> Self {
        self.conduct.view_limit = Some(bytes);
        self
    }

    /// Calls `alarm` for each integrity failure, for the loss of the Auth VM, for a witness that
    /// holds another head, for a write that fails after [`Acknowledge::Queued`] has acknowledged it, for a
    /// snapshot that fails, and for a file that is damaged or lost.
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
    ///
    /// ```no_run
    /// use kvsev::{HostCredentials, Platform, Store};
    ///
    /// # let sp_root = [0; 32];
    /// let store = Store::builder()
    ///     .connect("tls:root.example:7443")
    ///     .host_credentials(HostCredentials::read("shop.pem")?)
    ///     .pin_software_sp(sp_root)
    ///     .require(Platform::Kvm)
    ///     .build()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[cfg(feature = "tls")]
    pub fn host_credentials(mut self, credentials: snp_host_client::Credentials) -> Self {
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
    ///
    /// A host that says that it has [PAGE_SWAP_DISABLE](crate::Protection::is_page_swap_disabled) must
    /// also set that, unless the policy forbids it. The store does not try again without.
    ///
    /// A durable store that goes on with its line in a daemon keeps that line's guest policy, which enters the
    /// line's key. A policy that demands more refuses the line: open at the store's head to start another. An
    /// opening that starts a line judges the host afresh, so a host may go back to an older kernel.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.attach.policy = Some(policy);
        self
    }

    /// Accepts a host whose firmware lacks this bulletin's fix, and so is open to its attack.
    ///
    /// Unlike a [`policy`](Self::policy), it does not change which software Secure Processor is believed.
    pub fn danger_waive(mut self, bulletin: Bulletin) -> Self {
        self.attach.waived.push(bulletin);
        self
    }

    /// Finds the certificate of the host's chip, which KVM does not usually supply. An embedded
    /// SEV-SNP host looks by default in `$KVSEV_VCEK_DIR`, or else in `/var/lib/kvsev/vcek`.
    ///
    /// No store fetches it by itself. Without it, starting on SEV-SNP is an error, and never a step down to KVM.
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

    /// Commits each head at `witness` before it is sealed, and has each read wait for its word.
    ///
    /// Of two copies of the store, only one can then go on, and a lost Auth VM is replaced without a
    /// call to [`Store::recover`](crate::Store::recover). Reads that wait together share one check. While the witness is
    /// away, reads and writes fail.
    ///
    /// A new store needs a witness that holds no head, and a durable one needs the same witness at
    /// each later opening. So a store in memory needs an empty register at each start.
    ///
    /// The swap at the witness is a write's commit point. If the Auth VM fails after it, the store starts a new
    /// line at the new head. An idle store checks once a second, so that its alarm rings if another copy has gone on.
    ///
    /// | When | Writes give | Reads give | Then |
    /// |---|---|---|---|
    /// | the witness refuses or is down | `NotApplied`, at once | `Unavailable`, after any lease or interval | the store goes on when it is back |
    /// | a swap gets no answer | `Indeterminate`, and later ones `NotApplied` | the same as above | the store sends it until it has one |
    /// | the Auth VM is lost | `AuthVmLost` | `AuthVmLost` | the store starts a new line |
    /// | it holds another head, or none | `Superseded` | `Superseded` | the store has stopped for good |
    ///
    /// Inside an SEV-SNP guest, a witness with no interval lets a store start without a host daemon.
    /// It then [stands alone](crate::Protection::rests_on_witness) against a replay.
    pub fn witness(mut self, witness: Arc<dyn Witness>) -> Self {
        self.witness = Some(witness);
        self
    }

    /// Lets reads go on for this long after the witness's last word, and at least 10 milliseconds.
    /// The store asks again after a third of it, and a later opening waits for all of it.
    ///
    /// **This gives up the promise: a copy that was rolled back or left behind gives old values for
    /// that long, and for longer if its host stops its clock.** No write builds on them.
    pub fn witness_interval(mut self, interval: Duration) -> Self {
        self.witness_interval = Some(interval);
        self
    }

    /// Gives each read its own challenge, although the store could have [leases](crate::Protection::has_leases).
    ///
    /// Reads are then much slower, and writers have no lease to wait out.
    ///
    /// Once a holder of a durable store has had leases, the next needs a trusted clock to wait them out. So set this
    /// if the store may move to a machine without one. To leave leases behind, open with it and write once.
    pub fn without_leases(mut self) -> Self {
        self.forgoes_leases = true;
        self
    }

    /// Turns [leases](crate::Protection::has_leases) on wherever a counter that no host can set would. A
    /// write may then wait about 45 milliseconds for one, and an opening eight times as long.
    ///
    /// You vouch that this CPU's counter never stops, goes back or changes its rate, which is between
    /// 1 and 8 GHz. **If it does, as when a VM is paused or its host is hostile, reads can be stale.**
    pub fn danger_trust_clock(mut self) -> Self {
        self.trusts_clock = true;
        self
    }

    /// Puts a counter that a test controls in the place of the CPU's.
    #[cfg(feature = "danger-tamper")]
    pub fn danger_counter(mut self, counter: crate::clock::Counter) -> Self {
        self.clock.stand_in = Some(counter);
        self
    }

    /// Lets [`Store::receipt`](crate::Store::receipt) show that a key is absent. **Such a receipt shows the keys on either
    /// side and their short values, so whoever can ask for them can list the whole store.**
    pub fn danger_reveal_neighbours_in_receipts(mut self) -> Self {
        self.conduct.gives_receipts_of_absence = true;
        self
    }
}
