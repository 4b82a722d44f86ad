//! Starts cache misses early, so that they overlap other work.

/// Asks for the first cache lines of `items`. The CPU follows a longer run by itself.
#[inline]
#[allow(unsafe_code)]
pub(crate) fn prefetch<T>(items: &[T]) {
    let (start, len) = (items.as_ptr().cast::<i8>(), size_of_val(items).min(1024));
    let into_line = start.addr() % 64;
    for offset in (0..into_line + len).step_by(64) {
        let _line = start.wrapping_sub(into_line).wrapping_add(offset);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: SSE is part of x86-64, and this hint neither faults nor reads for the program.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_line);
        }
    }
}
