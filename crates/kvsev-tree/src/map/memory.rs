//! The untrusted bytes in which the map keeps everything.
//!
//! Only the addresses and lengths of these allocations are trusted, as the allocator itself is.

use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

/// How many steps before its use a loop prefetches memory.
pub(super) const AHEAD: usize = 8;

/// A long value is copied in pieces of this size, so that each is hashed while it is in the cache.
pub(super) const PIECE: usize = 64 << 10;

const HUGE_PAGE: usize = 2 << 20;
/// A table's segments of this size and up are mapped, so that dropping one returns its memory.
const MAPPED_FROM: usize = 64 << 10;

/// One allocation, zeroed at first.
pub(super) enum Segment {
    Heap(Box<[u8]>),
    Mapped(MmapMut),
}

impl Segment {
    pub(super) fn zeroed(len: usize) -> Self {
        Self::mapped_from(HUGE_PAGE, len)
    }

    /// At least `len` bytes for one operation. The allocator would keep a large block for good.
    pub(super) fn temporary(len: usize) -> Self {
        match len < HUGE_PAGE {
            true => Self::zeroed(len),
            false => Self::zeroed(len.next_multiple_of(HUGE_PAGE)),
        }
    }

    fn mapped_from(threshold: usize, len: usize) -> Self {
        // If the kernel refuses, the allocator gets its turn, and handles exhaustion its usual way.
        if len >= threshold
            && let Ok(mapping) = MmapMut::map_anon(len)
        {
            #[cfg(target_os = "linux")]
            if len >= HUGE_PAGE {
                mapping.advise(memmap2::Advice::HugePage).ok();
            }
            return Self::Mapped(mapping);
        }
        Self::Heap(vec![0; len].into())
    }
}

impl Deref for Segment {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Heap(bytes) => bytes,
            Self::Mapped(bytes) => bytes,
        }
    }
}

impl DerefMut for Segment {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Heap(bytes) => bytes,
            Self::Mapped(bytes) => bytes,
        }
    }
}

/// An array of equal items. Its first segment doubles up to one huge page, and then whole huge
/// pages are added, so growth never copies more than that.
pub(super) struct Table {
    item_len: usize,
    per_segment: u32,
    segments: Vec<Segment>,
}

impl Table {
    pub(super) fn new(item_len: usize) -> Self {
        Self {
            item_len,
            per_segment: narrow(HUGE_PAGE / item_len),
            segments: Vec::new(),
        }
    }

    pub(super) fn capacity(&self) -> u32 {
        narrow(match &self.segments[..] {
            [only] => only.len() / self.item_len,
            all => all.len() * self.per_segment as usize,
        })
    }

    #[inline]
    fn position(&self, index: u32) -> (usize, std::ops::Range<usize>) {
        let start = (index % self.per_segment) as usize * self.item_len;
        (
            (index / self.per_segment) as usize,
            start..start + self.item_len,
        )
    }

    #[inline]
    pub(super) fn get(&self, index: u32) -> Option<&[u8]> {
        let (segment, range) = self.position(index);
        self.segments.get(segment)?.get(range)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, index: u32) -> Option<&mut [u8]> {
        let (segment, range) = self.position(index);
        self.segments.get_mut(segment)?.get_mut(range)
    }

    /// The first `N` words of an item.
    #[inline]
    pub(super) fn words<const N: usize>(&self, index: u32) -> Option<[u32; N]> {
        Some(
            self.get(index)?
                .as_chunks()
                .0
                .first_chunk()?
                .map(u32::from_le_bytes),
        )
    }

    /// Sets the first `N` words of an item, if there is such an item.
    #[inline]
    pub(super) fn set_words<const N: usize>(&mut self, index: u32, words: [u32; N]) {
        if let Some(item) = self.get_mut(index) {
            item[..4 * N].copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
        }
    }

    pub(super) fn copy_item(&mut self, from: u32, to: u32) -> Option<()> {
        let ((source, from), (target, to)) = (self.position(from), self.position(to));
        let (from, to) = if source == target {
            let [from, to] = self
                .segments
                .get_mut(source)?
                .get_disjoint_mut([from, to])
                .ok()?;
            (&*from, to)
        } else {
            let [source, target] = self.segments.get_disjoint_mut([source, target]).ok()?;
            (source.get(from)?, target.get_mut(to)?)
        };
        to.copy_from_slice(from);
        Some(())
    }

    #[inline]
    pub(super) fn prefetch(&self, index: u32) {
        if let Some(item) = self.get(index) {
            prefetch(item);
        }
    }

    /// Makes room for `count` items. `count` must not come unchecked from stored memory.
    pub(super) fn reserve(&mut self, count: u32) {
        if count <= self.capacity() {
            return;
        }
        if self.capacity() < self.per_segment {
            self.resize_first((count as usize).next_power_of_two());
        }
        while self.capacity() < count {
            self.segments.push(Segment::zeroed(HUGE_PAGE));
        }
    }

    /// A smaller capacity that holds `count` items with room to spare, if there is one.
    pub(super) fn smaller_capacity(&self, count: u32) -> Option<u32> {
        let capacity = self.capacity();
        let (smaller, spare) = match self.segments.len() {
            1 => (capacity / 2, capacity / 4),
            _ => (
                capacity.saturating_sub(self.per_segment),
                self.per_segment / 2,
            ),
        };
        (smaller > 0 && count.saturating_add(spare) <= smaller).then_some(smaller)
    }

    /// Drops the items past a capacity that [`smaller_capacity`](Self::smaller_capacity) gave.
    pub(super) fn shrink_to(&mut self, capacity: u32) {
        if self.segments.len() > 1 {
            self.segments.pop();
        } else {
            self.resize_first(capacity as usize);
        }
    }

    fn resize_first(&mut self, items: usize) {
        let len = (items * self.item_len).min(HUGE_PAGE);
        let mut new = Segment::mapped_from(MAPPED_FROM, len);
        if let Some(old) = self.segments.pop() {
            let kept = old.len().min(len);
            new[..kept].copy_from_slice(&old[..kept]);
        }
        self.segments.reserve_exact(1);
        self.segments.push(new);
    }

    pub(super) fn memory_usage(&self) -> usize {
        let bytes = match &self.segments[..] {
            [only] => only.len(),
            all => all.len() * HUGE_PAGE,
        };
        bytes + self.segments.capacity() * size_of::<Segment>()
    }

    #[cfg(feature = "danger-tamper")]
    pub(super) fn regions(&mut self) -> impl Iterator<Item = &mut [u8]> {
        self.segments.iter_mut().map(|segment| &mut **segment)
    }
}

/// Makes room for `len` more bytes, in huge pages wherever whole ones fit. Faulting a large buffer
/// in by small pages would cost more than hashing it.
#[allow(unsafe_code)]
pub(super) fn reserve_huge(buffer: &mut Vec<u8>, len: usize) {
    buffer.reserve(len);
    let bytes = &buffer.spare_capacity_mut()[..len];
    let skipped = bytes.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    let pages = bytes.get(skipped..).unwrap_or_default();
    let pages = &pages[..pages.len() - pages.len() % HUGE_PAGE];
    if !pages.is_empty() {
        #[cfg(target_os = "linux")]
        // SAFETY: the range is borrowed memory, and this advice leaves its contents as they are.
        unsafe {
            libc::madvise(
                pages.as_ptr().cast_mut().cast(),
                pages.len(),
                libc::MADV_HUGEPAGE,
            );
        }
    }
}

/// A length or position as a word. It saturates, which no caller's checked input reaches.
#[inline]
pub(super) fn narrow(number: usize) -> u32 {
    u32::try_from(number).unwrap_or(u32::MAX)
}

/// Starts fetching up to the first 512 of these bytes into the cache.
#[inline]
#[allow(unsafe_code)]
pub(super) fn prefetch(bytes: &[u8]) {
    let bytes = &bytes[..bytes.len().min(512)];
    for byte in bytes.iter().step_by(64).chain(bytes.last()) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 CPU has SSE, and a prefetch has no effect that a program can see.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(byte).cast());
        }
        #[cfg(not(target_arch = "x86_64"))]
        std::hint::black_box(*byte);
    }
}

/// Marks the end of a copy out of stored memory. Rust may assume that borrowed memory never
/// changes, and so read the original again in place of the copy; this keeps it from doing so.
#[inline]
pub(super) fn detach<T: ?Sized>(copy: &mut T) {
    std::hint::black_box(copy);
}
