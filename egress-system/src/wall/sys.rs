//! The `bpf` system call on bare descriptors, which is all that an adopted program or map has.
#![allow(unsafe_code)]

use std::io;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::{self, NonNull};

use anyhow::{Context, Result};
use egress_common::{Binding, Event, Grant, GrantKey, Meter, Origin, OriginKey, Sandbox, Socket};
use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags, mmap};

const MAP_LOOKUP_ELEM: u32 = 1;
const MAP_UPDATE_ELEM: u32 = 2;
const MAP_DELETE_ELEM: u32 = 3;
const MAP_GET_NEXT_KEY: u32 = 4;
const PROG_ATTACH: u32 = 8;
const PROG_GET_FD_BY_ID: u32 = 13;
const OBJ_GET_INFO_BY_FD: u32 = 15;
const PROG_QUERY: u32 = 16;
const MAP_LOOKUP_AND_DELETE_ELEM: u32 = 21;
/// Other programs may join ours, here or further down, and none can override it.
const F_ALLOW_MULTI: u32 = 2;

/// A type that can be read from memory that the kernel wrote.
///
/// # Safety
/// Every bit pattern must be a valid value, and the type must have no padding.
pub unsafe trait Plain {}

macro_rules! plain {
    ($($type:ty),*) => {$(
        // SAFETY: integers, or `repr(C)` structs of integers without padding.
        unsafe impl Plain for $type {}
    )*};
}
plain!(i32, u64, Binding, Event, Grant, GrantKey, Meter, Origin, OriginKey, Sandbox, Socket);

/// A map whose keys and values have the sizes of `K` and `V`, which the layout number vouches for.
pub struct Table<K, V>(OwnedFd, PhantomData<fn(K) -> V>);

impl<K: Plain, V: Plain> Table<K, V> {
    pub(super) fn new(map: OwnedFd) -> Self {
        Self(map, PhantomData)
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.fetch(MAP_LOOKUP_ELEM, key)
    }

    pub fn take(&self, key: &K) -> Option<V> {
        self.fetch(MAP_LOOKUP_AND_DELETE_ELEM, key)
    }

    pub fn set(&self, key: &K, value: &V) -> io::Result<()> {
        // SAFETY: the kernel reads one key and one value.
        unsafe { bpf(MAP_UPDATE_ELEM, &mut [word(&self.0), address(key), address(value)]) }.map(drop)
    }

    pub fn remove(&self, key: &K) {
        // SAFETY: the kernel reads one key. The only error is that the key is not there.
        let _ = unsafe { bpf(MAP_DELETE_ELEM, &mut [word(&self.0), address(key)]) };
    }

    pub fn keys(&self) -> impl Iterator<Item = K> {
        std::iter::successors(self.fetch(MAP_GET_NEXT_KEY, ptr::null()), |key: &K| {
            self.fetch(MAP_GET_NEXT_KEY, key)
        })
    }

    fn fetch<T: Plain>(&self, command: u32, key: *const K) -> Option<T> {
        let mut out = MaybeUninit::<T>::zeroed();
        // SAFETY: each caller passes the `T` that its command writes, and any bits are a valid `T`.
        unsafe {
            bpf(command, &mut [word(&self.0), address(key), address(out.as_mut_ptr())]).ok()?;
            Some(out.assume_init())
        }
    }
}

/// Maps an array of atomics for the rest of the process's life.
pub(super) fn share<T: Plain + Sync>(map: OwnedFd, entries: usize) -> Result<&'static [T]> {
    let start = map_memory(&map, size_of::<T>() * entries, 0, ProtFlags::PROT_WRITE)?;
    // SAFETY: the mapping is that long, page-aligned and never unmapped, and `T` allows shared writes.
    Ok(unsafe { std::slice::from_raw_parts(start.cast().as_ptr(), entries) })
}

pub(super) fn map_memory(
    map: &OwnedFd,
    bytes: usize,
    offset: usize,
    access: ProtFlags,
) -> Result<NonNull<u8>> {
    let bytes = NonZeroUsize::new(bytes).context("an empty map")?;
    // SAFETY: the kernel picks the address, so no existing memory is replaced.
    let start =
        unsafe { mmap(None, bytes, access | ProtFlags::PROT_READ, MapFlags::MAP_SHARED, map, offset as i64) };
    Ok(start.context("mapping a kernel map")?.cast())
}

pub(super) fn attach(program: BorrowedFd, cgroup: BorrowedFd, hook: u32) -> io::Result<()> {
    // SAFETY: the attributes hold no pointer.
    unsafe { bpf(PROG_ATTACH, &mut [word(&cgroup) | word(&program) << 32, pair(hook, F_ALLOW_MULTI)]) }
        .map(drop)
}

/// The programs attached to the cgroup itself at one hook.
pub(super) fn attached(cgroup: BorrowedFd, hook: u32) -> io::Result<Vec<OwnedFd>> {
    let (mut ids, mut flags) = ([0_u32; 8], [0_u32; 8]);
    let (target, ids_at, flags_at) =
        (word(&cgroup) | pair(0, hook), address(&raw mut ids), address(&raw mut flags));
    let mut attributes = [target, 0, ids_at, ids.len() as u64, flags_at, 0, 0, 0];
    // SAFETY: both arrays are as long as the kernel is told, and the attributes cover all that it writes back.
    unsafe { bpf(PROG_QUERY, &mut attributes) }?;
    // SAFETY: the attributes hold no pointer, and the result is a new descriptor.
    let open =
        |id: &u32| unsafe { Ok(OwnedFd::from_raw_fd(bpf(PROG_GET_FD_BY_ID, &mut [u64::from(*id)])? as i32)) };
    ids.iter().take(attributes[3] as u32 as usize).map(open).collect()
}

pub(super) fn map_ids(program: BorrowedFd) -> io::Result<Vec<u32>> {
    let mut ids = [0_u32; 16];
    // The start of `bpf_prog_info`, which ends here with `nr_map_ids` and `map_ids`.
    let mut info = [0, 0, 0, 0, 0, 0, pair(0, ids.len() as u32), address(&raw mut ids)];
    let size = pair(0, size_of_val(&info) as u32);
    // SAFETY: `info` and `ids` are as long as the kernel is told.
    unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut [word(&program) | size, address(&raw mut info)]) }?;
    Ok(ids.into_iter().take((info[6] >> 32) as usize).collect())
}

/// Takes `union bpf_attr` as little-endian words.
///
/// # Safety
/// Each pointer among them must be valid for what the command reads or writes through it.
unsafe fn bpf(command: u32, attributes: &mut [u64]) -> io::Result<libc::c_long> {
    // SAFETY: the caller vouches for the pointers inside; the slice is as long as the kernel is told.
    Ok(Errno::result(unsafe {
        libc::syscall(libc::SYS_bpf, command, attributes.as_mut_ptr(), size_of_val(attributes))
    })?)
}

fn word(descriptor: &impl AsFd) -> u64 {
    descriptor.as_fd().as_raw_fd() as u64
}

fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

fn address<T>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}
