//! Fields of the kernel's own structures that no helper returns.
//!
//! The daemon sets their offsets from the kernel's type information as it loads the programs. They are
//! constants to the verifier, which checks each read against those types. Zero stands for a kernel without them.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::{bpf_get_current_comm, bpf_get_current_task_btf, bpf_skc_to_tcp_sock};
use egress_common::UNKNOWN_USER;

#[unsafe(no_mangle)]
static TASK_GROUP_LEADER: u32 = 0;
#[unsafe(no_mangle)]
static TASK_COMM: u32 = 0;
#[unsafe(no_mangle)]
static SOCK_UID: u32 = 0;

/// The name of the calling program. Java, Bun and others give each of their threads a name of its own.
#[inline(always)]
pub fn read_program_name(name: &mut [u8; 16]) {
    let (leader, comm) = (offset(&TASK_GROUP_LEADER), offset(&TASK_COMM));
    // SAFETY: the helper is told the name's length, and the verifier checks the reads of the task.
    unsafe {
        if leader == 0 || comm == 0 {
            bpf_get_current_comm(name.as_mut_ptr().cast(), name.len() as u32);
            return;
        }
        let leader = bpf_get_current_task_btf().byte_add(leader).cast::<*const u32>().read_volatile();
        for (index, word) in name.as_chunks_mut().0.iter_mut().enumerate() {
            *word = leader.byte_add(comm).add(index).read_volatile().to_ne_bytes();
        }
    }
}

/// The user who made a TCP socket.
#[inline(always)]
pub fn owner(socket: *mut c_void) -> u32 {
    let uid = offset(&SOCK_UID);
    if uid == 0 {
        return UNKNOWN_USER;
    }
    // SAFETY: the verifier checks that the argument is a socket, and the read. A `tcp_sock` starts with its `sock`.
    unsafe {
        let socket = bpf_skc_to_tcp_sock(socket);
        if socket.is_null() { UNKNOWN_USER } else { socket.byte_add(uid).cast::<u32>().read_volatile() }
    }
}

#[inline(always)]
fn offset(global: &'static u32) -> usize {
    // SAFETY: the pointer comes from a reference. A plain read would be compiled to the zero above.
    unsafe { core::ptr::from_ref(global).read_volatile() as usize }
}
