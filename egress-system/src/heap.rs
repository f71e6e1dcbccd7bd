//! Keeps glibc's allocator from holding much more than the daemon uses.
#![allow(unsafe_code)]

/// By default there can be eight arenas for each core. A new thread may open one, and the free megabytes at
/// its top are never returned. Call it before any thread starts.
pub fn limit_arenas(most: usize) {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes only numbers.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, most as libc::c_int);
    }
}

/// Gives free pages that lie between live ones back to the kernel.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes only a number.
    unsafe {
        libc::malloc_trim(0);
    }
}
