//! Keeps a service's keys in a tiny VM, so that the service holds only handles.
//!
//! ```
//! use kvsev_vault::{Algorithm, ClientKey, Vault};
//!
//! let client = ClientKey::generate()?;
//! let vault = Vault::builder(&client).start()?;
//! let key = vault.generate(Algorithm::Aes256Gcm)?;
//! let mut data = *b"attack at dawn";
//! let seal = key.seal(b"row 7", &mut data)?;
//! let wrapped = key.wrap()?;
//! drop((key, vault));
//!
//! // After a restart.
//! let key = Vault::builder(&client).start()?.unwrap_key(&wrapped)?;
//! key.open(b"row 7", &mut data, &seal)?;
//! assert_eq!(&data, b"attack at dawn");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! That vault runs in the caller's process. Without SEV-SNP, it takes a
//! [daemon](Builder::connect) to put the keys out of that process's reach. [`Vault::protection`]
//! says what a vault got.
//!
//! | Feature | Adds |
//! |---|---|
//! | `rustls` | `Key::into_signing_key`, for rustls 0.23 |
//! | `tls` | daemons at `tls:` addresses |
//!
//! A vault on KVM or SEV-SNP needs AES-NI, PCLMULQDQ and RDRAND, besides what every guest needs.
//!
//! # Who can still read the keys
//!
//! | The vault runs | [`KeyMemory`] | Who can read its keys |
//! |---|---|---|
//! | under SEV-SNP, in either process | `Encrypted` | Whoever breaks SEV-SNP, a host that has both the client key and a wrapped key, and [one with an interposer](#page-swapping) |
//! | on KVM, in the daemon | `Ordinary` | The daemon's keeper process, root and the kernel. The pages can be swapped |
//! | simulated, in the daemon | `Secret` | Code in the keeper, and a kernel that is made to map the pages |
//! | on KVM, in the service | `Ordinary` | The service, its debugger or core file, root and the kernel |
//! | simulated, in the service | `Secret` | Code in the service, such as a stray read, and a kernel that is made to map the pages |
//!
//! **Without SEV-SNP, only the daemon keeps keys from the service**, and the vault has not run on that
//! hardware. [`Protection::hides_keys_from_this_process`] says which is the case. A simulated vault that
//! gets no [`Secret`](KeyMemory::Secret) memory is as open as one on KVM.
//!
//! A software Secure Processor (SP) keeps its secrets in ordinary memory of the host's process. With
//! those, or with the daemon's `--sp-key` file, the client key opens any wrapped key. An embedded
//! software SP is seeded from the client key, so there that key alone does.
//!
//! On SEV-SNP a host can come by the SP's derived key, so the wrapping key also takes a secret share that
//! follows from the client key. Keep that key from the host, and drop it once the vault has started. A
//! host whose software SP is believed learns the share. SEV-SNP vaults get another, which only AMD's
//! signature unlocks.
//!
//! Whoever controls the service, or has its client key, a wrapped key and access to the host, can
//! **use** the key. The vault hides keys, and not the data that the service gives it.
//!
//! # Keeping keys
//!
//! Each client has a guest of its own, which holds up to [`MAX_KEYS`] keys. A key's [`Algorithm`] is its
//! one purpose. If the guest ends, as when its daemon restarts, every call gives [`Error::Host`]: start a
//! new vault, and unwrap the keys again.
//!
//! A wrapped key has 121 bytes, and comes back only for the same client key, chip or software SP, and
//! guest policy. It is not bound to the firmware's version, and cannot be revoked. A daemon that has
//! neither SEV-SNP nor `--sp-key` could not open one after its restart, so there [`Key::wrap`] refuses. An
//! embedded vault takes the chip as soon as the machine has SEV-SNP, and keys that it wrapped before then
//! open in one that is [`simulated`](Builder::simulated).
//!
//! ## Upgrading
//!
//! [`Vault::unwrap_key`] opens the keys of every earlier release. A key opens only under the image that
//! wrapped it, so the crate carries [each released one](images()), and launches a further guest for such
//! a key. That guest counts against a daemon's limits. Upgrade a simulated daemon along with the service,
//! since it runs only the images that it knows: it measures the earlier image, and runs its own code.
//!
//! The key stays in that guest, which has none of the fixes made since, and is wrapped for that image
//! again. To leave the image, move the data to a new key. A key itself never moves, or whoever had the
//! client key could move it to an image that reveals it.
//!
//! Each image gets its own share, so a flaw in an earlier one opens no later key. The shares of further
//! guests stay in the service's memory. The client key and the share of the guest for new keys do not.
//!
//! ## Page swapping
//!
//! Without the guest policy PAGE_SWAP_DISABLE, a host with an interposer on the memory bus can take a
//! guest's keys. A vault [has that bit](Protection::is_page_swap_disabled) wherever its host says that it
//! can. The bit enters the wrapping key, so a key stays with the kind of guest that wrapped it.
//!
//! | A key that was wrapped | In a vault with the bit | In one without |
//! |---|---|---|
//! | with the bit | opens | [`Error::CannotUnwrap`], until the host has it again |
//! | without | opens in a further guest that lacks the bit, unless the policy demands it | opens |
//!
//! To gain the bit, move the data to a new key. The two kinds of guest get different shares, so a host
//! that denies the feature learns nothing that opens the keys which were wrapped with it. Release 0.1.0
//! had one share for both, so its keys count as wrapped without, though they open under the policy that
//! wrapped them. To wrap keys that a host without the bit must open, forbid it in the
//! [policy](Builder::policy).
//!
//! # Calls
//!
//! A call has at most [`MAX_DATA`] bytes, which is 124 KiB. The guest has one vCPU, and an entry into it
//! costs an exit unless calls come back to back and a core is free for it to poll. [`Vault::batch`] runs
//! as many calls as fit in a block of 128 KiB with one entry.
//!
//! Where the host is the service's own process, ciphers and MACs go through one of 8 shared blocks, which
//! threads fill side by side. The host can then read and change the data and use those keys, but cannot
//! sign. Signing and the handling of keys go through a sealed channel, of which a host that cannot read
//! the guest sees only lengths and timing. Through a daemon everything does, at 1,944 bytes a round
//! trip. **So bulk data is slow through a daemon**: keep a wrapping key or a signing key there.
//!
//! A guest's memory can be rewound, so no nonce or key comes from a counter or a generator in it. A
//! rewind can bring back a dropped key, lose a new one ([`Error::UnknownKey`]), or run a request again.
//! In the middle of a long call it gives [`Error::Tampered`]. Replaying only part of the guest's memory in
//! the middle of a call is a fault attack, against which there is no defence. It can reveal a signing
//! key, or repeat a GCM nonce.
//!
//! # VM-Vault
//!
//! The design is that of Martin Radev's [VM-Vault](https://github.com/martinradev/vmvault), for a
//! service's keys in place of the kernel's. KVM replaces its own hypervisor, so that other VMs can run
//! beside it, and a Rust API replaces its cipher for Linux. Memory outside the kernel's direct map is
//! kept only for a simulated vault, since KVM cannot run a guest from it. Shared blocks replace its
//! mapping of all physical memory, since a guest should not see its service's. Interrupts stay on while
//! round keys are in use, since a process cannot turn them off. Its search of memory for round keys is
//! a test here, over each process's memory and not the kernel's.

#![deny(unsafe_code)]

mod batch;
mod call;
mod client_key;
mod error;
mod guest;
mod guests;
mod images;
mod key;
mod launcher;
mod pem;
mod protection;
#[cfg(target_os = "linux")]
mod secret_memory;
mod session;
#[cfg(feature = "rustls")]
mod signer;
mod simulated;
mod vault;

pub use call::{Call, Output, Seal};
pub use client_key::ClientKey;
pub use error::{Error, StartError};
pub use images::{IMAGE, images};
pub use key::Key;
pub use kvsev_vault_vm::block::MAX_DATA;
pub use kvsev_vault_vm::{Algorithm, MAX_KEYS};
pub use protection::{KeyMemory, Protection};
pub use simulated::simulated_payload;
#[cfg(feature = "tls")]
pub use snp_host_client::{
    Credentials as HostCredentials, CredentialsError as HostCredentialsError,
};
pub use snp_mailbox::{Host, HostError, Platform};
pub use snp_verify::{Bulletin, Crl, GuestPolicy, Policy, VcekSource};
pub use vault::{Builder, Vault};

/// Runs `work`, and then zeroes the stack that it used. Ciphers leave keys and schedules there.
fn leaving_no_trace<T>(work: impl FnOnce() -> T) -> T {
    #[inline(never)]
    fn below<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
    let result = below(work);
    zeroize::zeroize_stack::<{ 64 << 10 }>();
    result
}
