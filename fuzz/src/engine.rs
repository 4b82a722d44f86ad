//! The two functions that libFuzzer calls.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};
use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs, panic, process, slice};

use peak_alloc::PeakAlloc;

use crate::targets::{self, Target};

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    targets::named(&env::var("KVSEV_FUZZ_TARGET").expect("KVSEV_FUZZ_TARGET names a target"))
});

/// Saves the seeds where `fuzz/run` asks for them. The first is run here, so that what a target
/// sets up once counts against no input's heap.
#[unsafe(no_mangle)]
extern "C" fn LLVMFuzzerInitialize(_: *mut c_int, _: *mut *mut *mut c_char) -> c_int {
    // libFuzzer saves an input that aborts, and no code under test can catch that.
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        print(panic);
        process::abort();
    }));

    let seeds = (TARGET.seeds)();
    (TARGET.check)(&seeds[0]);
    if let Some(corpus) = env::var_os("KVSEV_FUZZ_SEEDS") {
        for (number, seed) in seeds.iter().enumerate() {
            fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).unwrap();
        }
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerTestOneInput(start: *const u8, len: usize) -> c_int {
    // SAFETY: libFuzzer passes its own copy of the input, which is not null even if it is empty.
    let bytes = unsafe { slice::from_raw_parts(start, len) };
    HEAP.reset_peak_usage();
    let before = HEAP.current_usage();
    (TARGET.check)(bytes);
    let used = HEAP.peak_usage().saturating_sub(before);
    let limit = TARGET.heap.0 + TARGET.heap.1 * len;
    assert!(used <= limit, "{used} bytes of heap, past {limit}");
    0
}
