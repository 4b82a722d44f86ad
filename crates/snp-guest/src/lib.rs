//! The runtime that turns a [`Payload`] into a guest image.
//!
//! A payload's program is a `#![no_std]`, `#![no_main]` binary that calls [`entry!`] once. The
//! `build-image` script beside this crate's manifest builds it. An ordinary `cargo build` checks
//! the same code, and gives a program that only says how to build the image.
//!
//! ```no_run
//! #![no_std]
//! #![no_main]
//!
//! use snp_guest::{Launch, MAX_MESSAGE, Payload, SpPort};
//!
//! snp_guest::entry!(Echo, stack_pages = 2);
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
//! ```
//!
//! The runtime copies each request out of the shared mailbox before the payload sees it, and wipes
//! the stack behind the payload. A panic, a stack overflow or any other exception ends the guest.
//!
//! One image runs in a plain VM and under SEV-SNP, where a short stub in ring 0 comes first.
//!
//! # Building an image
//!
//! ```sh
//! crates/snp-guest/build-image my.img my-package --bin my-payload
//! ```
//!
//! The bytes depend on the source, `Cargo.lock` and the compiler's version, and not on the checkout's
//! path, `CARGO_HOME` or `RUSTFLAGS`. CPUID traps under SEV-SNP, so the build fixes each library's back
//! end: the SHA extensions for SHA-256, and compact portable code for AES-GCM, SHA-512 and Curve25519.

#![no_std]
#![allow(unexpected_cfgs, reason = "build-image passes --cfg snp_guest_image")]

#[cfg(target_arch = "x86_64")]
mod cpu;
#[cfg(snp_guest_image)]
mod freestanding;
#[cfg(target_arch = "x86_64")]
mod ghcb;
#[cfg(target_arch = "x86_64")]
mod link;
mod needs;
#[cfg(target_arch = "x86_64")]
mod runtime;
#[cfg(snp_guest_image)]
mod stub;

#[doc(hidden)]
pub use needs::Needs;
#[cfg(target_arch = "x86_64")]
#[doc(hidden)]
pub use runtime::run;
pub use snp_mailbox::{BadRange, Shared};
pub use snp_mailbox::{Launch, MAX_MESSAGE, MAX_PARAMETERS, Payload, SpPort, SpUnavailable};

/// Makes a [`Payload`] the guest's program: `entry!(MyPayload::new(), stack_pages = 4);`.
///
/// | Setting | Default | Meaning |
/// |---|---|---|
/// | `stack_pages` | required, and first | The stack holds the payload itself and a page of message buffers. What lies below those is wiped again and again, so ask for little more than is needed. |
/// | `shared_pages` | 0 | [Memory shared with clients](Shared), up to 16 MiB. |
/// | `cpuid` | `false` | Whether [`Launch::cpuid`] is filled, which costs a launched page. |
///
/// Further private memory is whatever the program's statics take. Those that start as zero are not
/// launched, and with the image and the stack they may fill 2 MiB. Unlike the stack, they are not
/// wiped at each call.
#[cfg(not(snp_guest_image))]
#[macro_export]
macro_rules! entry {
    ($payload:expr, stack_pages = $pages:expr $(, $need:ident = $value:expr)* $(,)?) => {
        const _: () = {
            extern crate std;

            #[unsafe(no_mangle)]
            extern "C" fn main() -> core::ffi::c_int {
                fn check<P: $crate::Payload>(_: fn() -> P, _: $crate::Needs) {}
                #[allow(clippy::needless_update)]
                let needs = $crate::Needs {
                    stack_pages: $pages,
                    $($need: $value,)*
                    ..$crate::Needs::NOTHING
                };
                check(|| $payload, needs);
                std::eprintln!("This program runs only in a guest. Build it with build-image.");
                2
            }
        };
    };
}
