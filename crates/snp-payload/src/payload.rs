//! What runs inside a guest.

use snp_abi::PAGE_SIZE;
use snp_abi::cpuid::CpuidPage;

use crate::Shared;

/// The longest request, reply or greeting.
pub const MAX_MESSAGE: usize = 2048;

/// The longest launch parameters.
pub const MAX_PARAMETERS: usize = 256;

/// What a guest finds in its private memory when it starts.
#[non_exhaustive]
pub struct Launch<'a> {
    /// The page that the Secure Processor filled with the guest's keys. The payload may erase it.
    pub secrets: &'a mut [u8; PAGE_SIZE],
    /// The launcher's parameters, padded with zeros. They are not measured, so they are the
    /// host's word, but the host cannot change them after the launch.
    pub parameters: &'a [u8; MAX_PARAMETERS],
    /// The processor's features, if the image asked for them. CPUID itself ends an SEV-SNP guest.
    pub cpuid: Option<&'a CpuidPage>,
}

impl<'a> Launch<'a> {
    /// The launch of an image that asks for no CPUID page.
    pub fn new(secrets: &'a mut [u8; PAGE_SIZE], parameters: &'a [u8; MAX_PARAMETERS]) -> Self {
        Self {
            secrets,
            parameters,
            cpuid: None,
        }
    }
}

impl core::fmt::Debug for Launch<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Launch").finish_non_exhaustive()
    }
}

/// The host did not deliver a guest message, or says that the Secure Processor refused it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the Secure Processor gave no answer")]
pub struct SpUnavailable;

/// A guest's way to the Secure Processor, which leads through the host.
pub trait SpPort {
    /// Sends the start of a request page, and copies the start of the response page to `response`.
    ///
    /// Neither is longer than a page. The host can read, drop or replace both.
    ///
    /// A message's sequence number is its GCM nonce. So after an error, or a response that does not
    /// verify, discard the key or send only the same bytes again. Under SEV-SNP the runtime repeats
    /// a request while the host is busy. After any other error it erases the secrets page and sends
    /// nothing more.
    fn exchange(&mut self, request: &[u8], response: &mut [u8]) -> Result<(), SpUnavailable>;
}

/// A program that runs in a guest. It does no I/O, so it also runs as a library.
pub trait Payload {
    /// Runs once, before any request. Writes the greeting and returns its length.
    fn boot(
        &mut self,
        launch: Launch<'_>,
        sp: &mut dyn SpPort,
        greeting: &mut [u8; MAX_MESSAGE],
    ) -> usize;

    /// Answers a private copy of one request. Writes the reply and returns its length.
    fn handle(
        &mut self,
        request: &[u8],
        sp: &mut dyn SpPort,
        reply: &mut [u8; MAX_MESSAGE],
    ) -> usize;

    /// What hosts call for each request. A payload that asks for shared memory overrides it.
    #[inline(always)]
    fn handle_shared(
        &mut self,
        request: &[u8],
        shared: Shared<'_>,
        sp: &mut dyn SpPort,
        reply: &mut [u8; MAX_MESSAGE],
    ) -> usize {
        let _ = shared;
        self.handle(request, sp, reply)
    }
}
