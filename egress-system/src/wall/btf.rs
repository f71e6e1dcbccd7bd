//! Offsets of fields in the running kernel's structures, from its type information (BTF).
//!
//! aya keeps a type's members private, and parses all of the types where this stops at the one it wants.

use crate::netlink::bytes_at;

const STRUCT: u32 = 4;

/// Empty on a kernel that was built without type information.
pub(super) struct KernelTypes(Vec<u8>);

impl KernelTypes {
    pub(super) fn read() -> Self {
        Self(std::fs::read("/sys/kernel/btf/vmlinux").unwrap_or_default())
    }

    /// In bytes. `field` must be a direct member, and no bit field.
    pub(super) fn offset(&self, structure: &str, field: &str) -> Option<u32> {
        let word = |at: usize| bytes_at(&self.0, at).map(u32::from_ne_bytes);
        let size = |at: usize| word(at).map(|word| word as usize);
        let (header, types_length) = (size(4)?, size(12)?);
        let (types, strings) = (header + size(8)?, header + size(16)?);
        let is_named = |at: usize, name: &str| {
            let text = size(at).and_then(|start| self.0.get(strings + start..));
            text.and_then(|text| text.strip_prefix(name.as_bytes()))
                .is_some_and(|rest| rest.starts_with(&[0]))
        };

        // A type is three words, the first its name, followed by data whose length depends on its kind.
        let mut at = types;
        while at < types + types_length {
            let info = word(at + 4)?;
            let (kind, count) = (info >> 24 & 0x1f, (info & 0xffff) as usize);
            if kind == STRUCT && is_named(at, structure) {
                let member = (1..=count).map(|n| at + 12 * n).find(|member| is_named(*member, field))?;
                return Some(word(member + 8)? / 8);
            }
            at += 12 + data_length(kind, count)?;
        }
        None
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
    fn fields_of_a_structure_with_a_fixed_layout_are_found() {
        let types = KernelTypes::read();
        assert_eq!(types.offset("list_head", "prev"), Some(8));
        assert_eq!(types.offset("sockaddr_in6", "sin6_scope_id"), Some(24));
        assert_eq!(types.offset("list_head", "pre"), None);
        assert_eq!(KernelTypes(Vec::new()).offset("list_head", "prev"), None);
    }
}
