//! Two instructions that have no safe form in the oldest Rust that we support.

use std::arch::x86_64::{__cpuid_count, __rdtscp};

/// EAX, EBX, ECX and EDX of a leaf.
#[allow(unused_unsafe)]
pub(super) fn cpuid(leaf: u32) -> [u32; 4] {
    // SAFETY: Every x86-64 processor has CPUID, which takes any leaf and touches no memory.
    let found = unsafe { __cpuid_count(leaf, 0) };
    [found.eax, found.ebx, found.ecx, found.edx]
}

/// The CPU's counter, read once the instructions before this have run.
#[inline]
pub fn read_counter() -> u64 {
    // SAFETY: It writes one `u32`, to a temporary that outlives the call. A processor without
    // RDTSCP raises SIGILL.
    unsafe { __rdtscp(&mut 0) }
}
