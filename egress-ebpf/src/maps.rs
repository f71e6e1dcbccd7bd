//! The maps, declared as BTF describes them. One generic definition serves all, because aya's own
//! types lack shared cgroup storage and cloned socket storage.

use core::ffi::c_void;
use core::ptr;

use aya_ebpf::bindings::bpf_map_type::{
    BPF_MAP_TYPE_ARRAY, BPF_MAP_TYPE_CGROUP_STORAGE, BPF_MAP_TYPE_HASH, BPF_MAP_TYPE_LPM_TRIE,
    BPF_MAP_TYPE_LRU_HASH, BPF_MAP_TYPE_SK_STORAGE,
};
use aya_ebpf::bindings::{BPF_F_CLONE, BPF_F_MMAPABLE, BPF_F_NO_PREALLOC};
use aya_ebpf::btf_maps::RingBuf;
use aya_ebpf::helpers::generated::{bpf_map_lookup_elem, bpf_map_update_elem};
use aya_ebpf::macros::btf_map;
use egress_common::{
    Binding, Event, Grant, GrantKey, MAX_AGENTS, MAX_OWN_ORIGINS, MAX_SANDBOXES, MAX_SHARED_ORIGINS, Meter,
    Origin, OriginKey, RING_BYTES, Sandbox, Socket,
};

const ARRAY: usize = BPF_MAP_TYPE_ARRAY as usize;
const SHARED: usize = BPF_F_MMAPABLE as usize;
const ON_DEMAND: usize = BPF_F_NO_PREALLOC as usize;

/// A `u64` key makes one storage serve every attach type. It belongs to the cgroup that the program is
/// attached to, so it also covers processes in cgroups below.
#[btf_map]
pub static BINDINGS: Map<u64, Binding, { BPF_MAP_TYPE_CGROUP_STORAGE as usize }, 0, 0> = Map::new();

#[btf_map]
pub static SANDBOXES: Map<u32, Sandbox, ARRAY, MAX_SANDBOXES, SHARED> = Map::new();

#[btf_map]
pub static METERS: Map<u32, Meter, ARRAY, MAX_AGENTS, SHARED> = Map::new();

/// Memory is taken per entry, and the daemon holds each sandbox to its share.
#[btf_map]
pub static GRANTS: Map<GrantKey, Grant, { BPF_MAP_TYPE_LPM_TRIE as usize }, { 1 << 24 }, ON_DEMAND> =
    Map::new();

#[btf_map]
pub static OWN_ORIGINS: Map<OriginKey, Origin, { BPF_MAP_TYPE_HASH as usize }, MAX_OWN_ORIGINS, ON_DEMAND> =
    Map::new();

#[btf_map]
pub static ORIGINS: Map<OriginKey, Origin, { BPF_MAP_TYPE_LRU_HASH as usize }, MAX_SHARED_ORIGINS, 0> =
    Map::new();

#[btf_map]
pub static SOCKETS: Map<
    i32,
    Socket,
    { BPF_MAP_TYPE_SK_STORAGE as usize },
    0,
    { ON_DEMAND | BPF_F_CLONE as usize },
> = Map::new();

#[btf_map]
pub static EVENTS: RingBuf<Event, RING_BYTES> = RingBuf::new();

#[repr(C)]
pub struct Map<K, V, const TYPE: usize, const ENTRIES: usize, const FLAGS: usize> {
    r#type: *const [i32; TYPE],
    key: *const K,
    value: *const V,
    max_entries: *const [i32; ENTRIES],
    map_flags: *const [i32; FLAGS],
}

// SAFETY: the fields exist only for their types; the kernel synchronises access to the map itself.
unsafe impl<K, V, const TYPE: usize, const ENTRIES: usize, const FLAGS: usize> Sync
    for Map<K, V, TYPE, ENTRIES, FLAGS>
{
}

impl<K, V, const TYPE: usize, const ENTRIES: usize, const FLAGS: usize> Map<K, V, TYPE, ENTRIES, FLAGS> {
    const fn new() -> Self {
        Self {
            r#type: ptr::null(),
            key: ptr::null(),
            value: ptr::null(),
            max_entries: ptr::null(),
            map_flags: ptr::null(),
        }
    }

    #[inline(always)]
    pub fn as_ptr(&self) -> *mut c_void {
        ptr::from_ref(self).cast_mut().cast()
    }

    #[inline(always)]
    pub fn get(&self, key: &K) -> Option<&V> {
        // SAFETY: the helper returns null or a value of this map, which stays allocated while the program runs.
        unsafe { bpf_map_lookup_elem(self.as_ptr(), ptr::from_ref(key).cast()).cast::<V>().as_ref() }
    }

    #[inline(always)]
    pub fn set(&self, key: &K, value: &V, condition: u32) -> bool {
        // SAFETY: both pointers are to this map's own types.
        unsafe {
            bpf_map_update_elem(
                self.as_ptr(),
                ptr::from_ref(key).cast(),
                ptr::from_ref(value).cast(),
                condition.into(),
            ) == 0
        }
    }
}
