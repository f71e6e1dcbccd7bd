//! Sets the fields of a protobuf message apart, with no schema.
//!
//! Tags and lengths are often letters or digits, and would otherwise read as part of the text beside them.

const MAX_DEPTH: usize = 16;

/// A copy with a newline in place of each byte of framing. `None` if it is not a message.
pub(crate) fn apart(message: &[u8]) -> Option<Vec<u8>> {
    is_message(message).then(|| {
        let mut copy = vec![b'\n'; message.len()];
        copy_fields(message, &mut copy, MAX_DEPTH);
        copy
    })
}

fn copy_fields(message: &[u8], copy: &mut [u8], depth: usize) {
    let mut at = 0;
    while let Some((content, end)) = field(message, at) {
        let (inner, copy) = (&message[content..end], &mut copy[content..end]);
        // Text can parse as a message by chance, but seldom has control characters.
        if depth > 0 && is_message(inner) && inner.iter().any(u8::is_ascii_control) {
            copy_fields(inner, copy, depth - 1);
        } else {
            copy.copy_from_slice(inner);
        }
        at = end;
    }
}

fn is_message(bytes: &[u8]) -> bool {
    let ends = std::iter::successors(Some(0), |&at| field(bytes, at).map(|(_, end)| end));
    ends.last() == Some(bytes.len())
}

/// Where the content of the field at `at` starts, and where the field ends. A number has no content.
fn field(message: &[u8], at: usize) -> Option<(usize, usize)> {
    let (tag, at) = varint(message, at).filter(|(tag, _)| tag >> 3 > 0)?;
    let (content, end) = match tag & 7 {
        0 => varint(message, at).map(|(_, end)| (end, end))?,
        1 => (at + 8, at + 8),
        2 => varint(message, at)
            .and_then(|(length, at)| Some((at, at.checked_add(length.try_into().ok()?)?)))?,
        5 => (at + 4, at + 4),
        _ => return None,
    };
    (end <= message.len()).then_some((content, end))
}

fn varint(message: &[u8], at: usize) -> Option<(u64, usize)> {
    let rest = message.get(at..)?;
    let length = rest.iter().take(10).position(|byte| *byte < 0x80)? + 1;
    let value = rest[..length].iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f));
    Some((value, at + length))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_that_is_a_letter_does_not_lengthen_the_text_before_it() {
        let inner = b"\x0a\x0bjo@acme.comB\x02hi";
        let message = [b"\x08\x96\x01\x12\x11", &inner[..]].concat();
        assert_eq!(apart(&message).unwrap(), b"\n\n\n\n\n\n\njo@acme.com\n\nhi");
        assert_eq!(apart(br#"{"to": "jo@acme.com"}"#), None);
    }
}
