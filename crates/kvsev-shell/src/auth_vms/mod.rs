//! The store's Auth VMs: how a line of them is started, continued and taken over.

mod daemon;
mod kept;
mod retry;
mod start;
mod successors;
mod terms;
mod ties;
mod trust;

pub(crate) use self::daemon::Daemon;
pub(crate) use self::kept::{Guests, Kept};
pub(crate) use self::retry::{is_fatal, repeat};
pub(crate) use self::start::{Charter, Founder, Line};
pub(crate) use self::successors::{Successors, Waiting};
pub(crate) use self::terms::LineTerms;
pub(crate) use self::ties::Ties;
pub(crate) use self::trust::Attested;
pub use self::trust::auth_vm_measurement;
