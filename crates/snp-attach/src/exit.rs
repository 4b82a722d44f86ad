//! A call at the end of the process, which has no safe form in `std`.

// SAFETY: This is C's own declaration. It only keeps the function, which takes nothing, lives for
// as long as the program, and cannot unwind.
unsafe extern "C" {
    safe fn atexit(call: extern "C" fn()) -> std::ffi::c_int;
}

/// Has `call` run when `main` returns or any thread calls `exit`. Returns whether it will.
pub fn at_exit(call: extern "C" fn()) -> bool {
    atexit(call) == 0
}
