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
