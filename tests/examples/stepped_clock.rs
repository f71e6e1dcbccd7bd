//! A library to preload, which adds the seconds in `/srv/clock` to the time of day and leaves the other clocks alone.
//!
//! libfaketime cannot do that for the daemon, which gets no variables and sees no such file from its jail. This maps the
//! file as it is loaded.

use std::fs::File;
use std::num::NonZeroUsize;
use std::sync::OnceLock;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::mman::{MapFlags, ProtFlags, mmap};

static STEP: OnceLock<&AtomicI64> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = map_step;

extern "C" fn map_step() {
    let (file, length) = (File::open("/srv/clock").expect("open the step"), NonZeroUsize::MIN);
    // SAFETY: the kernel maps a whole page, which is aligned and never unmapped, and it is only read.
    STEP.get_or_init(|| unsafe {
        mmap(None, length, ProtFlags::PROT_READ, MapFlags::MAP_SHARED, file, 0)
            .expect("map it")
            .cast()
            .as_ref()
    });
}

/// # Safety
/// As for the C library's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> libc::c_int {
    // SAFETY: the caller vouches for `time`, which the kernel has just filled in.
    unsafe {
        let outcome = libc::syscall(libc::SYS_clock_gettime, clock, time);
        if outcome == 0 && clock == libc::CLOCK_REALTIME {
            (*time).tv_sec += STEP.get().map_or(0, |step| step.load(Relaxed));
        }
        outcome as libc::c_int
    }
}
