//! The `bpf` system call on bare descriptors, which is all that an adopted program or map has.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::mem::{self, MaybeUninit};
use std::num::NonZeroUsize;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::{self, NonNull};

use anyhow::{Context, Result};
use aya_obj::generated::{BPF_F_ALLOW_MULTI, BPF_F_REPLACE, bpf_attr, bpf_cmd, bpf_map_type, bpf_prog_info};
use aya_obj::{EbpfSectionKind, Function, Map};
use egress_common::{Binding, Event, Grant, GrantKey, Meter, Origin, OriginKey, Sandbox, Socket};
use nix::sys::mman::{MapFlags, ProtFlags, mmap};

use super::hooks::Hook;
use crate::record_queue;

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
plain!(
    i32,
    u64,
    Binding,
    Event,
    Grant,
    GrantKey,
    Meter,
    Origin,
    OriginKey,
    Sandbox,
    Socket,
    record_queue::Shared
);

/// What the kernel says of a program.
pub(super) struct Description {
    pub(super) id: u32,
    pub(super) name: String,
    /// Their ids.
    pub(super) maps: Vec<u32>,
}

/// A program of an object, relocated.
pub(super) struct Code<'a> {
    pub(super) name: &'a str,
    pub(super) licence: &'a CStr,
    pub(super) function: &'a Function,
    /// The object's, from [`load_types`].
    pub(super) types: BorrowedFd<'a>,
    /// For a security program, its hook's number among the kernel's types.
    pub(super) target: u32,
}

/// A map whose keys and values have the sizes of `K` and `V`, which its name vouches for.
pub struct Table<K, V>(OwnedFd, PhantomData<fn(K) -> V>);

impl<K: Plain, V: Plain> Table<K, V> {
    pub(super) fn new(map: OwnedFd) -> Self {
        Self(map, PhantomData)
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.fetch(bpf_cmd::BPF_MAP_LOOKUP_ELEM, key)
    }

    pub(super) fn take(&self, key: &K) -> Option<V> {
        self.fetch(bpf_cmd::BPF_MAP_LOOKUP_AND_DELETE_ELEM, key)
    }

    pub fn set(&self, key: &K, value: &V) -> io::Result<()> {
        // SAFETY: the kernel reads one key and one value.
        unsafe { self.call(bpf_cmd::BPF_MAP_UPDATE_ELEM, key, address(value)) }
    }

    pub fn remove(&self, key: &K) {
        // SAFETY: the kernel reads one key. The only error is that the key is not there.
        let _ = unsafe { self.call(bpf_cmd::BPF_MAP_DELETE_ELEM, key, 0) };
    }

    pub fn keys(&self) -> impl Iterator<Item = K> {
        std::iter::successors(self.fetch(bpf_cmd::BPF_MAP_GET_NEXT_KEY, ptr::null()), |key: &K| {
            self.fetch(bpf_cmd::BPF_MAP_GET_NEXT_KEY, key)
        })
    }

    fn fetch<T: Plain>(&self, command: bpf_cmd, key: *const K) -> Option<T> {
        let mut out = MaybeUninit::<T>::zeroed();
        // SAFETY: each caller passes the `T` that its command writes, and any bits are a valid `T`.
        unsafe {
            self.call(command, key, address(out.as_mut_ptr())).ok()?;
            Some(out.assume_init())
        }
    }

    /// # Safety
    /// `key` and the address `value` must be valid for what the command reads or writes through them.
    unsafe fn call(&self, command: bpf_cmd, key: *const K, value: u64) -> io::Result<()> {
        let mut attr = zeroed_attr();
        attr.__bindgen_anon_2.map_fd = self.0.as_raw_fd() as u32;
        attr.__bindgen_anon_2.key = address(key);
        attr.__bindgen_anon_2.__bindgen_anon_1.value = value;
        // SAFETY: the caller vouches for both pointers.
        unsafe { bpf(command, &mut attr) }.map(drop)
    }
}

/// Maps an array of atomics for the rest of the process's life.
pub(crate) fn share<T: Plain + Sync>(map: &OwnedFd, entries: usize) -> Result<&'static [T]> {
    let start = map_memory(map, size_of::<T>() * entries, 0, ProtFlags::PROT_WRITE)?;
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

/// Maps a file of the kernel's that never changes, for the rest of the process's life.
pub(super) fn map_constant(file: &File) -> io::Result<&'static [u8]> {
    let bytes = NonZeroUsize::new(file.metadata()?.len() as usize).ok_or(io::ErrorKind::InvalidInput)?;
    // SAFETY: the kernel picks the address, and the mapping is that long, never written and never unmapped.
    unsafe {
        let start = mmap(None, bytes, ProtFlags::PROT_READ, MapFlags::MAP_PRIVATE, file, 0)?;
        Ok(std::slice::from_raw_parts(start.cast().as_ptr(), bytes.get()))
    }
}

/// Makes an array of at least this many bytes, for [`share`].
pub(super) fn create_shared(name: &str, bytes: usize) -> io::Result<OwnedFd> {
    const VALUE_BYTES: usize = 4096;
    const MMAPABLE: u32 = 1 << 10;
    let mut attr = zeroed_attr();
    attr.__bindgen_anon_1.map_type = bpf_map_type::BPF_MAP_TYPE_ARRAY as u32;
    attr.__bindgen_anon_1.key_size = size_of::<u32>() as u32;
    attr.__bindgen_anon_1.value_size = VALUE_BYTES as u32;
    attr.__bindgen_anon_1.max_entries = bytes.div_ceil(VALUE_BYTES) as u32;
    attr.__bindgen_anon_1.map_flags = MMAPABLE;
    attr.__bindgen_anon_1.map_name = stored_name(name);
    // SAFETY: the attributes hold no pointer, and the result is a new descriptor.
    unsafe { open(bpf_cmd::BPF_MAP_CREATE, &mut attr) }
}

/// Makes a map one of a program's own, though the program does not use it.
pub(super) fn bind(program: BorrowedFd, map: BorrowedFd) -> io::Result<()> {
    let mut attr = zeroed_attr();
    attr.prog_bind_map.prog_fd = program.as_raw_fd() as u32;
    attr.prog_bind_map.map_fd = map.as_raw_fd() as u32;
    // SAFETY: the attributes hold no pointer.
    unsafe { bpf(bpf_cmd::BPF_PROG_BIND_MAP, &mut attr) }.map(drop)
}

pub(super) fn load_types(btf: &[u8]) -> io::Result<OwnedFd> {
    let mut attr = zeroed_attr();
    attr.__bindgen_anon_7.btf = address(btf.as_ptr());
    attr.__bindgen_anon_7.btf_size = btf.len() as u32;
    // SAFETY: the kernel reads as many bytes as it is told, and the result is a new descriptor.
    unsafe { open(bpf_cmd::BPF_BTF_LOAD, &mut attr) }
}

/// A map of constants is filled and frozen, so that the verifier can remove the code that they rule out.
pub(super) fn create_map(name: &str, map: &Map, types: BorrowedFd) -> io::Result<OwnedFd> {
    let mut attr = zeroed_attr();
    attr.__bindgen_anon_1.map_name = stored_name(name);
    attr.__bindgen_anon_1.map_type = map.map_type();
    attr.__bindgen_anon_1.max_entries = map.max_entries();
    attr.__bindgen_anon_1.map_flags = map.map_flags();
    // A ring has neither keys nor values.
    if map.map_type() != bpf_map_type::BPF_MAP_TYPE_RINGBUF as u32 {
        attr.__bindgen_anon_1.key_size = map.key_size();
        attr.__bindgen_anon_1.value_size = map.value_size();
        if let Map::Btf(typed) = map {
            attr.__bindgen_anon_1.btf_fd = types.as_raw_fd() as u32;
            attr.__bindgen_anon_1.btf_key_type_id = typed.def.btf_key_type_id;
            attr.__bindgen_anon_1.btf_value_type_id = typed.def.btf_value_type_id;
        }
    }
    // SAFETY: the attributes hold no pointer, and the result is a new descriptor.
    let made = unsafe { open(bpf_cmd::BPF_MAP_CREATE, &mut attr) }?;
    if map.section_kind() != EbpfSectionKind::Rodata {
        return Ok(made);
    }
    let constants = Table::<i32, u64>::new(made);
    let mut attr = zeroed_attr();
    attr.__bindgen_anon_2.map_fd = constants.0.as_raw_fd() as u32;
    // SAFETY: such a map has one value, as long as its section's data. Freezing takes no pointer.
    unsafe {
        constants.call(bpf_cmd::BPF_MAP_UPDATE_ELEM, &0, address(map.data().as_ptr()))?;
        bpf(bpf_cmd::BPF_MAP_FREEZE, &mut attr)?;
    }
    Ok(constants.0)
}

/// The verifier gives its account in `log`, unless that is empty.
pub(super) fn load_program(code: &Code, hook: Hook, log: &mut [u8]) -> io::Result<OwnedFd> {
    let function = code.function;
    let (functions, lines) = (function.func_info.func_info_bytes(), function.line_info.line_info_bytes());
    let mut attr = zeroed_attr();
    attr.__bindgen_anon_3.prog_name = stored_name(code.name);
    attr.__bindgen_anon_3.prog_type = hook.program_type() as u32;
    attr.__bindgen_anon_3.expected_attach_type = hook as u32;
    attr.__bindgen_anon_3.attach_btf_id = code.target;
    attr.__bindgen_anon_3.license = address(code.licence.as_ptr());
    attr.__bindgen_anon_3.insns = address(function.instructions.as_ptr());
    attr.__bindgen_anon_3.insn_cnt = function.instructions.len() as u32;
    attr.__bindgen_anon_3.prog_btf_fd = code.types.as_raw_fd() as u32;
    attr.__bindgen_anon_3.func_info = address(functions.as_ptr());
    attr.__bindgen_anon_3.func_info_rec_size = function.func_info_rec_size as u32;
    attr.__bindgen_anon_3.func_info_cnt =
        functions.len().checked_div(function.func_info_rec_size).unwrap_or(0) as u32;
    attr.__bindgen_anon_3.line_info = address(lines.as_ptr());
    attr.__bindgen_anon_3.line_info_rec_size = function.line_info_rec_size as u32;
    attr.__bindgen_anon_3.line_info_cnt =
        lines.len().checked_div(function.line_info_rec_size).unwrap_or(0) as u32;
    if !log.is_empty() {
        attr.__bindgen_anon_3.log_level = 1;
        attr.__bindgen_anon_3.log_buf = address(log.as_mut_ptr());
        attr.__bindgen_anon_3.log_size = log.len() as u32;
    }
    loop {
        // SAFETY: each buffer is as long as the kernel is told, and the result is a new descriptor.
        match unsafe { open(bpf_cmd::BPF_PROG_LOAD, &mut attr) } {
            // A signal, or the freezer, has interrupted the verifier.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            loaded => return loaded,
        }
    }
}

/// Other programs may join ours, here or further down, and none can override it.
pub(super) fn attach(
    program: BorrowedFd,
    cgroup: BorrowedFd,
    hook: u32,
    replaced: Option<BorrowedFd>,
) -> io::Result<()> {
    let mut attr = attachment(program, cgroup, hook);
    attr.__bindgen_anon_5.attach_flags = BPF_F_ALLOW_MULTI | replaced.map_or(0, |_| BPF_F_REPLACE);
    attr.__bindgen_anon_5.replace_bpf_fd = replaced.map_or(0, |old| old.as_raw_fd() as u32);
    // SAFETY: the attributes hold no pointer.
    unsafe { bpf(bpf_cmd::BPF_PROG_ATTACH, &mut attr) }.map(drop)
}

pub(super) fn detach(program: BorrowedFd, cgroup: BorrowedFd, hook: u32) -> io::Result<()> {
    // SAFETY: the attributes hold no pointer.
    unsafe { bpf(bpf_cmd::BPF_PROG_DETACH, &mut attachment(program, cgroup, hook)) }.map(drop)
}

fn attachment(program: BorrowedFd, cgroup: BorrowedFd, hook: u32) -> bpf_attr {
    let mut attr = zeroed_attr();
    attr.__bindgen_anon_5.__bindgen_anon_1.target_fd = cgroup.as_raw_fd() as u32;
    attr.__bindgen_anon_5.attach_bpf_fd = program.as_raw_fd() as u32;
    attr.__bindgen_anon_5.attach_type = hook;
    attr
}

/// The programs attached to the cgroup itself at one hook.
pub(super) fn attached(cgroup: BorrowedFd, hook: u32) -> io::Result<Vec<OwnedFd>> {
    let (mut ids, mut flags) = ([0_u32; 8], [0_u32; 8]);
    let mut attr = zeroed_attr();
    attr.query.__bindgen_anon_1.target_fd = cgroup.as_raw_fd() as u32;
    attr.query.attach_type = hook;
    attr.query.prog_ids = address(&raw mut ids);
    attr.query.prog_attach_flags = address(&raw mut flags);
    attr.query.__bindgen_anon_2.prog_cnt = ids.len() as u32;
    // SAFETY: both arrays are as long as the kernel is told, and it writes back how many programs there are.
    let count = unsafe {
        bpf(bpf_cmd::BPF_PROG_QUERY, &mut attr)?;
        attr.query.__bindgen_anon_2.prog_cnt
    };
    ids.into_iter().take(count as usize).map(open_program).collect()
}

pub(super) fn describe(program: BorrowedFd) -> io::Result<Description> {
    let mut ids = [0_u32; 16];
    // SAFETY: the struct holds only integers.
    let mut info: bpf_prog_info = unsafe { mem::zeroed() };
    info.nr_map_ids = ids.len() as u32;
    info.map_ids = address(&raw mut ids);
    let mut attr = zeroed_attr();
    attr.info.bpf_fd = program.as_raw_fd() as u32;
    // Only the fields up to `name`: a kernel refuses a longer struct than its own unless all the rest is zero.
    attr.info.info_len = mem::offset_of!(bpf_prog_info, ifindex) as u32;
    attr.info.info = address(&raw mut info);
    // SAFETY: `info` and `ids` are at least as long as the kernel is told.
    unsafe { bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, &mut attr) }?;
    let name = info.name.iter().take_while(|byte| **byte != 0).map(|byte| char::from(*byte as u8)).collect();
    Ok(Description { id: info.id, name, maps: ids.into_iter().take(info.nr_map_ids as usize).collect() })
}

fn open_program(id: u32) -> io::Result<OwnedFd> {
    let mut attr = zeroed_attr();
    attr.__bindgen_anon_6.__bindgen_anon_1.prog_id = id;
    // SAFETY: the attributes hold no pointer, and the result is a new descriptor.
    unsafe { open(bpf_cmd::BPF_PROG_GET_FD_BY_ID, &mut attr) }
}

/// The kernel keeps 15 bytes of a name.
fn stored_name(name: &str) -> [c_char; 16] {
    let mut stored = [0; 16];
    stored.iter_mut().zip(name.bytes().take(15)).for_each(|(to, byte)| *to = byte as c_char);
    stored
}

/// # Safety
/// As for [`bpf`], and the command must return a new descriptor.
unsafe fn open(command: bpf_cmd, attr: &mut bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for both steps.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(command, attr)? as i32)) }
}

/// # Safety
/// Each pointer in `attr` must be valid for what the command reads or writes through it.
unsafe fn bpf(command: bpf_cmd, attr: &mut bpf_attr) -> io::Result<libc::c_long> {
    // SAFETY: the caller vouches for the pointers inside; the union is as long as the kernel is told.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command as u32, &raw mut *attr, size_of::<bpf_attr>()) };
    // Not through `Errno`, which turns the kernel's internal ENOTSUPP into "Success".
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// The kernel refuses a command unless every byte after the fields that it knows is zero.
fn zeroed_attr() -> bpf_attr {
    // SAFETY: the union holds only integers.
    unsafe { mem::zeroed() }
}

fn address<T>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}
