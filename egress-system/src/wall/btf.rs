//! Offsets of fields and numbers of functions in the running kernel, from its type information (BTF).
//!
//! aya keeps a type's members private, and parses all of the types where this stops at the one it wants.

use std::borrow::Cow;
use std::fs::{self, File};

use super::sys;
use crate::netlink::bytes_at;

const PATH: &str = "/sys/kernel/btf/vmlinux";
const STRUCT: u32 = 4;
const FUNCTION: u32 = 12;

/// Empty on a kernel that was built without type information.
pub(super) struct KernelTypes(Cow<'static, [u8]>);

struct Type {
    number: u32,
    at: usize,
    /// Of its members.
    count: usize,
}

impl KernelTypes {
    /// Reading takes a system call for each of some 1,500 pages, but older kernels cannot map the file.
    pub(super) fn read() -> Self {
        let mapped = File::open(PATH).and_then(|file| sys::map_constant(&file));
        Self(mapped.map_or_else(|_| fs::read(PATH).unwrap_or_default().into(), Cow::from))
    }

    /// In bytes. `field` must be a direct member, and no bit field.
    pub(super) fn offset(&self, structure: &str, field: &str) -> Option<u32> {
        let Type { at, count, .. } = self.find(STRUCT, structure)?;
        let member = (1..=count).map(|n| at + 12 * n).find(|member| self.is_named(*member, field))?;
        Some(self.word(member + 8)? / 8)
    }

    pub(super) fn function(&self, name: &str) -> Option<u32> {
        self.find(FUNCTION, name).map(|found| found.number)
    }

    /// A type is three words, the first its name, followed by data whose length depends on its kind.
    fn find(&self, wanted: u32, name: &str) -> Option<Type> {
        let first = self.size(4)? + self.size(8)?;
        let (mut at, mut number, end) = (first, 1, first + self.size(12)?);
        while at < end {
            let info = self.word(at + 4)?;
            let (kind, count) = (info >> 24 & 0x1f, (info & 0xffff) as usize);
            if kind == wanted && self.is_named(at, name) {
                return Some(Type { number, at, count });
            }
            at += 12 + data_length(kind, count)?;
            number += 1;
        }
        None
    }

    fn is_named(&self, at: usize, name: &str) -> bool {
        let rest =
            || self.0.get(self.size(4)? + self.size(16)? + self.size(at)?..)?.strip_prefix(name.as_bytes());
        rest().is_some_and(|rest| rest.starts_with(&[0]))
    }

    fn size(&self, at: usize) -> Option<usize> {
        self.word(at).map(|word| word as usize)
    }

    fn word(&self, at: usize) -> Option<u32> {
        bytes_at(&self.0, at).map(u32::from_ne_bytes)
    }
}

fn data_length(kind: u32, count: usize) -> Option<usize> {
    Some(match kind {
        // Pointer, forward declaration, typedef, qualifiers, function, float and type tag.
        2 | 7..=12 | 16 | 18 => 0,
        // Integer, variable and declaration tag.
        1 | 14 | 17 => 4,
        // Array.
        3 => 12,
        // Struct, union, data section and 64-bit enum.
        4 | 5 | 15 | 19 => 12 * count,
        // Enum and function prototype.
        6 | 13 => 8 * count,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_has_the_number_that_aya_gives_it() {
        let (types, parsed) = (KernelTypes::read(), aya::Btf::from_sys_fs().unwrap());
        let expected = parsed.id_by_type_name_kind("tcp_connect", aya_obj::btf::BtfKind::Func).unwrap();
        assert_eq!(types.function("tcp_connect"), Some(expected));
        assert_eq!(types.function("list_head"), None);
    }

    #[test]
    fn fields_of_a_structure_with_a_fixed_layout_are_found() {
        let types = KernelTypes::read();
        assert_eq!(types.offset("list_head", "prev"), Some(8));
        assert_eq!(types.offset("sockaddr_in6", "sin6_scope_id"), Some(24));
        assert_eq!(types.offset("list_head", "pre"), None);
        assert_eq!(KernelTypes(Cow::default()).offset("list_head", "prev"), None);
    }
}
