//! The memory chips and the reverse map table. Nothing here asks who is calling.

use std::collections::BTreeMap;
use std::ops::Range;

use snp_abi::PAGE_SIZE;

use super::cipher::{BLOCK_LEN, Cipher};
use super::rmp::{Fault, RmpEntry};
use crate::require;

const PAGE: u64 = PAGE_SIZE as u64;
pub(super) const LINE: usize = 64;
const ADDRESS_LIMIT: u64 = 1 << 52;

/// Both maps are sparse, and keyed by the address of a page.
#[derive(Default)]
pub(crate) struct Ram {
    /// Pages that were never written hold zeros.
    dram: BTreeMap<u64, Box<[u8; PAGE_SIZE]>>,
    /// Pages with no entry are the host's.
    pub(crate) rmp: BTreeMap<u64, RmpEntry>,
    /// The processor's writes to these lines do not reach the chips.
    pub(super) deaf: Vec<Range<u64>>,
    /// How many lines have been lost so.
    pub(super) dropped: u64,
}

/// The part of an access that falls within one page.
pub(crate) struct Span {
    pub(crate) page: u64,
    offset: usize,
    /// Where this part lies in the caller's buffer.
    pub(crate) buffer: Range<usize>,
}

impl Span {
    pub(crate) fn whole_page(page: u64) -> Self {
        Self {
            page,
            offset: 0,
            buffer: 0..PAGE_SIZE,
        }
    }

    /// Splits an access at page boundaries.
    pub(crate) fn split(address: u64, len: usize) -> Result<Vec<Self>, Fault> {
        end_of(address, len)?;
        let mut spans = Vec::new();
        let mut done = 0;
        while done < len {
            let next = address + done as u64;
            let offset = (next % PAGE) as usize;
            let end = len.min(done + PAGE_SIZE - offset);
            spans.push(Self {
                page: next - next % PAGE,
                offset,
                buffer: done..end,
            });
            done = end;
        }
        Ok(spans)
    }

    pub(crate) fn address(&self) -> u64 {
        self.page + self.offset as u64
    }

    fn bytes(&self) -> Range<usize> {
        self.offset..self.offset + self.buffer.len()
    }

    /// Its part in each cache line.
    fn lines(&self) -> impl Iterator<Item = Self> {
        let Range { start, end } = self.bytes();
        let in_buffer = move |offset| self.buffer.start + (offset - start);
        (start - start % LINE..end).step_by(LINE).map(move |line| {
            let offset = line.max(start);
            Self {
                page: self.page,
                offset,
                buffer: in_buffer(offset)..in_buffer(end.min(line + LINE)),
            }
        })
    }

    fn blocks(&self) -> Range<usize> {
        self.offset - self.offset % BLOCK_LEN..self.bytes().end.next_multiple_of(BLOCK_LEN)
    }
}

pub(super) fn end_of(address: u64, len: usize) -> Result<u64, Fault> {
    let end = address.checked_add(len as u64);
    (end.filter(|&end| end <= ADDRESS_LIMIT)).ok_or(Fault::BadAddress { address })
}

pub(crate) fn check_page_address(address: u64) -> Result<(), Fault> {
    require(
        address.is_multiple_of(PAGE) && address < ADDRESS_LIMIT,
        Fault::BadAddress { address },
    )
}

impl Ram {
    pub(crate) fn has_pages_of(&self, asid: u16) -> bool {
        self.rmp.values().any(|entry| entry.asid == asid)
    }

    /// Copies the span into its part of `buffer`, decrypting it if there is a cipher.
    pub(crate) fn read(&self, span: &Span, cipher: Option<&Cipher>, buffer: &mut [u8]) {
        let mut page = self
            .dram
            .get(&span.page)
            .map_or([0; PAGE_SIZE], |page| **page);
        if let Some(cipher) = cipher {
            let blocks = span.blocks();
            cipher.decrypt(span.page + blocks.start as u64, &mut page[blocks]);
        }
        buffer[span.buffer.clone()].copy_from_slice(&page[span.bytes()]);
    }

    /// Sends the span's part of `buffer` over the bus, line by line, encrypted if there is a cipher.
    pub(crate) fn write(&mut self, span: &Span, cipher: Option<&Cipher>, buffer: &[u8]) {
        if self.deaf.is_empty() {
            return self.store(span, cipher, buffer);
        }
        for line in span.lines() {
            match self.deaf.iter().any(|it| it.contains(&line.address())) {
                true => self.dropped += 1,
                false => self.store(&line, cipher, buffer),
            }
        }
    }

    /// Changes what the chips hold.
    pub(super) fn store(&mut self, span: &Span, cipher: Option<&Cipher>, buffer: &[u8]) {
        let page = self
            .dram
            .entry(span.page)
            .or_insert_with(|| Box::new([0; PAGE_SIZE]));
        let spa = span.page + span.blocks().start as u64;
        if let Some(cipher) = cipher {
            cipher.decrypt(spa, &mut page[span.blocks()]);
        }
        page[span.bytes()].copy_from_slice(&buffer[span.buffer.clone()]);
        if let Some(cipher) = cipher {
            cipher.encrypt(spa, &mut page[span.blocks()]);
        }
    }

    /// Writes without encryption, unless one of the pages is assigned to a guest.
    pub(crate) fn write_unassigned(&mut self, spans: &[Span], buffer: &[u8]) -> Result<(), Fault> {
        if let Some(span) = spans.iter().find(|span| self.rmp.contains_key(&span.page)) {
            return Err(Fault::RmpViolation { spa: span.page });
        }
        for span in spans {
            self.write(span, None, buffer);
        }
        Ok(())
    }
}
