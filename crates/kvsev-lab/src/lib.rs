//! Attacks on KVSEV's real store and Auth VM. `kvsev attack` is its command line.
//!
//! Its attacks change from release to release. [`MemoryCopy`] is for the tests of other programs too.
//!
//! The Auth VMs live in the software Secure Processor's encrypted memory, under a host that turns
//! hostile when an attack says so. [`what_stops_whom`] and [`defences`] run the attacks, also against
//! weak designs that exist only here. [`campaign`] does damage at random. It is all a model: nothing
//! here runs on SEV-SNP hardware.
//!
//! ```
//! use kvsev_lab::Outcome;
//!
//! for defence in kvsev_lab::defences()? {
//!     assert_eq!(defence.without.outcome, Outcome::Fooled, "{}", defence.attack);
//! }
//! # Ok::<(), kvsev_lab::LabError>(())
//! ```
//!
//! The KVSEV paper replays a tree with its root through SEV's debug commands. Here that replay is
//! on the model's memory bus, and is the second attacker of [`what_stops_whom`]. The later ones go
//! beyond the paper.
//!
#![doc = include_str!("../attacks.md")]
#![forbid(unsafe_code)]

mod attacks;
mod campaign;
mod changes;
mod copy;
mod host;
mod machine;
mod outcome;
mod served;
mod stage;
mod victim;

pub use attacks::{Defence, Row, defences, what_stops_whom};
pub use campaign::{Tally, campaign};
pub use copy::MemoryCopy;
pub use outcome::{Finding, LabError, Outcome};
pub use served::{Served, Try, through_the_server};

/// Keys and challenges. What an attacker does is scripted or seeded instead.
fn random<const N: usize>() -> Result<[u8; N], getrandom::Error> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map(|()| bytes)
}
