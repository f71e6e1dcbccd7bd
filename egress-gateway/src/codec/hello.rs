//! Finds the server name in a TLS ClientHello, however it is split. Nothing counts until the whole hello is
//! there, and one that two servers could read differently is refused.

use super::opening::Opening;

pub(crate) const HANDSHAKE_RECORD: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: usize = 0;

/// Goes on where it left off, so that a hello sent byte by byte costs no more than one sent whole.
#[derive(Default)]
pub(crate) struct Reader {
    consumed: usize,
    handshake: Vec<u8>,
}

impl Reader {
    /// `stream` is all that the client has sent so far.
    pub(crate) fn advance(&mut self, stream: &[u8]) -> Opening {
        loop {
            let mut message = Cursor(&self.handshake);
            match (message.take(1), message.sized(3)) {
                (Some([CLIENT_HELLO]), Some(body)) => return server_name(body).unwrap_or(Opening::Malformed),
                (Some([CLIENT_HELLO]) | None, _) => {}
                _ => return Opening::Malformed,
            }
            let mut record = Cursor(stream.get(self.consumed..).unwrap_or_default());
            match (record.take(3), record.sized(2)) {
                (Some([HANDSHAKE_RECORD, 3, _]), Some(Cursor(fragment @ [_, ..]))) => {
                    self.handshake.extend_from_slice(fragment);
                    self.consumed += 5 + fragment.len();
                }
                (Some([HANDSHAKE_RECORD, 3, _]) | None, None) | (None, _) => return Opening::Incomplete,
                _ => return Opening::Malformed,
            }
        }
    }
}

fn server_name(mut hello: Cursor) -> Option<Opening> {
    // The version and the random, then the session id, the cipher suites and the compression methods.
    hello.take(34)?;
    [1, 2, 1].into_iter().try_for_each(|width| hello.sized(width).map(drop))?;
    if hello.0.is_empty() {
        return Some(Opening::Unnamed);
    }
    let mut extensions = hello.sized(2).filter(|_| hello.0.is_empty())?;
    let mut found = None;
    while !extensions.0.is_empty() {
        let (kind, mut data) = (extensions.number(2)?, extensions.sized(2)?);
        if kind == SERVER_NAME {
            let mut list = data.sized(2)?;
            let (name_type, Cursor(name)) = (list.number(1)?, list.sized(2)?);
            if name_type != 0
                || !list.0.is_empty()
                || !data.0.is_empty()
                || !name.is_ascii()
                || found.replace(name).is_some()
            {
                return None;
            }
        }
    }
    Some(found.map_or(Opening::Unnamed, |name| Opening::Named(String::from_utf8_lossy(name).into_owned())))
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn number(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
    }

    /// What follows a length of this width.
    fn sized(&mut self, width: usize) -> Option<Self> {
        let length = self.number(width)?;
        self.take(length).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sized(width: usize, data: &[u8]) -> Vec<u8> {
        [&data.len().to_be_bytes()[8 - width..], data].concat()
    }

    fn hello(names: &[&str], record_size: usize) -> Vec<u8> {
        let name = |name: &&str| {
            [vec![0, 0], sized(2, &sized(2, &[vec![0], sized(2, name.as_bytes())].concat()))].concat()
        };
        let extensions = [vec![0, 51], sized(2, &[7; 1200]), names.iter().flat_map(name).collect()].concat();
        let body = [vec![3; 34], vec![0, 0, 2, 0x13, 1, 1, 0], sized(2, &extensions)].concat();
        let message = [vec![CLIENT_HELLO], sized(3, &body)].concat();
        message
            .chunks(record_size)
            .flat_map(|fragment| [vec![22, 3, 1], sized(2, fragment)].concat())
            .collect()
    }

    #[test]
    fn two_names_are_malformed_and_none_is_unnamed() {
        assert!(matches!(
            Reader::default().advance(&hello(&["a.example", "b.example"], 500)),
            Opening::Malformed
        ));
        assert!(matches!(Reader::default().advance(&hello(&[], 500)), Opening::Unnamed));
    }

    proptest! {
        #[test]
        fn the_name_comes_with_the_last_byte_however_the_hello_is_split(record_size in 1..2000_usize, step in 1..700_usize) {
            let (stream, mut reader) = (hello(&["docs.example"], record_size), Reader::default());
            for end in (0..stream.len()).step_by(step) {
                prop_assert!(matches!(reader.advance(&stream[..end]), Opening::Incomplete));
            }
            prop_assert!(matches!(reader.advance(&stream), Opening::Named(name) if name == "docs.example"));
        }
    }
}
