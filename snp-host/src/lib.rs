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
