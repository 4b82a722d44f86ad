//! How often a message to an Auth VM is repeated before the caller hears of it.

use std::time::{Duration, Instant};

use snp_mailbox::HostError;

use crate::error::Cause;

const TRIES: usize = 3;

/// A host that spends its whole deadline on one try gets only one more.
const PATIENCE: Duration = Duration::from_millis(250);

/// Whether the guest is beyond asking again.
pub(crate) fn is_fatal(cause: &Cause) -> bool {
    matches!(
        cause,
        Cause::Host(HostError::Gone | HostError::Hung | HostError::Faulted(_))
    )
}

/// Makes a request that is safe to repeat.
pub(crate) fn repeat<T>(mut request: impl FnMut() -> Result<T, Cause>) -> Result<T, Cause> {
    let (mut tries, mut first_failure) = (1..TRIES, None);
    loop {
        match request() {
            Err(cause)
                if !is_fatal(&cause)
                    && tries.next().is_some()
                    && first_failure.get_or_insert_with(Instant::now).elapsed() <= PATIENCE => {}
            outcome => return outcome,
        }
    }
}
