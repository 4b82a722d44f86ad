//! The memory that a guest shares with its host.
//!
//! The other side may rewrite any of it at any time. So it is made of atomic words, each is read
//! once, and only the copy is checked and used.

use core::mem::offset_of;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use snp_abi::PAGE_SIZE;
use snp_payload::words::{load, store};

use crate::{MAX_MESSAGE, SpUnavailable, layout};

const WORD: usize = size_of::<u64>();

/// The sequence number of the greeting. Requests count on from it.
pub const GREETING: u32 = 1;

/// The longest message that travels in the same cache line as its header.
pub const SHORT_MESSAGE: usize = 64 - offset_of!(Slot, body);

/// Four shared pages. Any contents are valid, and they start as zeros.
///
/// These methods are the host's side. The guest's is in the `snp-guest` runtime.
#[derive(Debug)]
#[repr(C, align(4096))]
pub struct Mailbox {
    request: Slot,
    reply: Slot,
    sp_request: Page,
    sp_response: Page,
}

/// One direction. Processors fetch cache lines in pairs, so the two directions share no pair.
#[derive(Debug)]
#[repr(C, align(128))]
struct Slot {
    /// The sequence number in the low half, and the length in the high half.
    header: AtomicU64,
    /// Written by the host: the patience in the request slot, the SP's status in the reply slot.
    control: AtomicU64,
    body: [AtomicU64; MAX_MESSAGE / WORD],
}

#[derive(Debug)]
#[repr(C, align(4096))]
struct Page([AtomicU64; PAGE_SIZE / WORD]);

const _: () = {
    assert!(offset_of!(Mailbox, reply) == 0x880);
    assert!(offset_of!(Mailbox, sp_request) == layout::SP_REQUEST - layout::MAILBOX);
    assert!(offset_of!(Mailbox, sp_response) == layout::SP_RESPONSE - layout::MAILBOX);
    assert!(size_of::<Mailbox>() == layout::GHCB - layout::MAILBOX);
};

/// A private copy of a message's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// A request's number, which its reply repeats.
    pub sequence: u32,
    len: u32,
}

/// The other side claims a length past [`MAX_MESSAGE`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a message of {0} bytes is past the limit of {MAX_MESSAGE}")]
pub struct TooLong(pub usize);

impl Mailbox {
    /// Posts a request. The guest must have answered the one before it.
    #[inline]
    pub fn post_request(&self, sequence: u32, request: &[u8]) -> Result<(), TooLong> {
        self.request.post(sequence, request)
    }

    /// Reads the header of the latest reply.
    #[inline]
    pub fn reply_header(&self) -> Header {
        self.reply.header()
    }

    /// Copies out the reply that `header` announced, and returns its length.
    #[inline]
    pub fn copy_reply(&self, header: Header, to: &mut [u8; MAX_MESSAGE]) -> Result<usize, TooLong> {
        self.reply.copy(header, to)
    }

    /// Sets how many times an idle guest looks for a request before it exits.
    #[inline]
    pub fn set_patience(&self, looks: u32) {
        self.request.control.store(looks.into(), Relaxed);
    }

    /// Copies out the guest's message to the Secure Processor.
    pub fn copy_sp_request(&self) -> [u8; PAGE_SIZE] {
        let mut page = [0; PAGE_SIZE];
        load(&self.sp_request.0, &mut page);
        page
    }

    /// Hands the guest what the Secure Processor answered.
    pub fn post_sp_response(&self, response: Result<&[u8; PAGE_SIZE], SpUnavailable>) {
        if let Ok(page) = response {
            store(&self.sp_response.0, page);
        }
        self.reply.control.store(response.is_ok().into(), Release);
    }
}

/// The guest's side, which is for `snp-guest`.
impl Mailbox {
    /// Reads the header of the latest request.
    #[inline]
    pub fn request_header(&self) -> Header {
        self.request.header()
    }

    /// Copies out the request that `header` announced, and returns its length.
    #[inline]
    pub fn copy_request(
        &self,
        header: Header,
        to: &mut [u8; MAX_MESSAGE],
    ) -> Result<usize, TooLong> {
        self.request.copy(header, to)
    }

    /// Posts the reply to request `sequence`, or the [greeting](GREETING).
    #[inline]
    pub fn post_reply(&self, sequence: u32, reply: &[u8]) -> Result<(), TooLong> {
        self.reply.post(sequence, reply)
    }

    /// How many times to look for a request before exiting.
    #[inline]
    pub fn patience(&self) -> u32 {
        halves(self.request.control.load(Relaxed)).0
    }

    /// Writes the start of a message to the Secure Processor, up to a page.
    pub fn post_sp_request(&self, request: &[u8]) {
        store(&self.sp_request.0, request);
    }

    /// Copies out the start of the Secure Processor's response, up to a page.
    pub fn copy_sp_response(&self, to: &mut [u8]) -> Result<(), SpUnavailable> {
        if self.reply.control.load(Acquire) != 1 {
            return Err(SpUnavailable);
        }
        self.copy_sp_response_page(to);
        Ok(())
    }

    /// The same under SEV-SNP, where the GHCB says whether there is a response.
    pub fn copy_sp_response_page(&self, to: &mut [u8]) {
        load(&self.sp_response.0, to);
    }
}

impl Default for Mailbox {
    fn default() -> Self {
        let slot = || Slot {
            header: AtomicU64::new(0),
            control: AtomicU64::new(0),
            body: [const { AtomicU64::new(0) }; _],
        };
        let page = || Page([const { AtomicU64::new(0) }; _]);
        Self {
            request: slot(),
            reply: slot(),
            sp_request: page(),
            sp_response: page(),
        }
    }
}

impl Slot {
    #[inline]
    fn post(&self, sequence: u32, message: &[u8]) -> Result<(), TooLong> {
        if message.len() > MAX_MESSAGE {
            return Err(TooLong(message.len()));
        }
        store(&self.body, message);
        let header = (message.len() as u64) << 32 | u64::from(sequence);
        self.header.store(header, Release);
        Ok(())
    }

    #[inline]
    fn header(&self) -> Header {
        let (sequence, len) = halves(self.header.load(Acquire));
        Header { sequence, len }
    }

    #[inline]
    fn copy(&self, header: Header, to: &mut [u8; MAX_MESSAGE]) -> Result<usize, TooLong> {
        let len = header.len as usize;
        load(&self.body, to.get_mut(..len).ok_or(TooLong(len))?);
        Ok(len)
    }
}

#[inline]
#[expect(clippy::cast_possible_truncation, reason = "both halves are kept")]
fn halves(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_of_any_length_arrives_and_nothing_past_it() {
        let mailbox = Mailbox::default();
        let bytes: [u8; MAX_MESSAGE] = core::array::from_fn(|i| i.to_le_bytes()[0] | 1);
        for (sequence, len) in (2..).zip(0..=MAX_MESSAGE) {
            mailbox.post_request(sequence, &bytes[..len]).unwrap();
            let header = mailbox.request_header();
            let mut copy = [0; MAX_MESSAGE];
            assert_eq!(header.sequence, sequence);
            assert_eq!(mailbox.copy_request(header, &mut copy), Ok(len));
            assert_eq!(copy[..len], bytes[..len]);
            assert!(copy[len..].iter().all(|&byte| byte == 0));

            load(&mailbox.request.body, &mut copy);
            assert!(copy[len..].iter().all(|&byte| byte == 0));
        }
    }

    #[test]
    fn a_length_past_the_limit_is_refused_on_both_sides() {
        let mailbox = Mailbox::default();
        let too_long = [0; MAX_MESSAGE + 1];
        assert_eq!(mailbox.post_reply(2, &too_long), Err(TooLong(2049)));
        assert_eq!(mailbox.reply_header().sequence, 0);

        mailbox.request.header.store(2049 << 32 | 2, Relaxed);
        let copied = mailbox.copy_request(mailbox.request_header(), &mut [0; MAX_MESSAGE]);
        assert_eq!(copied, Err(TooLong(2049)));
    }

    #[test]
    fn a_length_rewritten_after_it_was_read_is_not_used() {
        let mailbox = Mailbox::default();
        mailbox.post_request(2, b"abc").unwrap();
        let header = mailbox.request_header();
        mailbox.request.header.store(u64::MAX, Relaxed);
        assert_eq!(mailbox.copy_request(header, &mut [0; MAX_MESSAGE]), Ok(3));
    }

    #[test]
    fn a_refused_sp_request_does_not_yield_the_earlier_response() {
        let mailbox = Mailbox::default();
        let mut response = [0; 5];
        mailbox.post_sp_response(Ok(&[7; PAGE_SIZE]));
        assert_eq!(mailbox.copy_sp_response(&mut response), Ok(()));
        assert_eq!(response, [7; 5]);
        mailbox.post_sp_response(Err(SpUnavailable));
        assert_eq!(mailbox.copy_sp_response(&mut response), Err(SpUnavailable));
    }
}
