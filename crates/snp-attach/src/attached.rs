//! A host that has been found, and all that is known of it.

use std::fmt;
use std::sync::Arc;

use snp_host_client::{KeptGuest, RemoteHost};
use snp_mailbox::{Host, HostInfo, LaunchSpec, Platform};
use snp_transport::boot_id;
use snp_verify::{GuestPolicy, Report};

use crate::clock::Machine;
use crate::embedding::Embedding;
use crate::trust::Trust;
use crate::{Choice, Clock, Daemon, Error, Program, Settings, Verdict};

const NO_FLAGS: GuestPolicy = GuestPolicy::from_bits(0);

/// A host, and what each guest from it must prove.
pub struct Attached {
    host: Arc<dyn Host>,
    place: Place,
    trust: Trust,
}

enum Place {
    Embedded(Embedding),
    Daemon(Daemon),
    Unknown,
}

impl Settings {
    /// Finds the host, and launches nothing. Without a `program`, this process is never the host.
    pub fn attach(&self, program: Option<Program<'_>>) -> Result<Attached, Error> {
        let (host, place) = match &self.host {
            Choice::BestEmbedded | Choice::Simulated => {
                let (host, embedding) = embed(self, program.ok_or(Error::NotEmbedded)?)?;
                (host, Place::Embedded(embedding))
            }
            Choice::Daemon(address) => {
                let daemon = Daemon::visit(address, &self.remote)?;
                (
                    Arc::new(daemon.remote().clone()) as _,
                    Place::Daemon(daemon),
                )
            }
            Choice::Given(host) => (Arc::clone(host), Place::Unknown),
        };
        let trust = match &place {
            Place::Embedded(embedding) => Trust::new(self, true, embedding.vceks.clone()),
            Place::Daemon(daemon) => Trust::new(self, daemon.is_at_unix_socket(), None),
            Place::Unknown => Trust::new(self, false, None),
        };
        Ok(Attached { host, place, trust })
    }
}

#[cfg(feature = "embedded-host")]
use crate::embedded::embed;

#[cfg(not(feature = "embedded-host"))]
fn embed(_: &Settings, _: Program<'_>) -> Result<(Arc<dyn Host>, Embedding), Error> {
    Err(Error::NotEmbedded)
}

impl Attached {
    /// The host. Believe none of its guests before [`verify`](Self::verify) has passed its report.
    pub fn host(&self) -> &dyn Host {
        self.host.as_ref()
    }

    /// The daemon, if the host is one.
    pub fn daemon(&self) -> Option<&Daemon> {
        match &self.place {
            Place::Daemon(daemon) => Some(daemon),
            _ => None,
        }
    }

    /// If the host is a daemon, goes on as its lasting client of this secret name, and shuts out
    /// whoever was that before. Returns the new connection, and the guests that the name holds.
    pub fn take_over(
        &mut self,
        token: [u8; 32],
    ) -> Result<Option<(RemoteHost, Vec<KeptGuest>)>, Error> {
        let Place::Daemon(daemon) = &mut self.place else {
            return Ok(None);
        };
        let guests = daemon.take_over(token)?;
        self.host = Arc::new(daemon.remote().clone());
        Ok(Some((daemon.remote().clone(), guests)))
    }

    /// A launch whose guest can meet the policy, and be neither debugged nor migrated.
    pub fn spec(&self, image: &'static [u8], host_data: [u8; 32]) -> LaunchSpec {
        self.trust.spec(image, NO_FLAGS).with_host_data(host_data)
    }

    /// The same with PAGE_SWAP_DISABLE, if the host `claims` to have that and the policy does not
    /// forbid it. [`verify`](Self::verify) then demands it.
    ///
    /// The guest policy enters derived keys, so a guest that must derive another's needs that one's.
    pub fn best_spec(
        &self,
        claims: &HostInfo,
        image: &'static [u8],
        host_data: [u8; 32],
    ) -> LaunchSpec {
        let wanted = match claims.can_disable_page_swap {
            true => GuestPolicy::PAGE_SWAP_DISABLE,
            false => NO_FLAGS,
        };
        self.trust.spec(image, wanted).with_host_data(host_data)
    }

    /// Judges the report of a guest that should have this launch digest and `spec`'s HOST_DATA, from a host
    /// that says `claims` of itself.
    ///
    /// Whatever the policy allows, the guest must be at VMPL 0, with no debugging and no migration agent.
    /// It must show PAGE_SWAP_DISABLE if `spec` asked for that.
    pub fn verify(
        &self,
        report: &Report,
        claims: &HostInfo,
        measurement: [u8; 48],
        spec: &LaunchSpec,
    ) -> Result<Verdict, Error> {
        let asked = GuestPolicy::from_bits(spec.policy & GuestPolicy::PAGE_SWAP_DISABLE.bits());
        (self.trust).verify(report, claims, measurement, spec.host_data, asked)
    }

    /// Demands PAGE_SWAP_DISABLE of each guest from now on, whatever the host claims.
    pub fn require_page_swap_disabled(&mut self) {
        (self.trust).require_guest_policy(GuestPolicy::PAGE_SWAP_DISABLE);
    }

    /// Refuses, from now on, any platform weaker than this too.
    pub fn require(&mut self, platform: Platform) {
        self.trust.require(platform);
    }

    /// What this process's CPU counter is worth beside this host.
    ///
    /// It reads files and may ask the daemon. Call it once for each line of guests, after the first
    /// one's report has [passed](Self::verify): another daemon may have taken the address.
    pub fn clock(&self) -> Clock {
        Machine::this().map_or(Clock::Untrusted, |machine| self.clock_on(&machine))
    }

    pub(crate) fn clock_on(&self, machine: &Machine<'_>) -> Clock {
        let is_software_here = |claims: HostInfo| {
            claims.platform < Platform::Snp
                && boot_id(machine.root).is_some_and(|ours| claims.boot_id == Some(ours))
        };
        Clock::on(machine, || match &self.place {
            Place::Embedded(_) => true,
            Place::Daemon(daemon) => {
                daemon.is_at_unix_socket()
                    && self.trust.relies_on_host()
                    && self.host.info().is_ok_and(is_software_here)
            }
            Place::Unknown => false,
        })
    }

    /// Whether this process is the host.
    pub fn is_embedded(&self) -> bool {
        self.embedding().is_some()
    }

    /// Why the best host in this process does not use KVM, and what would let it.
    pub fn why_no_kvm(&self) -> Option<&str> {
        self.embedding()?.why_no_kvm.as_deref()
    }

    /// Why the best host in this process does not use SEV-SNP on a processor that has it, and what
    /// would let it.
    pub fn why_no_snp(&self) -> Option<&str> {
        self.embedding()?.why_no_snp.as_deref()
    }

    /// Reads how many booted guests wait in the pools of a VMM in this process, and does not keep
    /// it alive. Other hosts do not say.
    pub fn pool_gauge(&self) -> impl Fn() -> Option<u64> + Send + Sync + use<> {
        let read = self.embedding().and_then(|own| own.pool_depth.clone());
        move || read.as_ref()?()
    }

    fn embedding(&self) -> Option<&Embedding> {
        match &self.place {
            Place::Embedded(embedding) => Some(embedding),
            _ => None,
        }
    }
}

impl fmt::Debug for Attached {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attached")
            .field("daemon", &self.daemon())
            .finish_non_exhaustive()
    }
}
