//! Shared memory, reached without a system call.
//!
//! Touching a mapping beyond its file's end raises `SIGBUS`. So only a file that the kernel
//! promises never to shrink is mapped.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fs::{self, File};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::{ptr, slice};

use rustix::fs::{FallocateFlags, SealFlags, fallocate, fcntl_get_seals, fstatfs};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

use crate::entry::Extent;
use crate::prefetch::prefetch;

const HUGE_PAGE: usize = 2 << 20;
/// From Linux 6.1. The `libc` crate has it for glibc only.
const MADV_COLLAPSE: i32 = 25;

pub(super) struct Mapping {
    reserved: *mut c_void,
    /// Aligned to a huge page, inside the reservation.
    start: *mut c_void,
    len: usize,
    /// Huge pages have been asked for up to here.
    huge_until: AtomicUsize,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: its memory is only ever reached through atomics.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps the first `len` bytes of `file`, if no access to them can fault.
    pub(super) fn new(file: &File, len: u64) -> Option<Self> {
        // A page of hugetlbfs, or any under strict overcommit, can be refused when it is touched.
        let overcommit = fs::read("/proc/sys/vm/overcommit_memory");
        let never_faults = fcntl_get_seals(file).ok()?.contains(SealFlags::SHRINK)
            && file.metadata().ok()?.len() >= len
            && fstatfs(file).ok()?.f_type == 0x0102_1994 // tmpfs
            && !overcommit.is_ok_and(|mode| mode.starts_with(b"2"));
        let len = usize::try_from(len).ok().filter(|_| never_faults)?;

        let (anywhere, none) = (ptr::null_mut(), ProtFlags::empty());
        // SAFETY: the kernel picks an unused address.
        let reserved =
            unsafe { mmap_anonymous(anywhere, len + HUGE_PAGE, none, MapFlags::PRIVATE) };
        let reserved = reserved.ok()?;
        let mapping = Self {
            reserved,
            start: reserved.map_addr(|address| address.next_multiple_of(HUGE_PAGE)),
            len,
            huge_until: AtomicUsize::new(0),
        };
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let flags = MapFlags::SHARED | MapFlags::FIXED;
        // SAFETY: this replaces only a part of the reservation, which nothing refers to.
        unsafe { mmap(mapping.start, len, access, flags, file, 0) }.ok()?;
        Some(mapping)
    }

    #[inline]
    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the memory is aligned, and stays mapped and backed until the drop. Atomics allow
        // for others' writes, and any bits are a `u64`.
        unsafe { slice::from_raw_parts(self.start.cast(), self.len / 8) }
    }

    #[inline]
    fn words_of(&self, extent: Extent) -> Option<&[AtomicU64]> {
        let first = usize::try_from(extent.start() / 8).ok()?;
        self.words().get(first..)?.get(..extent.len() / 8)
    }

    #[inline]
    pub(super) fn prefetch(&self, extent: Extent) {
        prefetch(self.words_of(extent).unwrap_or_default());
    }

    /// `None` if `extent` is out of bounds.
    #[inline]
    pub(super) fn read(&self, extent: Extent, copy: &mut [u8]) -> Option<()> {
        for (word, bytes) in self.words_of(extent)?.iter().zip(copy.as_chunks_mut().0) {
            *bytes = word.load(Relaxed).to_ne_bytes();
        }
        Some(())
    }

    pub(super) fn write(&self, extent: Extent, bytes: &[u8]) -> Option<()> {
        let words = self.words_of(extent)?;
        self.use_huge_pages(usize::try_from(extent.end()).ok()?);
        for (word, bytes) in words.iter().zip(bytes.as_chunks().0) {
            word.store(u64::from_ne_bytes(*bytes), Relaxed);
        }
        Some(())
    }

    /// Spares reads a walk of the page tables. Most systems give shared memory no huge pages
    /// unasked, and a refusal only costs speed.
    fn use_huge_pages(&self, end: usize) {
        let end = end.next_multiple_of(HUGE_PAGE);
        let end = end.min(self.len - self.len % HUGE_PAGE);
        if end > self.huge_until.load(Relaxed) {
            for offset in (self.huge_until.fetch_max(end, Relaxed)..end).step_by(HUGE_PAGE) {
                // The kernel collapses no range that is empty.
                std::hint::black_box(self.words()[offset / 8].load(Relaxed));
                let page = self.start.wrapping_byte_add(offset);
                // SAFETY: the range is inside the mapping, and keeps its contents.
                unsafe { libc::madvise(page, HUGE_PAGE, MADV_COLLAPSE) };
            }
        }
    }

    /// Gives back the memory between two offsets, except for a huge page that is partly in use.
    pub(super) fn discard(&self, file: &File, start: u64, end: u64) -> std::io::Result<()> {
        let [start, end] = [start, end].map(|it| it.next_multiple_of(HUGE_PAGE as u64));
        if start < end {
            let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            fallocate(file, punch, start, end - start)?;
            (self.huge_until).fetch_min(usize::try_from(start).unwrap_or(0), Relaxed);
        }
        Ok(())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole reservation, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.reserved, self.len + HUGE_PAGE) };
    }
}
