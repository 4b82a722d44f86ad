//! Launches tiny guests, carries their messages and retires them.
//!
//! [`SnpHost`] implements [`snp_mailbox::Host`] with SEV-SNP guests. [`LocalHost`] does so with plain
//! KVM guests or with the payload as a library: a software Secure Processor launches those, so no
//! hardware vouches for them.
//! [`probe()`] says what this machine offers, and [`daemon`] serves a host to other processes. That
//! needs the feature `daemon`, which is on by default.
//!
//! ```
//! use snp_host::LocalHost;
//! use snp_mailbox::{Host, Launch, LaunchSpec, MAX_MESSAGE, Payload, SpPort};
//!
//! struct Echo;
//!
//! impl Payload for Echo {
//!     fn boot(&mut self, _: Launch<'_>, _: &mut dyn SpPort, _: &mut [u8; MAX_MESSAGE]) -> usize {
//!         0
//!     }
//!
//!     fn handle(&mut self, request: &[u8], _: &mut dyn SpPort, reply: &mut [u8; MAX_MESSAGE]) -> usize {
//!         reply[..request.len()].copy_from_slice(request);
//!         request.len()
//!     }
//! }
//!
//! # let image = auth_vm_kernel::IMAGE;
//! // `LocalHost::kvm()` would run the image itself, as snp-guest built it.
//! let host = LocalHost::simulated(image, || Box::new(Echo))?;
//! let mut guest = host.launch(&LaunchSpec::new(image))?;
//! assert_eq!(guest.call(b"hello")?, b"hello");
//! guest.retire()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | Host | Needs |
//! |---|---|
//! | [`SnpHost::new`] | [An SEV-SNP machine](SnpHost#what-a-machine-needs), on which it [has not run](SnpHost#how-it-is-tested) |
//! | [`LocalHost::kvm`] | x86-64 Linux, `/dev/kvm`, SSE4.1 and the SHA extensions |
//! | [`LocalHost::simulated`] | Nothing |
//!
//! # Stepping down
//!
//! A store, a vault and `kvsev host` take a weaker platform only where the machine has no better, and
//! never because of an error. [`SnpUnavailable::allows_fallback`] and
//! [`KvmUnavailable::allows_simulation`] are that rule.
//!
//! | What is wrong | Result |
//! |---|---|
//! | The processor, the firmware or the kernel lacks SEV-SNP, or has it off | Plain KVM |
//! | KVM has SEV-SNP on, but `/dev/sev` or `/dev/kvm` does not open, or a CPU is offline | An error |
//! | `/dev/sev` is there and does not open, and `kvm_amd`'s settings cannot be seen | An error |
//! | Without SEV-SNP, `/dev/kvm` is missing or closed to this user, or the processor is too old | Simulated |
//! | `/dev/kvm` opens and then fails, or the process is out of descriptors or memory | An error |
//!
//! Set `KVSEV_DANGER_PLATFORM` to `kvm` or `simulated` in the environment, and the process tries nothing
//! stronger. A store or a vault that `require`s a platform refuses a weaker one all the same.
//!
//! # Guests that misbehave
//!
//! The host serves three exits: the guest is idle, it has a message for the software Secure Processor,
//! or under SEV-SNP it asks for the state that a page already has. A guest that runs past the
//! [deadline](Builder::deadline), or will not stop polling, is [`Hung`](snp_mailbox::HostError::Hung).
//! Any other exit, an exception, a length past the limit, going idle without an answer, or more than
//! [`MAX_SP_REQUESTS`] messages makes it [`Faulted`](snp_mailbox::HostError::Faulted). Either way it is
//! ended and decommissioned, later calls repeat the error, and other guests go on.
//!
//! # Threads and descriptors
//!
//! A call runs the vCPU on the caller's thread, and costs one exit, unless the guest
//! [polls](Builder::polling) or [has a thread](Builder::vcpu_threads). A host on KVM has a watchdog, a
//! reaper, a thread for each pool, and up to two for each guest, of which KVM starts one. Those of an
//! idle host sleep with no timer, once its pools have shrunk. It has one descriptor and two for each
//! guest, or under SEV-SNP two and three.
//!
//! The reaper zeroes and frees ended VMs. Calls never wait for it, and launches only while it is 8 VMs
//! behind. It and the pools run 5 steps nicer than the thread that started them, so that a launch does
//! not hold up the application.
//!
//! KVM runs a VM only in the process that created it, so a host does not survive `fork`. A child that is
//! forked while a host exists inherits locks whose holders are gone, and must `exec` before it uses any
//! host, even a new one.

#![deny(unsafe_code)]
// Much of the settings and of the launch is read by the VMM alone.
#![cfg_attr(
    not(all(target_os = "linux", target_arch = "x86_64")),
    allow(dead_code)
)]

#[allow(unsafe_code)]
#[cfg_attr(
    not(all(feature = "daemon", target_os = "linux", target_arch = "x86_64")),
    path = "no_confinement.rs"
)]
mod confinement;
#[cfg(feature = "daemon")]
pub mod daemon;
mod launch;
mod local;
mod machine;
mod probe;
mod rules;
mod settings;
mod simulated;
mod snp;
mod snp_limits;
mod stats;
mod turns;
mod unavailable;
#[allow(unsafe_code)]
#[cfg_attr(
    not(all(target_os = "linux", target_arch = "x86_64")),
    path = "no_vmm.rs"
)]
mod vmm;

pub use local::{Builder, LocalHost};
pub use machine::CpuFeatures;
pub use probe::{Machine, probe};
pub use rules::MAX_SP_REQUESTS;
pub use snp::SnpHost;
pub use snp_limits::SnpLimits;
pub use stats::Stats;
pub use unavailable::{KvmUnavailable, SnpUnavailable};
