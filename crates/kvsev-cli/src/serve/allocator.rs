//! Keeps glibc's allocator from holding on to freed buffers. Each of its arenas would keep its peak.

use std::ffi::c_int;

use kvsev_server::Config;

const M_TRIM_THRESHOLD: c_int = -1;
const M_MMAP_THRESHOLD: c_int = -3;
const M_MMAP_MAX: c_int = -4;

// SAFETY: These are glibc's declarations. Both take no pointer, lock each arena that they change, and
// touch no memory that is in use.
unsafe extern "C" {
    safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
    safe fn malloc_trim(kept: usize) -> c_int;
}

/// Call it before any thread starts.
pub(super) fn tune(config: &mut Config) {
    // Left alone, these grow to twice the largest block that was freed, and no trim reaches an arena's end.
    mallopt(M_MMAP_THRESHOLD, 5 << 18);
    mallopt(M_TRIM_THRESHOLD, 5 << 19);
    // Large items must leave the Auth VMs some of the kernel's 65,530 mappings.
    mallopt(M_MMAP_MAX, 16 << 10);
    config.trim_memory = Some(|| _ = malloc_trim(0));
}
