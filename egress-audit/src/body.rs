//! An event on its way from a process that is not trusted to the log, which gives it its place in the chain.

use std::io::{self, ErrorKind};

use crate::Event;
use crate::index::{Summary, Version};
use crate::line::{self, MAX_LINE, SIGNED_EVENTS};
use crate::record::Fields;

/// More than the fields that the log puts before a body.
const HEAD_BYTES: usize = 256;
/// Stands for those fields while a body is checked.
const SOME_HEAD: &[u8] = br#"{"v":1,"seq":1,"time":"1970-01-01T00:00Z","prev":"","#;

/// One JSON object that is fit to become a record.
pub struct Body {
    pub(crate) text: String,
    /// The session that it ends, if it is an `exit`.
    pub(crate) exit_of: Option<String>,
    pub(crate) summary: Summary,
    closes: Option<u64>,
    may_open_flow: bool,
}

impl Body {
    /// The bytes that [`Body::check`] takes.
    pub fn encode(event: &Event) -> io::Result<Vec<u8>> {
        let bytes = line::encode_body(event)?;
        if bytes.len() + HEAD_BYTES >= MAX_LINE {
            return Err(io::Error::new(ErrorKind::InvalidInput, "the record is larger than 1 MiB"));
        }
        Ok(bytes)
    }

    /// Refuses what would break the chain, hide a second line, or pass for one of the log's own records.
    pub fn check(bytes: Vec<u8>) -> io::Result<Body> {
        let invalid = || io::Error::new(ErrorKind::InvalidData, "it is not the body of a record");
        // With no early exit, this is vectorised.
        let is_printable = bytes.iter().fold(true, |so_far, byte| so_far & (b' '..=b'~').contains(byte));
        if !is_printable || bytes.len() + HEAD_BYTES >= MAX_LINE {
            return Err(invalid());
        }
        let whole = [SOME_HEAD, bytes.strip_prefix(b"{").ok_or_else(invalid)?].concat();
        // This also refuses a second `v`, `seq`, `time` or `prev`.
        let fields = Fields::parse(&whole).ok_or_else(invalid)?;
        let is_the_logs_own = SIGNED_EVENTS.contains(&&*fields.event) || &*fields.event == "rules";
        if is_the_logs_own || fields.sig.is_some() || fields.key.is_some() || fields.new_key.is_some() {
            return Err(invalid());
        }
        Ok(Body {
            exit_of: fields.session.as_deref().filter(|_| &*fields.event == "exit").map(str::to_owned),
            summary: Summary::of(&fields, Version::default()),
            closes: fields.closes(),
            may_open_flow: fields.may_open_flow(),
            text: String::from_utf8(bytes).map_err(|_| invalid())?,
        })
    }

    pub fn of(event: &Event) -> io::Result<Body> {
        Body::check(Body::encode(event)?)
    }

    /// The `flow` of a `close` record.
    pub fn closes(&self) -> Option<u64> {
        self.closes
    }

    /// Whether a `close` record may come to name this one.
    pub fn may_open_flow(&self) -> bool {
        self.may_open_flow
    }

    pub fn set_flow(&mut self, flow: u64) {
        let Some(old) = self.closes else { return };
        // No string can hold this text, as its quotes would be escaped.
        let text = self.text.replacen(&format!(r#","flow":{old},"#), &format!(r#","flow":{flow},"#), 1);
        // Checked again, so that the index says what the text does, however a daemon has laid that out.
        if let Ok(changed) = Body::check(text.into()) {
            *self = changed;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_plain_record_passes() {
        assert!(Body::check(br#"{"event":"thaw","agent":"bot"}"#.into()).is_ok());
        for forged in [
            r#"{"event":"seal"}"#,
            r#"{"event":"\u0072etention","through":9}"#,
            r#"{"event":"thaw","sig":"00"}"#,
            r#"{"event":"thaw","new_key":"00"}"#,
            r#"{"event":"thaw","seq":1}"#,
            r#"{"event":"thaw","prev":"00"}"#,
            r#"{"event":"thaw","event":"file"}"#,
            r#"{"event":"thaw"} {"event":"thaw"}"#,
            "{\"event\":\n\"thaw\"}",
            "{\"event\":\"thaw\",\"why\":\"\u{202e}\"}",
            r#"["event"]"#,
            "{}",
        ] {
            assert!(Body::check(forged.into()).is_err(), "{forged}");
        }
    }
}
